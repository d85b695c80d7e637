// The transport of a survey with a relay: encrypt the report, and post it to the relay.

import { concatBytes, createEncryptor, decodeHex, encodeHex } from "./hpke.js";

/** @import { Relay, Transport } from "./types.js" */

// WebCrypto exists only on HTTPS pages.
export const isSupported = Boolean(crypto.subtle);

/** @type {Transport["buildRequest"]} */
export async function buildRequest({ design }, { key, fingerprint, items }) {
  const relay = /** @type {Relay} */ (design.relay);
  // The fingerprint binds the entry to one design, which fixes the length of all its entries.
  const encrypt = await createEncryptor(decodeHex(relay.public_key), concatBytes(fingerprint));
  const entry = encodeHex(await encrypt(new Uint8Array(items.flat())));
  return { url: `${relay.url}/r/${relay.channel}`, payload: { key, entry } };
}
