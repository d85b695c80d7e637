// The encryption layers of a survey with a trustee. The form and the trustee's file share this.
//
// An entry is one item's option, as one byte, encrypted to the site. An envelope is all of one
// person's entries, encrypted to the trustee. So neither party can read an answer alone.

import { concatBytes, createEncryptor, decodeHex } from "./hpke.js";

/**
 * @typedef {object} CountTerms Everything that the trustee relies on.
 * @property {string} fingerprint 32 hex digits.
 * @property {string} site_public_key
 * @property {{options: number, decay: number, center: number}[]} items The protected items.
 */

/**
 * Return the HPKE `info` of an envelope. A request that misstates any of `terms` opens nothing.
 * @param {CountTerms} terms
 */
export function buildEnvelopeInfo({ fingerprint, site_public_key, items }) {
  const itemFields = items.map(({ options, decay, center }) => {
    const view = new DataView(new ArrayBuffer(16));
    view.setUint32(0, options);
    view.setUint32(4, center);
    view.setFloat64(8, decay);
    return new Uint8Array(view.buffer);
  });
  return concatBytes(`envelope ${fingerprint}`, decodeHex(site_public_key), ...itemFields);
}

/**
 * Return a function for each item, which encrypts an option. Dummies use the same functions.
 * @param {CountTerms} terms
 */
export function createEntryEncryptors({ fingerprint, site_public_key, items }) {
  return Promise.all(
    items.map(async (_, index) => {
      const info = concatBytes(`entry ${fingerprint} ${index}`);
      const encrypt = await createEncryptor(decodeHex(site_public_key), info);
      return (/** @type {number} */ option) => encrypt(Uint8Array.of(option));
    }),
  );
}

/**
 * Return the envelope that holds `options`, one for each item of `terms`.
 * @param {CountTerms} terms
 * @param {string} trusteePublicKey
 * @param {number[]} options
 */
export async function sealEnvelope(terms, trusteePublicKey, options) {
  const encryptors = await createEntryEncryptors(terms);
  const entries = await Promise.all(encryptors.map((encrypt, index) => encrypt(options[index])));
  const encrypt = await createEncryptor(decodeHex(trusteePublicKey), buildEnvelopeInfo(terms));
  return encrypt(concatBytes(...entries));
}
