// The only code that turns true answers into a report. It sends nothing and stores nothing.
//
// Each item has `options` possible answers, and its report is a subset of `size` of them. The
// subset "matches" if it contains the true answer. A matching subset is at most e^epsilon times as
// likely as any other, which bounds what a report reveals. The whole report has this distribution:
//
//   score = the sum of epsilon over the items that match
//   P(report) is proportional to exp(clip(score - offset, 0, budget))
//
// A background item is excluded from the score, and is drawn independently.

/** @typedef {{options: number, size: number, epsilon: number, background?: boolean}} Item */
/** @typedef {{items: Item[], budget: number, offset: number, step: number | null}} Design */

/**
 * Draw a report from the distribution above.
 * @param {Design} design
 * @param {number[]} answers The index of each item's true option.
 * @returns {number[][]} A subset of options for each item.
 */
export function randomize(design, answers) {
  const getMatchProbability = buildMatchProbability(design);
  let score = 0;
  return design.items.map((item, index) => {
    const isMatch = sampleUniform() < getMatchProbability(index, score);
    if (isMatch) score += countSteps(item, design);
    return sampleSubset(item, answers[index], isMatch);
  });
}

/**
 * Return a function that gives the probability that item `index` matches, given the `score` (in
 * steps) of the items before it. The probability does not depend on any answer.
 * @param {Design} design
 * @returns {(index: number, score: number) => number}
 */
export function buildMatchProbability(design) {
  const expectedWeights = design.step ? computeExpectedWeights(design, design.step) : null;
  return (index, score) => {
    const item = design.items[index];
    let ratio = Math.exp(item.epsilon);
    if (expectedWeights && !item.background) {
      const nextRow = expectedWeights[index + 1];
      // The exact likelihood ratio is in [1, e^epsilon]. Clipping removes only rounding error.
      ratio = clip(nextRow[score + countSteps(item, design)] / nextRow[score], 1, ratio);
    }
    return (item.size * ratio) / (item.size * ratio + item.options - item.size);
  };
}

/**
 * Return a table whose row j, column s is the expected final weight given a score of s steps after
 * j items, if the remaining subsets were drawn uniformly. It is needed only if the budget binds.
 * @param {Design} design
 * @param {number} step
 */
function computeExpectedWeights(design, step) {
  const maxScore = design.items.reduce((sum, item) => sum + countSteps(item, design), 0);
  const computeWeight = (/** @type {number} */ score) =>
    Math.exp(clip(score * step - design.offset, 0, design.budget));
  const rows = [new Float64Array(maxScore + 1).map((_, score) => computeWeight(score))];
  for (const item of [...design.items].reverse()) {
    const [nextRow, stepCount] = [rows[0], countSteps(item, design)];
    const probability = item.size / item.options;
    const row = new Float64Array(nextRow.length - stepCount);
    for (let score = 0; score < row.length; score++) {
      row[score] = (1 - probability) * nextRow[score] + probability * nextRow[score + stepCount];
    }
    rows.unshift(row);
  }
  return rows;
}

/**
 * Draw `item.size` options uniformly, including `answer` if and only if `isMatch`.
 * @param {Item} item
 * @param {number} answer
 * @param {boolean} isMatch
 */
function sampleSubset(item, answer, isMatch) {
  const candidates = [...Array(item.options).keys()].filter((option) => option !== answer);
  // Noise never produces a value outside the options, so sending one would reveal the answer.
  if (candidates.length === item.options) throw new RangeError("The answer is not an option.");
  const subset = isMatch ? [answer] : [];
  while (subset.length < item.size) {
    subset.push(...candidates.splice(sampleIndex(candidates.length), 1));
  }
  // Without sorting, the first element would reveal the true option.
  return subset.sort((a, b) => a - b);
}

/**
 * Round `value` at random to one of the two nearest grid points, preserving its expected value.
 * @param {number} value
 * @param {number[]} grid Evenly spaced.
 * @returns {number} The index of the point, which is then randomized like any other answer.
 */
export function roundStochastically(value, grid) {
  const lastIndex = grid.length - 1;
  const fractionalIndex = ((value - grid[0]) / (grid[lastIndex] - grid[0])) * lastIndex;
  return clip(Math.floor(fractionalIndex + sampleUniform()), 0, lastIndex);
}

/** @type {(item: Item, design: Design) => number} What a match adds to the score, in steps. */
const countSteps = (item, design) =>
  design.step && !item.background ? Math.round(item.epsilon / design.step) : 0;

/** @type {(value: number, low: number, high: number) => number} */
const clip = (value, low, high) => Math.min(Math.max(value, low), high);

const sampleUint32 = () => crypto.getRandomValues(new Uint32Array(1))[0];

/** Draw uniformly from [0, 1), with 53 random bits. */
const sampleUniform = () => (sampleUint32() * 2 ** 21 + (sampleUint32() >>> 11)) / 2 ** 53;

/** Draw an integer uniformly from [0, length). @param {number} length */
function sampleIndex(length) {
  // Rejection sampling: values from the last multiple of `length` upwards would cause modulo bias.
  const limit = 2 ** 32 - (2 ** 32 % length);
  let value = sampleUint32();
  while (value >= limit) value = sampleUint32();
  return value % length;
}
