// Reads the true answers from the form. They are passed to the randomizer and to nothing else.

import { roundStochastically } from "./randomizer.js";

/** @import { PublishedDesign, Question, Score, ValidationCode, Variable } from "./types.js" */
/** @typedef {(fields: HTMLInputElement[], grid: number[]) => number[] | ValidationCode} Reader */

// Absorbs floating-point error, so that 0.1 + 0.7 reaches a cut point of 0.8.
const CUT_TOLERANCE = 1e-9;
const UNANSWERED = -1;

/** @type {Record<Question["widget"], Reader>} */
const WIDGET_READERS = {
  radio(fields) {
    const checkedField = fields.find((field) => field.checked);
    return checkedField ? [Number(checkedField.value)] : "missing";
  },
  // The built-in “None of these” checkbox has no item, so it sets every item to No.
  checkbox(fields) {
    const checkedValues = fields.filter((field) => field.checked).map((field) => field.value);
    const itemFields = fields.filter((field) => field.value !== "none");
    if (!checkedValues.length) return "unticked";
    return itemFields.map((_, index) => Number(checkedValues.includes(`${index}`)));
  },
  // Returns the exact number, because scores add it before it is rounded to a grid point.
  number([field], grid) {
    const value = parseNumber(field.value);
    if (typeof value === "string") return value;
    if (value < grid[0] || value > grid[grid.length - 1]) return "range";
    return [value];
  },
};

/**
 * Parse `input`, which may have a decimal point or a decimal comma.
 * Return "ambiguous" if the separator could be a thousands separator, as in 1,500.
 * @param {string} input
 * @returns {number | ValidationCode}
 */
export function parseNumber(input) {
  const text = input
    .trim()
    // Arabic, Persian and full-width digits.
    .replace(/[٠-٩۰-۹０-９]/g, (digit) => String(digit.charCodeAt(0) % 16))
    .replace(/[,،，．]/g, ".")
    .replace("−", "-");
  if (!text) return "missing";
  if (/^[+-]?[1-9]\d{0,2}(\.\d{3})+$/.test(text)) return "ambiguous";
  const asciiText = text.replace("٫", ".");
  return /^[+-]?(\d+\.?\d*|\.\d+)$/.test(asciiText) ? Number(asciiText) : "unreadable";
}

/**
 * Read the questions of `form` in order, show or hide each follow-up, and compute the scores.
 * @param {HTMLFormElement} form
 * @param {PublishedDesign} design
 * @returns {{answers: number[], errors: Map<Element, ValidationCode>, isEligible: boolean}}
 *   `answers` has the index of each item's true option.
 */
export function readAnswers(form, design) {
  // The indices of unsent variables continue after the last item.
  const variables = [...design.items, ...(design.unsent ?? [])];
  /** @type {number[]} */
  const options = [];
  /** @type {(number | null)[]} What each number question adds to a score, or null if unknown. */
  const amounts = [];
  const errors = new Map();
  let isEligible = true;
  const blocks = /** @type {NodeListOf<HTMLElement>} */ (form.querySelectorAll("[data-question]"));
  design.questions.forEach((question, questionIndex) => {
    const [block, indices] = [blocks[questionIndex], question.unsent ?? question.items];
    const { options: optionCount, values } = variables[indices[0]];
    const grid = /** @type {number[]} */ (values);
    block.hidden = !question.show_if.every((alternatives) =>
      alternatives.some(([index, option]) => options[index] === option),
    );
    const answer = readQuestion(block, question, grid);
    if (typeof answer === "string" && answer !== "declined" && !block.hidden) {
      errors.set(block, answer);
    }
    if (question.continue_if && typeof answer !== "string") {
      const isSelected = (/** @type {number} */ option) =>
        question.widget === "checkbox" ? answer[option] === 1 : answer[0] === option;
      if (!question.continue_if.some(isSelected)) isEligible = false;
    }
    // "Prefer not to say" and "Does not apply" are the last options, in that order.
    const declinedOption = optionCount - (question.show_if.length > 0 ? 2 : 1);
    indices.forEach((index, offset) => {
      amounts[index] = block.hidden ? 0 : null;
      if (block.hidden) options[index] = optionCount - 1;
      else if (answer === "declined") options[index] = declinedOption;
      else if (typeof answer === "string") options[index] = UNANSWERED;
      else if (question.widget !== "number") options[index] = answer[offset];
      else {
        amounts[index] = answer[offset];
        options[index] = roundStochastically(answer[offset], grid);
      }
    });
  });
  for (const score of design.scores ?? []) {
    options[score.item] = computeScoreOption(score, variables[score.item], options, amounts);
  }
  return { answers: options.slice(0, design.items.length), errors, isEligible };
}

/**
 * Return one value for each variable of `question`, a validation code, or "declined".
 * An optional question that is left blank counts as declined.
 * @param {HTMLElement} block
 * @param {Question} question
 * @param {number[]} grid
 * @returns {number[] | ValidationCode | "declined"}
 */
function readQuestion(block, question, grid) {
  const fields = [...block.querySelectorAll("input")];
  const declineField = question.optional ? fields.pop() : undefined;
  if (declineField?.checked) return "declined";
  const answer = WIDGET_READERS[question.widget](fields, grid);
  const isBlank = answer === "missing" || answer === "unticked";
  return question.optional && isBlank ? "declined" : answer;
}

/**
 * Return the index of a score's true option.
 * The score counts as declined if its unknown parts could change that option.
 * @param {Score} score
 * @param {Variable} variable
 * @param {number[]} options
 * @param {(number | null)[]} amounts
 */
function computeScoreOption({ parts, cuts }, variable, options, amounts) {
  let [minTotal, maxTotal] = [0, 0];
  for (const { index, points, low, high } of parts) {
    const amount = points ? points[options[index]] : amounts[index];
    minTotal += amount ?? low;
    maxTotal += amount ?? high;
  }
  const declinedOption = variable.options - 1;
  if (cuts.length === 0) {
    const grid = /** @type {number[]} */ (variable.values);
    return minTotal === maxTotal ? roundStochastically(minTotal, grid) : declinedOption;
  }
  const findBand = (/** @type {number} */ total) =>
    cuts.filter((cut) => total + CUT_TOLERANCE >= cut).length;
  return findBand(minTotal) === findBand(maxTotal) ? findBand(minTotal) : declinedOption;
}
