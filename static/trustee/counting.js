// The trustee's whole computation: open the envelopes, add dummies, sort, and authenticate.
// It stores nothing. The caller must record `envelopeDigests` before it releases the response.

import { buildEnvelopeInfo, createEntryEncryptors } from "../respondent/envelope.js";
import {
  concatBytes,
  createKeySchedule,
  decodeHex,
  deriveBytes,
  deriveSharedSecret,
  encodeHex,
  importPublicKey,
  PUBLIC_KEY_BYTES,
} from "../respondent/hpke.js";
import { drawDummyCounts } from "./dummies.js";
import { CountError, ENTRY_BYTES, RESPONSE_FORMAT } from "./request.js";

/** @import { Bytes } from "../respondent/hpke.js" */
/** @import { CountRequest } from "./request.js" */
/** @typedef {{privateKey: CryptoKey, publicKey: string}} TrusteeKey The public key is in hex. */

// WebCrypto runs these in parallel. A limit keeps memory bounded and the page responsive.
const MAX_CONCURRENT_OPERATIONS = 256;
const DIGEST_BYTES = 16;
const TAG_BYTES = 32;

/**
 * Return each envelope's digest, by stratum. Throw CountError if an envelope occurs twice.
 * @param {CountRequest} request
 * @returns {Promise<string[][]>}
 */
export async function computeEnvelopeDigests({ strata }) {
  const digests = [];
  for (const envelopes of strata) {
    const hashes = await mapConcurrently(envelopes, (e) => crypto.subtle.digest("SHA-256", e));
    digests.push(hashes.map((hash) => encodeHex(new Uint8Array(hash, 0, DIGEST_BYTES))));
  }
  const allDigests = digests.flat();
  if (new Set(allDigests).size < allDigests.length) throw new CountError("duplicate_envelope");
  return digests;
}

/**
 * Return the response to `request`, and the digests of the envelopes that opened.
 * @param {CountRequest} request
 * @param {TrusteeKey} key
 * @param {(fraction: number) => void} [onProgress]
 * @returns {Promise<{response: Bytes, envelopeDigests: string[]}>}
 */
export async function answerRequest(request, key, onProgress) {
  const { terms, strata } = request;
  if (request.trusteePublicKey !== key.publicKey) throw new CountError("other_trustee");
  const digests = await computeEnvelopeDigests(request);
  const totalSteps = request.entryCount - digests.flat().length * (terms.items.length - 1);
  let completedSteps = 0;
  const reportSteps = (/** @type {number} */ count) => {
    completedSteps += count;
    onProgress?.(Math.min(completedSteps / totalSteps, 1));
  };

  const decrypt = await createDecryptor(key, buildEnvelopeInfo(terms));
  /** @type {(Bytes | undefined)[][]} */
  const contents = [];
  for (const envelopes of strata) {
    contents.push(await mapConcurrently(envelopes, decrypt, reportSteps));
  }
  const envelopeDigests = digests.flatMap((list, s) => list.filter((_, e) => contents[s][e]));
  // A response would make the site delete envelopes that the true terms might still open.
  if (envelopeDigests.length === 0) throw new CountError("nothing_opened");

  const encryptors = await createEntryEncryptors(terms);
  const summaries = [];
  /** @type {Bytes[][]} */
  const entryLists = [];
  for (const stratumContents of contents) {
    const opened = stratumContents.filter((content) => content !== undefined);
    const entryCounts = [];
    for (const [index, item] of terms.items.entries()) {
      const start = index * ENTRY_BYTES;
      const entries = opened.map((content) => content.subarray(start, start + ENTRY_BYTES));
      const options = drawDummyCounts(item).flatMap((count, option) => Array(count).fill(option));
      const dummies = await mapConcurrently(options, encryptors[index], reportSteps);
      // Every entry starts with a random one-time key, so sorting is a uniform shuffle.
      entryLists.push(entries.concat(dummies).sort(compareBytes));
      entryCounts.push(entries.length + dummies.length);
    }
    summaries.push({ opened: opened.length, entries: entryCounts });
  }
  const header = { format: RESPONSE_FORMAT, request: request.id, strata: summaries };
  const response = await buildResponse(header, entryLists.flat(), key, terms.site_public_key);
  return { response, envelopeDigests };
}

/**
 * Return a function that decrypts an envelope, or gives undefined if that fails.
 * @param {TrusteeKey} key
 * @param {Bytes} info
 * @returns {Promise<(envelope: Bytes) => Promise<Bytes | undefined>>}
 */
async function createDecryptor({ privateKey, publicKey }, info) {
  const deriveCipher = await createKeySchedule(decodeHex(publicKey), info);
  return async (envelope) => {
    const oneTimeKey = envelope.subarray(0, PUBLIC_KEY_BYTES);
    try {
      const secret = await deriveSharedSecret(privateKey, await importPublicKey(oneTimeKey));
      const { algorithm, key } = await deriveCipher(oneTimeKey, secret);
      const ciphertext = envelope.subarray(PUBLIC_KEY_BYTES);
      return new Uint8Array(await crypto.subtle.decrypt(algorithm, key, ciphertext));
    } catch (error) {
      // An invalid point, or a wrong tag. Any other failure must not cost a report.
      if (["DataError", "OperationError"].includes(/** @type {Error} */ (error).name)) return;
      throw error;
    }
  };
}

/**
 * Return the response file: a line of JSON, the entries, and an HMAC of both.
 * Only the trustee and the site can derive its key, from their two key pairs.
 * @param {object} header
 * @param {Bytes[]} entries
 * @param {TrusteeKey} key
 * @param {string} sitePublicKey
 */
async function buildResponse(header, entries, { privateKey }, sitePublicKey) {
  const headerLine = new TextEncoder().encode(`${JSON.stringify(header)}\n`);
  const bodyLength = headerLine.length + entries.length * ENTRY_BYTES;
  const response = new Uint8Array(bodyLength + TAG_BYTES);
  response.set(headerLine);
  for (const [index, entry] of entries.entries()) {
    response.set(entry, headerLine.length + index * ENTRY_BYTES);
  }
  const siteKey = await importPublicKey(decodeHex(sitePublicKey));
  const secret = await deriveSharedSecret(privateKey, siteKey);
  const keyBytes = await deriveBytes(secret, new Uint8Array(), concatBytes(RESPONSE_FORMAT), 32);
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const tagKey = await crypto.subtle.importKey("raw", keyBytes, hmac, false, ["sign"]);
  const tag = await crypto.subtle.sign(hmac, tagKey, response.subarray(0, bodyLength));
  response.set(new Uint8Array(tag), bodyLength);
  return response;
}

/**
 * @template Input, Output
 * @param {Input[]} inputs
 * @param {(input: Input) => Promise<Output>} operation
 * @param {(count: number) => void} [onChunk]
 * @returns {Promise<Output[]>}
 */
async function mapConcurrently(inputs, operation, onChunk) {
  const outputs = [];
  for (let start = 0; start < inputs.length; start += MAX_CONCURRENT_OPERATIONS) {
    const chunk = inputs.slice(start, start + MAX_CONCURRENT_OPERATIONS);
    outputs.push(...(await Promise.all(chunk.map((input) => operation(input)))));
    onChunk?.(chunk.length);
  }
  return outputs;
}

/** @param {Bytes} first @param {Bytes} second Of the same length. */
function compareBytes(first, second) {
  const index = first.findIndex((byte, position) => byte !== second[position]);
  return index < 0 ? 0 : first[index] - second[index];
}
