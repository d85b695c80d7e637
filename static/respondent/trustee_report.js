// Draws the report of a survey with a trustee: background items, and one sealed envelope.
//
// The envelope is sealed once, here. Only those bytes are stored and resent. Sealing again for each
// attempt would let a host collect many envelopes of one answer, and have each of them counted.

import { sealEnvelope } from "./envelope.js";
import { encodeHex } from "./hpke.js";
import { randomize } from "./randomizer.js";

/** @import { ReportDrawer, TrusteeTerms } from "./types.js" */

// WebCrypto exists only on HTTPS pages.
export const isSupported = Boolean(crypto.subtle);

/** @type {ReportDrawer} */
export async function drawReport({ fingerprint, trustee }, answers) {
  const { design, public_key, site_public_key } = /** @type {TrusteeTerms} */ (trustee);
  const trueOptions = design.items.map(({ variables, paths }) => {
    const options = variables.map((index) => answers[index]);
    return paths ? paths.findIndex((path) => String(path) === String(options)) : options[0];
  });
  const sets = randomize(design, trueOptions);
  const items = sets.filter((_, index) => !design.items[index].dummies);
  // A draft's preview has no keys, and sends nothing.
  if (!(public_key && site_public_key)) return { items };
  const terms = {
    fingerprint,
    site_public_key,
    items: design.items.flatMap(({ options, dummies }) => (dummies ? { options, ...dummies } : [])),
  };
  const entryOptions = sets.filter((_, index) => design.items[index].dummies).flat();
  return { items, envelope: encodeHex(await sealEnvelope(terms, public_key, entryOptions)) };
}
