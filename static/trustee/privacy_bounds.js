// What a response can reveal, from the request's terms. survey/privacy/dummies.py has the proof.

/** @import { CountTerms } from "../respondent/envelope.js" */

/**
 * Return the largest ε of an item, the sum of all, and a bound on the probability that they fail.
 * @param {CountTerms["items"]} items
 */
export function computePrivacyBounds(items) {
  const bounds = { itemEpsilon: 0, totalEpsilon: 0, failureProbability: 0 };
  for (const { options, decay, center } of items) {
    const shiftCount = options === 2 ? 1 : 2;
    bounds.itemEpsilon = Math.max(bounds.itemEpsilon, shiftCount * decay);
    bounds.totalEpsilon += shiftCount * decay;
    // The sum of exp(−decay·|z − center|) over z, in a form that is accurate for a small decay.
    const weightSum = 1 + (2 * -Math.expm1(-decay * center)) / Math.expm1(decay);
    bounds.failureProbability += (shiftCount * Math.exp(-decay * center)) / weightSum;
  }
  return bounds;
}

/**
 * Return the maximum posterior probability from a 50% prior, in percent, rounded up.
 * @param {number} epsilon
 */
export function computeMaxPosteriorPercent(epsilon) {
  // Subtracting 1e-9 only offsets floating-point error, so that ln 3 gives 75 and not 76.
  return Math.ceil(100 / (1 + Math.exp(-epsilon)) - 1e-9);
}
