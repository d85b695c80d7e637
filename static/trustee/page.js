// The entry point of the trustee's file. A blank file enrolls; a file with a key asks to unlock it.

import { CountController } from "./count_controller.js";
import { downloadTrusteeFile, ENROLLED_FILE_NAME } from "./downloads.js";
import {
  computeKeyId,
  createKeyBlock,
  decryptKeyBlock,
  MIN_PASSPHRASE_LENGTH,
} from "./key_block.js";
import { readSlot } from "./resources.js";
import {
  getElement,
  getInput,
  handleSubmit,
  initializeLanguage,
  setMessage,
  showError,
  showScreen,
} from "./view.js";

/** @import { KeyBlock } from "./key_block.js" */

function startPage() {
  /** @type {KeyBlock | null} */
  const keyBlock = JSON.parse(readSlot("key"));
  initializeLanguage();
  getElement("script-warning").hidden = true;
  addEventListener("unhandledrejection", ({ reason }) => {
    showError("unexpected", { reason: String(reason) });
  });
  // By default, the browser would leave this page for a dropped file.
  for (const type of ["dragover", "drop"])
    addEventListener(type, (event) => event.preventDefault());

  // A server could change the code at any visit, so no key is made or decrypted over HTTP.
  if (location.protocol !== "file:") {
    getElement("download-file").onclick = () => downloadTrusteeFile(keyBlock);
    showScreen("download");
  } else if (keyBlock) {
    handleSubmit("unlock-form", () => unlockFile(keyBlock));
    showScreen("unlock");
    getInput("passphrase").focus();
  } else {
    setMessage(getElement("passphrase-help"), "enroll_help", { length: MIN_PASSPHRASE_LENGTH });
    handleSubmit("enroll-form", enrollTrustee);
    showScreen("enroll");
  }
}

/** Save a copy with a new key. The public key is not shown, since the copy may yet be lost. */
async function enrollTrustee() {
  const inputs = [getInput("new-passphrase"), getInput("repeated-passphrase")];
  const [passphrase, repeatedPassphrase] = inputs.map((input) => input.value.normalize("NFC"));
  if ([...passphrase].length < MIN_PASSPHRASE_LENGTH) {
    return showError("short_passphrase", { length: MIN_PASSPHRASE_LENGTH });
  }
  if (passphrase !== repeatedPassphrase) return showError("passphrase_mismatch");
  const keyBlock = await createKeyBlock(passphrase);
  for (const input of inputs) input.value = "";
  downloadTrusteeFile(keyBlock);
  getElement("save-again").onclick = () => downloadTrusteeFile(keyBlock);
  setMessage(getElement("saved-location"), "saved_location", { fileName: ENROLLED_FILE_NAME });
  showScreen("saved");
}

/** @param {KeyBlock} keyBlock */
async function unlockFile(keyBlock) {
  const input = getInput("passphrase");
  const key = await decryptKeyBlock(keyBlock, input.value);
  if (!key) {
    showError("wrong_passphrase");
    input.focus();
    return input.select();
  }
  input.value = "";
  getElement("public-key").textContent = key.publicKey;
  getElement("key-id").textContent = await computeKeyId(key.publicKey);
  getElement("key-details").toggleAttribute("open", true);
  getElement("copy-key").onclick = copyPublicKey;
  await new CountController(key).start();
}

async function copyPublicKey() {
  const element = getElement("public-key");
  try {
    await navigator.clipboard.writeText(element.textContent ?? "");
    setMessage(getElement("copy-status"), "copy_done");
  } catch {
    getSelection()?.selectAllChildren(element);
    setMessage(getElement("copy-status"), "copy_failed");
  }
}

startPage();
