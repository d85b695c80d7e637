// Parses a count request: one line of JSON, then every envelope, stratum after stratum.
// survey/services/counting/file_formats.py writes it.

import { encodeHex, PUBLIC_KEY_BYTES } from "../respondent/hpke.js";

/** @import { CountTerms } from "../respondent/envelope.js" */
/** @import { Bytes } from "../respondent/hpke.js" */

/**
 * @typedef {object} CountRequest
 * @property {string} id The SHA-256 of the file, in hex.
 * @property {string} title As the site states it. Nothing authenticates it.
 * @property {string} trusteePublicKey
 * @property {CountTerms} terms
 * @property {Bytes[][]} strata The envelopes of each stratum.
 * @property {number} entryCount The expected number of entries in the response, with dummies.
 */

export const REQUEST_FORMAT = "ldp-survey count request 1";
export const RESPONSE_FORMAT = "ldp-survey count response 1";
export const MAX_REQUEST_BYTES = 250_000_000;
const MAX_HEADER_BYTES = 1_000_000;
const MAX_STRATA = 500;
const MAX_ENTRIES = 1_500_000;
// Of decay × center. Below it, `drawDummyCount` rejects almost every draw. No design comes near it.
const MIN_TAIL_EXPONENT = 0.01;
const ENCRYPTION_OVERHEAD_BYTES = PUBLIC_KEY_BYTES + 16;
export const ENTRY_BYTES = ENCRYPTION_OVERHEAD_BYTES + 1;

/** A reason to refuse a request. The page has a message for each `code`. */
export class CountError extends Error {
  /**
   * @param {"not_a_request" | "is_a_response" | "damaged" | "too_large" | "other_trustee"
   *   | "duplicate_envelope" | "nothing_opened" | "already_counted"} code
   */
  constructor(code) {
    super(code);
    this.code = code;
  }
}

/**
 * Return the request that `bytes` hold. Throw CountError if they are malformed or over a limit.
 * @param {Bytes} bytes
 * @returns {Promise<CountRequest>}
 */
export async function parseRequest(bytes) {
  const headerLength = bytes.subarray(0, MAX_HEADER_BYTES).indexOf(10) + 1;
  const header = parseHeader(bytes.subarray(0, headerLength));
  const { fingerprint, site_public_key, items } = header;
  /** @type {number[]} */
  const sizes = header.strata;
  const terms = { fingerprint, site_public_key, items };
  const envelopeCount = sizes.reduce((sum, size) => sum + size, 0);
  const dummyCount = terms.items.reduce(
    (/** @type {number} */ sum, /** @type {CountTerms["items"][0]} */ { options, center }) =>
      sum + options * center,
    0,
  );
  const entryCount = envelopeCount * items.length + sizes.length * dummyCount;
  if (sizes.length > MAX_STRATA || entryCount > MAX_ENTRIES) throw new CountError("too_large");
  const envelopeBytes = ENCRYPTION_OVERHEAD_BYTES + items.length * ENTRY_BYTES;
  if (bytes.length !== headerLength + envelopeCount * envelopeBytes) {
    throw new CountError("damaged");
  }
  let end = headerLength;
  const strata = sizes.map((size) =>
    Array.from({ length: size }, () => {
      end += envelopeBytes;
      return bytes.subarray(end - envelopeBytes, end);
    }),
  );
  const id = encodeHex(new Uint8Array(await crypto.subtle.digest("SHA-256", bytes)));
  const { title, trustee_public_key: trusteePublicKey } = header;
  return { id, title, trusteePublicKey, terms, strata, entryCount };
}

/** @param {Bytes} line */
function parseHeader(line) {
  let header;
  try {
    header = JSON.parse(new TextDecoder().decode(line));
  } catch {
    throw new CountError("not_a_request");
  }
  if (header?.format === RESPONSE_FORMAT) throw new CountError("is_a_response");
  if (header?.format !== REQUEST_FORMAT) throw new CountError("not_a_request");
  // The envelopes bind each number in a fixed width. A value outside that width could pass for
  // the bound one there, and still give fewer dummies here.
  const isValid =
    typeof header.title === "string" &&
    isHex(header.fingerprint, 16) &&
    isHex(header.site_public_key, PUBLIC_KEY_BYTES) &&
    isHex(header.trustee_public_key, PUBLIC_KEY_BYTES) &&
    isNonEmptyArray(header.strata, (size) => isIntegerInRange(size, 1, 2 ** 31)) &&
    isNonEmptyArray(
      header.items,
      (item) =>
        isIntegerInRange(item?.options, 2, 256) &&
        isIntegerInRange(item.center, 1, 2 ** 31) &&
        Number.isFinite(item.decay) &&
        item.decay * item.center >= MIN_TAIL_EXPONENT,
    );
  if (!isValid) throw new CountError("damaged");
  return header;
}

/** @param {unknown} value @param {number} byteCount */
function isHex(value, byteCount) {
  return typeof value === "string" && value.length === 2 * byteCount && /^[0-9a-f]+$/.test(value);
}

/** @param {any} value @param {number} minimum @param {number} maximum */
function isIntegerInRange(value, minimum, maximum) {
  return Number.isInteger(value) && value >= minimum && value <= maximum;
}

/** @param {unknown} value @param {(element: any) => boolean} isValidElement */
function isNonEmptyArray(value, isValidElement) {
  return Array.isArray(value) && value.length > 0 && value.every(isValidElement);
}
