// The ledger of past counts, in IndexedDB. It ensures that an envelope is counted only once.

import { CountError } from "./request.js";

/**
 * @typedef {object} CountRecord
 * @property {string} id The request's.
 * @property {string} title
 * @property {Date} date
 * @property {number} reportCount
 * @property {number} unopenedCount
 * @property {string} fileName The response's.
 */

// Each is keyed by request id. They are separate so that listing counts loads no large value.
const LEDGER_STORES = ["records", "digests", "responses"];

/** IndexedDB is unavailable, or a transaction failed. */
export class LedgerError extends Error {}

/** The request has an envelope that the count `record` opened. */
export class AlreadyCountedError extends CountError {
  /** @param {CountRecord} record */
  constructor(record) {
    super("already_counted");
    this.record = record;
  }
}

export class Ledger {
  /** @param {string} publicKey Each key has its own database. */
  constructor(publicKey) {
    this.databaseName = `ldp-survey trustee ${publicKey}`;
  }

  /** Return every count, the latest first. */
  async listCounts() {
    /** @type {CountRecord[]} */
    const records = await this.runTransaction("readonly", (transaction) =>
      awaitResult(transaction.objectStore("records").getAll()),
    );
    return records.sort((first, second) => second.date.getTime() - first.date.getTime());
  }

  /** @param {string} requestId @returns {Promise<Blob>} */
  readResponse(requestId) {
    return this.runTransaction("readonly", (transaction) =>
      awaitResult(transaction.objectStore("responses").get(requestId)),
    );
  }

  /**
   * Return the count of `requestId`, if any. Throw AlreadyCountedError if another has a digest.
   * @param {string} requestId
   * @param {string[]} digests
   */
  checkRequest(requestId, digests) {
    return this.runTransaction("readonly", (transaction) =>
      findEarlierCount(transaction, requestId, digests),
    );
  }

  /**
   * Repeat `checkRequest` and store the count, in one transaction, so that two tabs can't both pass.
   * If the request has a count already, store nothing and return that count.
   * @param {CountRecord} record
   * @param {string[]} digests Of the envelopes that opened.
   * @param {Blob} response
   */
  recordCount(record, digests, response) {
    return this.runTransaction("readwrite", async (transaction) => {
      const earlierRecord = await findEarlierCount(transaction, record.id, digests);
      if (earlierRecord) return earlierRecord;
      transaction.objectStore("records").add(record, record.id);
      transaction.objectStore("digests").add(digests.join(), record.id);
      transaction.objectStore("responses").add(response, record.id);
    });
  }

  /**
   * Return the result of `operation` once its transaction is on disk. Roll back if it throws.
   * @private
   * @template Result
   * @param {IDBTransactionMode} mode
   * @param {(transaction: IDBTransaction) => Promise<Result>} operation
   */
  async runTransaction(mode, operation) {
    let database;
    try {
      const opening = indexedDB.open(this.databaseName, 1);
      opening.onupgradeneeded = () => {
        for (const name of LEDGER_STORES) opening.result.createObjectStore(name);
      };
      database = await awaitResult(opening);
      const transaction = database.transaction(LEDGER_STORES, mode, { durability: "strict" });
      const completion = new Promise((resolve, reject) => {
        transaction.oncomplete = resolve;
        transaction.onabort = () => reject(transaction.error);
      });
      const result = operation(transaction).catch((error) => {
        transaction.abort();
        throw error;
      });
      return (await Promise.all([result, completion]))[0];
    } catch (error) {
      throw error instanceof CountError ? error : new LedgerError(String(error));
    } finally {
      database?.close();
    }
  }
}

/**
 * @param {IDBTransaction} transaction
 * @param {string} requestId
 * @param {string[]} digests
 * @returns {Promise<CountRecord | undefined>}
 */
async function findEarlierCount(transaction, requestId, digests) {
  /** @type {CountRecord[]} */
  const records = await awaitResult(transaction.objectStore("records").getAll());
  const sameRequestRecord = records.find(({ id }) => id === requestId);
  if (sameRequestRecord) return sameRequestRecord;
  const digestSet = new Set(digests);
  for (const record of records) {
    /** @type {string} */
    const recordedDigests = await awaitResult(transaction.objectStore("digests").get(record.id));
    if (recordedDigests.split(",").some((digest) => digestSet.has(digest))) {
      throw new AlreadyCountedError(record);
    }
  }
}

/** @template Result @param {IDBRequest<Result>} request @returns {Promise<Result>} */
function awaitResult(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
