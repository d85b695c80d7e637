// Draws the numbers of dummy entries. survey/privacy/dummies.py has the proof.

/**
 * Return the number of dummies for each option of one item in one stratum.
 * @param {{options: number, decay: number, center: number}} item
 * @returns {number[]}
 */
export function drawDummyCounts({ options, decay, center }) {
  if (options !== 2) return Array.from({ length: options }, () => drawDummyCount(decay, center));
  const count = drawDummyCount(decay, center);
  return [2 * center - count, count];
}

/**
 * Return z from 0 to 2·center, with probability proportional to exp(−decay·|z − center|).
 *
 * Each step away from the center is its own draw, so the ratio of neighbouring probabilities is
 * accurate in the far tails too. Inverting one uniform number would round it there.
 * @param {number} decay
 * @param {number} center
 */
function drawDummyCount(decay, center) {
  const ratio = Math.exp(-decay);
  for (;;) {
    let distance = 0;
    while (distance <= center && drawUniform() < ratio) distance++;
    const isBelow = drawUniform() < 0.5;
    // A distance of 0 would otherwise be drawn once for each sign.
    if (distance <= center && (distance > 0 || !isBelow)) {
      return center + (isBelow ? -distance : distance);
    }
  }
}

/** Return a number in [0, 1), with all 53 bits random. */
function drawUniform() {
  const [high, low] = crypto.getRandomValues(new Uint32Array(2));
  return (high * 2 ** 21 + (low >>> 11)) / 2 ** 53;
}
