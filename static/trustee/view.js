// Screens and translated text. Text is only ever inserted as text nodes.

import { RESOURCES } from "./resources.js";

/** @typedef {Record<string, string | number | number[] | Date>} MessageValues */
/** @typedef {"download" | "enroll" | "saved" | "unlock" | "home" | "reading" | "review" | "counting" | "done"} ScreenName */

/** @type {WeakMap<HTMLElement, MessageValues>} Kept to render them again in another language. */
const valuesByElement = new WeakMap();

/** @param {string} id */
export function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function getInput(id) {
  return /** @type {HTMLInputElement} */ (getElement(id));
}

/** Render the page in the browser's preferred language, and enable the language switch. */
export function initializeLanguage() {
  const select = /** @type {HTMLSelectElement} */ (getElement("language"));
  const codes = navigator.languages.map((tag) => tag.split("-")[0].toLowerCase());
  select.value = codes.find((code) => code in RESOURCES.catalogues) ?? "en";
  const applyLanguage = () => {
    document.documentElement.lang = select.value;
    document.documentElement.dir = select.selectedOptions[0].dir;
    for (const element of document.querySelectorAll("[data-message]")) {
      renderMessage(/** @type {HTMLElement} */ (element));
    }
  };
  select.addEventListener("change", applyLanguage);
  applyLanguage();
}

/**
 * Set the text of `element` to the message `key`, with `values` in its placeholders.
 * @param {HTMLElement} element
 * @param {string} key Empty to clear the text.
 * @param {MessageValues} [values]
 */
export function setMessage(element, key, values = {}) {
  element.dataset.message = key;
  valuesByElement.set(element, values);
  renderMessage(element);
}

/** Show the elements of the screen `name`, and clear any error. @param {ScreenName} name */
export function showScreen(name) {
  setMessage(getElement("error"), "");
  for (const element of document.querySelectorAll("[data-screens]")) {
    element.toggleAttribute("hidden", !element.matches(`[data-screens~=${name}]`));
  }
  scrollTo(0, 0);
  /** @type {HTMLElement | null} */
  const heading = document.querySelector("section:not([hidden]) h2");
  heading?.focus();
}

/** @param {string} code The message's key, after "error_". @param {MessageValues} [values] */
export function showError(code, values) {
  setMessage(getElement("error"), `error_${code}`, values);
  getElement("error").focus();
}

/**
 * Call `handler` when the form `id` is submitted, unless an earlier call is still running.
 * @param {string} id
 * @param {() => Promise<void>} handler
 */
export function handleSubmit(id, handler) {
  const form = getElement(id);
  const button = /** @type {HTMLButtonElement} */ (form.querySelector("button"));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (button.disabled) return;
    button.disabled = true;
    try {
      await handler();
    } finally {
      button.disabled = false;
    }
  });
}

/** @param {HTMLElement} element */
function renderMessage(element) {
  const language = document.documentElement.lang;
  const key = element.dataset.message;
  const values = valuesByElement.get(element) ?? {};
  // The odd elements are the placeholders' names.
  const parts = key ? RESOURCES.catalogues[language][key].split(/\{(\w+)\}/) : [];
  const nodes = parts.map((part, index) => {
    if (index % 2 === 0) return part;
    // A title's direction must not reorder the sentence around it.
    const isolate = document.createElement("bdi");
    isolate.textContent = formatValue(values[part], language);
    return isolate;
  });
  element.replaceChildren(...nodes);
}

/** @param {MessageValues[string]} value @param {string} language @returns {string} */
function formatValue(value, language) {
  if (Array.isArray(value)) return value.map((number) => formatValue(number, language)).join(" · ");
  if (value instanceof Date) {
    return value.toLocaleString(language, { dateStyle: "long", timeStyle: "short" });
  }
  return typeof value === "number" ? value.toLocaleString(language) : value;
}
