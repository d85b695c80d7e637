// Generates the trustee's key pair, and encrypts its private key under a passphrase.

import { CURVE, decodeHex, encodeHex } from "../respondent/hpke.js";

/** @import { TrusteeKey } from "./counting.js" */

/**
 * @typedef {object} KeyBlock Every field is in hex. `check_trustee_file` requires this order.
 * @property {string} publicKey
 * @property {string} salt
 * @property {string} iv
 * @property {string} encryptedKey The private scalar, with `publicKey` as additional data.
 */

export const MIN_PASSPHRASE_LENGTH = 12;
const PBKDF2_ITERATIONS = 600_000;
const KEY_ID_BYTES = 10;

/**
 * Return the block of a new key pair.
 * @param {string} passphrase
 * @returns {Promise<KeyBlock>}
 */
export async function createKeyBlock(passphrase) {
  const keyPair = await crypto.subtle.generateKey(CURVE, true, ["deriveBits"]);
  const { d } = await crypto.subtle.exportKey("jwk", keyPair.privateKey);
  const parameters = {
    publicKey: encodeHex(new Uint8Array(await crypto.subtle.exportKey("raw", keyPair.publicKey))),
    salt: encodeHex(crypto.getRandomValues(new Uint8Array(16))),
    iv: encodeHex(crypto.getRandomValues(new Uint8Array(12))),
  };
  const { algorithm, key } = await derivePassphraseCipher(passphrase, parameters);
  const scalar = decodeBase64Url(/** @type {string} */ (d));
  const ciphertext = await crypto.subtle.encrypt(algorithm, key, scalar);
  return { ...parameters, encryptedKey: encodeHex(new Uint8Array(ciphertext)) };
}

/**
 * Return the key in `block`, or undefined if `passphrase` is wrong or `block` was altered.
 * @param {KeyBlock} block
 * @param {string} passphrase
 * @returns {Promise<TrusteeKey | undefined>}
 */
export async function decryptKeyBlock(block, passphrase) {
  const { algorithm, key } = await derivePassphraseCipher(passphrase, block);
  let scalar;
  try {
    scalar = await crypto.subtle.decrypt(algorithm, key, decodeHex(block.encryptedKey));
  } catch (error) {
    if (/** @type {Error} */ (error).name === "OperationError") return;
    throw error;
  }
  const point = decodeHex(block.publicKey);
  const [d, x, y] = [new Uint8Array(scalar), point.slice(1, 33), point.slice(33)].map(
    encodeBase64Url,
  );
  const jwk = { kty: "EC", crv: CURVE.namedCurve, d, x, y };
  const privateKey = await crypto.subtle.importKey("jwk", jwk, CURVE, false, ["deriveBits"]);
  return { privateKey, publicKey: block.publicKey };
}

/** Return the id that the form shows too: `TrusteeConfig.key_id`. @param {string} publicKey */
export async function computeKeyId(publicKey) {
  const hash = await crypto.subtle.digest("SHA-256", decodeHex(publicKey));
  return encodeHex(new Uint8Array(hash, 0, KEY_ID_BYTES)).replace(/.{4}(?!$)/g, "$& ");
}

/** @param {string} passphrase @param {Omit<KeyBlock, "encryptedKey">} parameters */
async function derivePassphraseCipher(passphrase, { publicKey, salt, iv }) {
  // Keyboards differ in whether an accented letter is one code point or two.
  const bytes = new TextEncoder().encode(passphrase.normalize("NFC"));
  const key = await crypto.subtle.deriveKey(
    { name: "PBKDF2", hash: "SHA-256", salt: decodeHex(salt), iterations: PBKDF2_ITERATIONS },
    await crypto.subtle.importKey("raw", bytes, "PBKDF2", false, ["deriveKey"]),
    { name: "AES-GCM", length: 256 },
    false,
    ["encrypt", "decrypt"],
  );
  const algorithm = { name: "AES-GCM", iv: decodeHex(iv), additionalData: decodeHex(publicKey) };
  return { algorithm, key };
}

/** @param {Uint8Array} bytes */
function encodeBase64Url(bytes) {
  return btoa(String.fromCharCode(...bytes))
    .replace(/\+/g, "-")
    .replace(/\//g, "_")
    .replace(/=/g, "");
}

/** @param {string} text */
function decodeBase64Url(text) {
  const binary = atob(text.replace(/-/g, "+").replace(/_/g, "/"));
  return Uint8Array.from(binary, (character) => character.charCodeAt(0));
}
