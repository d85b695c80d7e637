// Public-key encryption: HPKE (RFC 9180) in base mode, with DHKEM(P-256), HKDF-SHA256 and
// AES-128-GCM. A ciphertext is a one-time public key, followed by the encrypted message.

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */

export const CURVE = { name: "ECDH", namedCurve: "P-256" };
export const PUBLIC_KEY_BYTES = 65;
const KEM_SUITE = concatBytes("HPKE-v1KEM", [0, 0x10]);
const HPKE_SUITE = concatBytes("HPKE-v1HPKE", [0, 0x10, 0, 1, 0, 1]);
const BASE_MODE = 0;
// What HKDF takes for a missing salt. WebCrypto rejects an empty HMAC key.
const NO_SALT = new Uint8Array(32);

/**
 * Return a function that encrypts a message to `publicKey`, with a fresh one-time key each call.
 * @param {Bytes} publicKey An uncompressed point.
 * @param {Bytes} info Decryption fails unless it is given the same bytes.
 * @returns {Promise<(plaintext: Bytes) => Promise<Bytes>>}
 */
export async function createEncryptor(publicKey, info) {
  const recipientKey = await importPublicKey(publicKey);
  const deriveCipher = await createKeySchedule(publicKey, info);
  return async (plaintext) => {
    const keyPair = await crypto.subtle.generateKey(CURVE, false, ["deriveBits"]);
    const oneTimeKey = new Uint8Array(await crypto.subtle.exportKey("raw", keyPair.publicKey));
    const secret = await deriveSharedSecret(keyPair.privateKey, recipientKey);
    const { algorithm, key } = await deriveCipher(oneTimeKey, secret);
    const ciphertext = await crypto.subtle.encrypt(algorithm, key, plaintext);
    return concatBytes(oneTimeKey, new Uint8Array(ciphertext));
  };
}

/**
 * Return a function from a one-time key and its Diffie-Hellman secret to the message's cipher.
 * This is sections 4.1 and 5.1. A key encrypts one message only, so its nonce is the base nonce.
 * @param {Bytes} publicKey The recipient's.
 * @param {Bytes} info
 */
export async function createKeySchedule(publicKey, info) {
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const saltKey = await crypto.subtle.importKey("raw", NO_SALT, hmac, false, ["sign"]);
  /** @type {(...parts: (string | Bytes)[]) => Promise<Bytes>} */
  const extractHash = async (...parts) =>
    new Uint8Array(await crypto.subtle.sign(hmac, saltKey, concatBytes(HPKE_SUITE, ...parts)));
  const hashes = [await extractHash("psk_id_hash"), await extractHash("info_hash", info)];
  const context = concatBytes([BASE_MODE], ...hashes);
  const keyInfo = concatBytes([0, 16], HPKE_SUITE, "key", context);
  const nonceInfo = concatBytes([0, 12], HPKE_SUITE, "base_nonce", context);
  const secretLabel = concatBytes(HPKE_SUITE, "secret");
  return async (/** @type {Bytes} */ oneTimeKey, /** @type {Bytes} */ secret) => {
    const kemInfo = concatBytes([0, 32], KEM_SUITE, "shared_secret", oneTimeKey, publicKey);
    const salt = await deriveBytes(concatBytes(KEM_SUITE, "eae_prk", secret), NO_SALT, kemInfo, 32);
    const keyBytes = await deriveBytes(secretLabel, salt, keyInfo, 16);
    return {
      algorithm: { name: "AES-GCM", iv: await deriveBytes(secretLabel, salt, nonceInfo, 12) },
      key: await crypto.subtle.importKey("raw", keyBytes, "AES-GCM", false, ["encrypt", "decrypt"]),
    };
  };
}

/** @param {Bytes} publicKey */
export function importPublicKey(publicKey) {
  return crypto.subtle.importKey("raw", publicKey, CURVE, false, []);
}

/** @param {CryptoKey} privateKey @param {CryptoKey} publicKey */
export async function deriveSharedSecret(privateKey, publicKey) {
  const algorithm = { name: "ECDH", public: publicKey };
  return new Uint8Array(await crypto.subtle.deriveBits(algorithm, privateKey, 256));
}

/**
 * Return `length` bytes of HKDF-SHA256.
 * @param {Bytes} material @param {Bytes} salt @param {Bytes} info @param {number} length
 */
export async function deriveBytes(material, salt, info, length) {
  const key = await crypto.subtle.importKey("raw", material, "HKDF", false, ["deriveBits"]);
  const algorithm = { name: "HKDF", hash: "SHA-256", salt, info };
  return new Uint8Array(await crypto.subtle.deriveBits(algorithm, key, 8 * length));
}

/** Join `parts`, with strings in UTF-8. @param {(string | Iterable<number>)[]} parts */
export function concatBytes(...parts) {
  return new Uint8Array(
    parts.flatMap((part) => [
      ...(typeof part === "string" ? new TextEncoder().encode(part) : part),
    ]),
  );
}

/** @param {string} hex */
export function decodeHex(hex) {
  return new Uint8Array((hex.match(/../g) ?? []).map((pair) => Number.parseInt(pair, 16)));
}

/** @param {Bytes} bytes */
export function encodeHex(bytes) {
  return [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}
