"""The release ledger's JSON schema, and the rules for merging two ledgers.

Format 1 has neither `LedgerEntry.data_digest` nor `Ledger.merged_paths`.
"""

import hmac
import secrets
from collections import Counter
from datetime import date
from decimal import Decimal
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

SALT_BYTES = 16


class LedgerModel(BaseModel):
    """Base class of the ledger's models, which rejects unknown fields."""

    model_config = ConfigDict(extra="forbid")


class NoisyResult(LedgerModel):
    """Noisy values only, by category, exactly as they were released."""

    values: dict[str, int | float | str]
    error_bound: int | float
    scale: float


class DataDigest(LedgerModel):
    """HMAC-SHA256 of a table's hash, with a random salt for each entry.

    The ledger is copied into backups, and the key is not. Without the key, `mac` is
    indistinguishable from random bytes, so a reader can't test a guess of a row. The salt also
    hides whether two entries were computed from equal tables.
    """

    salt: str = Field(pattern="^[0-9a-f]+$")
    mac: str = Field(pattern="^[0-9a-f]+$")

    @classmethod
    def from_table_hash(cls, table_hash: bytes, key: bytes, salt: str | None = None) -> Self:
        """Return the digest of `table_hash` under `key`. `salt` is random by default."""
        salt = salt or secrets.token_hex(SALT_BYTES)
        return cls(salt=salt, mac=hmac.digest(key, salt.encode() + table_hash, "sha256").hex())

    def matches_table(self, table_hash: bytes, key: bytes) -> bool:
        return hmac.compare_digest(self.mac, self.from_table_hash(table_hash, key, self.salt).mac)


class LedgerEntry(LedgerModel):
    """One charged release: its query, its ε and its result."""

    query: str
    # Decimal, so that three releases at 0.1 fit a budget of 0.3.
    epsilon: Decimal = Field(gt=0)
    n: int
    released_on: date
    answer: NoisyResult
    # An entry without a digest counts as spent, and is never repeated.
    data_digest: DataDigest | None = None

    def is_unique(self) -> bool:
        """Return whether the entry has a random salt or continuous noise, which never collide."""
        has_float = any(isinstance(value, float) for value in self.answer.values.values())
        return has_float or self.data_digest is not None


class BudgetAccount(LedgerModel):
    """One data set's total ε, and the releases that were charged to it."""

    budget: Decimal = Field(gt=0)
    entries: list[LedgerEntry]

    @property
    def spent_epsilon(self) -> Decimal:
        """The total ε of the entries. After a merge it can exceed `budget`."""
        return sum((entry.epsilon for entry in self.entries), Decimal(0))

    @property
    def remaining_epsilon(self) -> Decimal:
        return max(self.budget - self.spent_epsilon, Decimal(0))

    def find_entry(
        self, query: str, epsilon: Decimal, table_hash: bytes, key: bytes
    ) -> LedgerEntry | None:
        """Return the latest entry for `query` and `epsilon` that was computed from this table."""
        for entry in reversed(self.entries):
            is_same_query = (entry.query, entry.epsilon) == (query, epsilon)
            digest = entry.data_digest
            if is_same_query and digest and digest.matches_table(table_hash, key):
                return entry
        return None

    def merge_account(self, other: "BudgetAccount", *, deduplicate: bool) -> None:
        """Add the entries of `other`, and keep the lower budget.

        With `deduplicate`, skip the entries that this account already has.
        """
        new_entries = Counter(entry.model_dump_json() for entry in other.entries)
        if deduplicate:
            new_entries -= Counter(entry.model_dump_json() for entry in self.entries)
        self.entries[:0] = map(LedgerEntry.model_validate_json, new_entries.elements())
        self.entries.sort(key=lambda entry: entry.released_on)
        self.budget = min(self.budget, other.budget)


class Ledger(LedgerModel):
    """The budget accounts by data set name, and the URIs of the ledgers merged into them."""

    format_version: Literal[1, 2]
    accounts: dict[str, BudgetAccount]
    merged_paths: list[str] = Field(default_factory=list)

    def merge_ledger(self, other: "Ledger", source_path: str | None = None) -> None:
        """Add the releases of `other`: the file at `source_path`, or else a backup. Idempotent.

        Two independent ledgers of format 1 can hold equal entries, because integer noise often
        collides, and both releases spent ε. So equal entries count once only if the ledgers have a
        common history: `other` is a backup, was merged before, or shares a unique entry.
        """
        has_common_history = (
            source_path is None
            or source_path in self.merged_paths
            or bool(self._serialize_unique_entries() & other._serialize_unique_entries())
        )
        for name, account in other.accounts.items():
            target_account = self.accounts.setdefault(
                name, BudgetAccount(budget=account.budget, entries=[])
            )
            target_account.merge_account(account, deduplicate=has_common_history)
        paths = {*self.merged_paths, *other.merged_paths, source_path}
        self.merged_paths = sorted(filter(None, paths))

    def _serialize_unique_entries(self) -> set[str]:
        return {
            entry.model_dump_json()
            for account in self.accounts.values()
            for entry in account.entries
            if entry.is_unique()
        }
