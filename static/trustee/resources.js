// Reads what survey/web/trustee/trustee_file.py has put in the file's slots.

/**
 * @typedef {object} Resources
 * @property {number} weakEpsilon
 * @property {number} maxDisplayedPercent
 * @property {number} delta
 * @property {Record<string, Record<string, string>>} catalogues Messages by language and key.
 * @property {string} shell The file's HTML, with its slots unfilled.
 */

/** @type {Resources} */
export const RESOURCES = JSON.parse(readSlot("resources"));

/** @param {string} name */
export function readSlot(name) {
  return /** @type {string} */ (document.getElementById(`${name}-slot`)?.textContent);
}
