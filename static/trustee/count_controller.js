// The screens of an unlocked file: choose a request, review it, count it, and save the response.

import { answerRequest, computeEnvelopeDigests } from "./counting.js";
import { downloadFile } from "./downloads.js";
import { AlreadyCountedError, Ledger, LedgerError } from "./ledger.js";
import { computeMaxPosteriorPercent, computePrivacyBounds } from "./privacy_bounds.js";
import { CountError, MAX_REQUEST_BYTES, parseRequest } from "./request.js";
import { RESOURCES } from "./resources.js";
import { getElement, getInput, setMessage, showError, showScreen } from "./view.js";

/** @import { TrusteeKey } from "./counting.js" */
/** @import { CountRecord } from "./ledger.js" */
/** @import { CountRequest } from "./request.js" */

const MAX_TITLE_LENGTH = 300;
const MAX_DISPLAYED_DENOMINATOR = 1e9;

export class CountController {
  /** @param {TrusteeKey} key */
  constructor(key) {
    this.key = key;
    this.ledger = new Ledger(key.publicKey);
    this.isBusy = false;
  }

  /** Attach the event handlers, and show the home screen. */
  start() {
    const fileInput = getInput("request-file");
    getElement("choose-request").onclick = () => fileInput.click();
    fileInput.onchange = () => {
      const file = fileInput.files?.[0];
      // Otherwise choosing the same file again would fire no event.
      fileInput.value = "";
      if (file) this.runExclusively(() => this.reviewRequest(file));
    };
    addEventListener("drop", (event) => {
      const file = event.dataTransfer?.files[0];
      if (file) this.runExclusively(() => this.reviewRequest(file));
    });
    getElement("count-form").onchange = updateCountButton;
    for (const id of ["cancel", "finish"]) {
      getElement(id).onclick = () => this.runExclusively(() => this.showHome());
    }
    return this.runExclusively(() => this.showHome());
  }

  /**
   * Run `action` unless another is running. If it throws, show the error on the home screen.
   * @param {() => Promise<void>} action
   */
  async runExclusively(action) {
    if (this.isBusy) return;
    this.isBusy = true;
    try {
      await action();
    } catch (error) {
      // Another tab may have added a count. If the ledger fails too, the list says so.
      await this.renderHistory().catch(() => {});
      showScreen("home");
      showCountError(error);
    } finally {
      this.isBusy = false;
    }
  }

  async showHome() {
    const countTotal = await this.renderHistory();
    getElement("key-details").toggleAttribute("open", countTotal === 0);
    showScreen("home");
  }

  /** @param {File} file */
  async reviewRequest(file) {
    if (file.size > MAX_REQUEST_BYTES) throw new CountError("too_large");
    showScreen("reading");
    const request = await parseRequest(new Uint8Array(await file.arrayBuffer()));
    if (request.trusteePublicKey !== this.key.publicKey) throw new CountError("other_trustee");
    const digests = (await computeEnvelopeDigests(request)).flat();
    const earlierRecord = await this.ledger.checkRequest(request.id, digests);
    if (earlierRecord) return this.showResponse(earlierRecord, true);

    renderRequest(request);
    renderPrivacyBounds(request);
    await this.renderHistory();
    const form = /** @type {HTMLFormElement} */ (getElement("count-form"));
    form.reset();
    updateCountButton();
    const fileName = `${file.name.replace(/\.request$/i, "")}.response`;
    form.onsubmit = (event) => {
      event.preventDefault();
      this.runExclusively(() => this.countRequest(request, fileName));
    };
    showScreen("review");
  }

  /** @param {CountRequest} request @param {string} fileName The response's. */
  async countRequest(request, fileName) {
    const progress = /** @type {HTMLProgressElement} */ (getElement("progress"));
    progress.value = 0;
    showScreen("counting");
    const { response, envelopeDigests } = await answerRequest(request, this.key, (fraction) => {
      progress.value = fraction;
    });
    const reportCount = request.strata.flat().length;
    const record = {
      id: request.id,
      title: truncateTitle(request.title),
      date: new Date(),
      reportCount,
      unopenedCount: reportCount - envelopeDigests.length,
      fileName,
    };
    const earlierRecord = await this.ledger.recordCount(
      record,
      envelopeDigests,
      new Blob([response]),
    );
    this.showResponse(earlierRecord ?? record, earlierRecord !== undefined);
  }

  /** @param {CountRecord} record @param {boolean} isRepeat */
  showResponse(record, isRepeat) {
    const { date, fileName, unopenedCount } = record;
    setMessage(getElement("repeat-note"), isRepeat ? "done_repeat" : "", { date });
    setMessage(getElement("unopened-note"), unopenedCount ? "done_unopened" : "", {
      unopenedCount,
    });
    setMessage(getElement("done-steps"), "done_steps", { fileName });
    getElement("save-response").onclick = () => this.downloadResponse(record);
    showScreen("done");
  }

  /** A response is only ever read from the ledger, so none is released unrecorded. @param {CountRecord} record */
  downloadResponse({ id, fileName }) {
    return this.runExclusively(async () =>
      downloadFile(await this.ledger.readResponse(id), fileName),
    );
  }

  /** List the past counts, and return their number. */
  async renderHistory() {
    let records;
    try {
      records = await this.ledger.listCounts();
    } catch (error) {
      setMessage(getElement("history-status"), "history_unavailable");
      getElement("history").replaceChildren();
      throw error;
    }
    const listItems = records.map((record) => {
      const { title, date, reportCount } = record;
      const description = document.createElement("p");
      setMessage(description, "history_entry", { title, date, reportCount });
      const button = document.createElement("button");
      button.className = "secondary";
      setMessage(button, "export_button");
      button.onclick = () => this.downloadResponse(record);
      const listItem = document.createElement("li");
      listItem.append(description, button);
      return listItem;
    });
    setMessage(getElement("history-status"), records.length ? "" : "history_empty");
    getElement("history").replaceChildren(...listItems);
    return records.length;
  }
}

/** Enable counting once the trustee has said that the ledger is complete, or lost. */
function updateCountButton() {
  const isIncomplete = getInput("history-incomplete").checked;
  getElement("history-warning").hidden = !isIncomplete;
  const confirmation = getInput(isIncomplete ? "history-lost" : "history-complete");
  getElement("count").toggleAttribute("disabled", !confirmation.checked);
}

/** @param {CountRequest} request */
function renderRequest({ title, strata, terms }) {
  const sizes = strata.map((envelopes) => envelopes.length).sort((first, second) => first - second);
  const valuesById = {
    "request-title": truncateTitle(title),
    "report-count": sizes.reduce((sum, size) => sum + size),
    "item-count": terms.items.length,
    "stratum-count": sizes.length,
    "smallest-stratum": sizes[0],
    "stratum-sizes": sizes,
  };
  for (const [id, value] of Object.entries(valuesById)) {
    setMessage(getElement(id), "value", { value });
  }
}

/** @param {CountRequest} request */
function renderPrivacyBounds({ terms }) {
  const { itemEpsilon, totalEpsilon, failureProbability } = computePrivacyBounds(terms.items);
  const epsilonsById = { "item-bound": itemEpsilon, "total-bound": totalEpsilon };
  for (const [id, epsilon] of Object.entries(epsilonsById)) {
    const percent = computeMaxPosteriorPercent(epsilon);
    const key = percent > RESOURCES.maxDisplayedPercent ? "bound_certain" : "bound_percent";
    setMessage(getElement(id), key, { percent, epsilon: Math.ceil(epsilon * 100 - 1e-9) / 100 });
  }
  // Rounded down to two significant digits, so that it never understates the probability.
  const reciprocal = Math.min(Math.max(1 / failureProbability, 1), MAX_DISPLAYED_DENOMINATOR);
  const unit = 10 ** Math.max(Math.floor(Math.log10(reciprocal)) - 1, 0);
  const denominator = Math.floor(reciprocal / unit) * unit;
  setMessage(getElement("failure-bound"), "bound_failure", { denominator });

  const weakEpsilon = RESOURCES.weakEpsilon - 1e-9;
  let warningKey = "";
  if (failureProbability > RESOURCES.delta) warningKey = "weak_failure";
  else if (itemEpsilon >= weakEpsilon) warningKey = "weak_item";
  else if (totalEpsilon >= weakEpsilon) warningKey = "weak_total";
  setMessage(getElement("weak-warning"), warningKey);
}

/** @param {unknown} error */
function showCountError(error) {
  if (error instanceof AlreadyCountedError) {
    showError(error.code, { title: error.record.title, date: error.record.date });
  } else if (error instanceof CountError) showError(error.code);
  else if (error instanceof LedgerError) showError("ledger", { reason: error.message });
  else showError("unexpected", { reason: String(error) });
}

/** @param {string} title */
function truncateTitle(title) {
  return title.length > MAX_TITLE_LENGTH ? `${title.slice(0, MAX_TITLE_LENGTH)}…` : title;
}
