"""Parse a workbook's sheets into rows of text with normalized column names."""

import re
from dataclasses import dataclass, field

from survey.errors import SurveyError

MAX_ROWS_BY_SHEET = {"survey": 5_000, "choices": 100_000, "settings": 5_000}
MAX_SHEET_CHARACTERS = 5_000_000
# A sheet's header is the first row that has one of these columns.
HEADER_COLUMNS_BY_SHEET = {
    "survey": {"type"},
    "choices": {"list_name"},
    "settings": {"form_title", "form_id", "default_language"},
}
LEGACY_COLUMN_ALIASES = {
    "caption": "label",
    "calculate": "calculation",
    "command": "type",
    "id_string": "form_id",
    "readonly": "read_only",
    "relevance": "relevant",
    "set_form_id": "form_id",
    "set_form_title": "form_title",
    "tag": "name",
    "title": "form_title",
    "value": "name",
}
TRUE_VALUES = {"yes", "true", "true()", "1"}
FALSE_VALUES = {"no", "false", "false()", "0", ""}


class UnsupportedRowError(Exception):
    """A row cannot be imported. The message is the reason shown in its import note."""


@dataclass(eq=False)
class XlsformRow:
    """One row of a sheet, and the messages about how its import changed or skipped it."""

    sheet_name: str
    number: int
    # Keyed by column, then by the header's language name ("" for none). Empty cells are omitted.
    cells: dict[str, dict[str, str]] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, {}).get("", "")

    def is_true(self, column: str) -> bool:
        return self[column].lower() in TRUE_VALUES

    def has_appearance(self, *appearances: str) -> bool:
        return not set(appearances).isdisjoint(self["appearance"].lower().split())

    def record_change(self, description: str) -> None:
        """Add a “Changed” message with `description`, unless it is a duplicate."""
        if (message := f"Changed: {description}") not in self.messages:
            self.messages.append(message)

    def mark_skipped(self, reason: str) -> None:
        """Replace all messages with one “Left out” message that gives `reason`."""
        self.messages = [f"Left out: {reason}"]

    def format_notes(self) -> list[str]:
        """Return the import notes: each message, prefixed with the sheet, row number and name."""
        quoted_name = f" “{sanitize_excerpt(self['name'])}”" if self["name"] else ""
        location = f"Sheet {self.sheet_name}, row {self.number}{quoted_name}"
        return [f"{location}. {message.rstrip('.')}." for message in self.messages]


def read_sheet_rows(
    sheets: dict[str, list[list[object]]], sheet_name: str, filename: str
) -> tuple[XlsformRow, list[XlsformRow]]:
    """Return the header row of `sheet_name` and the non-empty rows below it.

    The header row collects the import notes that concern whole columns.
    """
    header = XlsformRow(sheet_name, 1)
    character_count = 0
    columns: list[tuple[str, str]] = []
    rows: list[XlsformRow] = []
    for row_number, cells in enumerate(_find_sheet(sheets, sheet_name), start=1):
        texts = [format_cell(cell) for cell in cells]
        character_count += sum(map(len, texts))
        if (
            len(rows) == MAX_ROWS_BY_SHEET[sheet_name] and any(texts)
        ) or character_count > MAX_SHEET_CHARACTERS:
            raise SurveyError(
                f"The {sheet_name} sheet of {filename} is over the limit of "
                f"{MAX_ROWS_BY_SHEET[sheet_name]:,} rows or "
                f"{MAX_SHEET_CHARACTERS:,} characters. Delete what you don't need."
            )
        if columns:
            row = XlsformRow(sheet_name, row_number)
            for (column, language), text in zip(columns, texts, strict=False):
                if column and text:
                    row.cells.setdefault(column, {}).setdefault(language, text)
            if row.cells:
                rows.append(row)
        elif HEADER_COLUMNS_BY_SHEET[sheet_name] & {
            _parse_column_header(text)[0] for text in texts
        }:
            header.number = row_number
            columns = [_parse_column_header(text) for text in texts]
    return header, rows


def sanitize_excerpt(text: str) -> str:
    """Return `text` as one line of at most 120 characters, for quoting in an import note.

    Unprintable characters become spaces, so that a cell cannot inject terminal escape sequences.
    """
    line = " ".join(
        "".join(character if character.isprintable() else " " for character in text[:400]).split()
    )
    return line if len(line) <= 120 else line[:119] + "…"


def sanitize_name(text: str) -> str:
    """Return `text` as an ASCII identifier of at most 64 characters."""
    return re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", text)[:64]


def _find_sheet(sheets: dict[str, list[list[object]]], sheet_name: str) -> list[list[object]]:
    """Return the rows of `sheet_name`, or []. A workbook's only sheet is its survey sheet."""
    sheets_by_name = {title.strip().lower(): rows for title, rows in sheets.items()}
    if sheet_name == "survey" and len(sheets_by_name) == 1:
        return next(iter(sheets_by_name.values()))
    return sheets_by_name.get(sheet_name) or sheets_by_name.get(f"{sheet_name} and columns", [])


def _parse_column_header(header: str) -> tuple[str, str]:
    """Return the normalized column name and the language name in `header`.

    >>> list(map(_parse_column_header, ["Label :: French (fr)", "bind:relevance", "list name"]))
    [('label', 'French (fr)'), ('relevant', ''), ('list_name', '')]
    """
    column, *suffixes = (part.strip() for part in re.split(r"::?", header))
    if suffixes and column.lower() in ("bind", "body", "control", "media"):
        column, *suffixes = suffixes
    column = "_".join(column.lower().split())
    return LEGACY_COLUMN_ALIASES.get(column, column), " ".join(suffixes)


def format_cell(cell: object) -> str:
    """Return a cell value or an XPath literal as text."""
    if isinstance(cell, bool):
        return str(cell).upper()
    # A workbook stores the choice code 1 as 1.0, but expressions compare it with '1'.
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()
