// Saves files through the browser's downloads.

import { RESOURCES, readSlot } from "./resources.js";

/** @import { KeyBlock } from "./key_block.js" */

export const ENROLLED_FILE_NAME = "my-trustee-file.html";
const BLANK_FILE_NAME = "trustee-setup.html";

/**
 * Download a copy of this page that holds `keyBlock`.
 * It is built from the shell, because the DOM has what scripts and extensions have changed.
 * @param {KeyBlock | null} keyBlock
 */
export function downloadTrusteeFile(keyBlock) {
  const html = RESOURCES.shell.replace(/\[\[(\w+)\]\]/g, (_, name) =>
    name === "key" ? JSON.stringify(keyBlock) : readSlot(name),
  );
  downloadFile(html, keyBlock ? ENROLLED_FILE_NAME : BLANK_FILE_NAME);
}

/** @param {BlobPart} content @param {string} fileName */
export function downloadFile(content, fileName) {
  const link = document.createElement("a");
  // The URL is not revoked, because a "Save as" dialog can stay open for any length of time.
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.download = fileName;
  link.click();
}
