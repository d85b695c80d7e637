"""Define `Result`, a results table with the notes that must be shown with it."""

from collections.abc import Iterable

import pandas as pd

NOTES_KEY = "notes"


class Result(pd.DataFrame):
    """A DataFrame with `notes`, which are preserved when rows or columns are selected.

    >>> Result.from_table(pd.DataFrame({"n": [1, 2]}), ["Simulated."]).query("n > 1").notes
    ['Simulated.']
    """

    @property
    def _constructor(self) -> type["Result"]:
        return Result

    @classmethod
    def from_table(cls, table: pd.DataFrame, notes: Iterable[str | None] = ()) -> "Result":
        """Return `table` with `notes` attached, omitting empty and duplicate notes."""
        result: Result = cls(table)
        result.attrs[NOTES_KEY] = list(dict.fromkeys(filter(None, notes)))
        return result

    @property
    def notes(self) -> list[str]:
        return list(self.attrs.get(NOTES_KEY, ()))

    def with_notes_column(self) -> pd.DataFrame:
        """Return a DataFrame with the notes in its first row, for formats that have no metadata."""
        note_cells = [" ".join(self.notes)] + [""] * len(self)
        return pd.DataFrame(self).assign(**{NOTES_KEY: note_cells[: len(self)]})
