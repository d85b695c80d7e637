"""Encode tables as CSV and Excel files for spreadsheet programs, R and pandas."""

import io
import re
from collections.abc import Mapping

import pandas as pd

from survey.analysis.result import Result

FORMULA_PREFIX_PATTERN = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
SIGNED_NUMBER_PATTERN = re.compile(r"[+-]?\d+(\.\d+)?")


def escape_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it (CSV injection).

    >>> [escape_formula(cell) for cell in ("=1+1", "-2", -0.04, "Law")]
    ["'=1+1", '-2', -0.04, 'Law']
    """
    is_formula = (
        isinstance(cell, str)
        and FORMULA_PREFIX_PATTERN.match(cell)
        and not SIGNED_NUMBER_PATTERN.fullmatch(cell)
    )
    return f"'{cell}" if is_formula else cell


def encode_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as CSV with formulas escaped. A `Result` also gets its notes column."""
    if isinstance(table, Result):
        table = table.with_notes_column()
    escaped_table = table.rename(columns=lambda name: str(escape_formula(name)))
    for column in escaped_table.select_dtypes(exclude=["number", "bool"]):
        escaped_table[column] = escaped_table[column].map(escape_formula)
    text = escaped_table.to_csv(index=False, lineterminator="\r\n", float_format="%.10g")
    # Excel needs a byte order mark to detect UTF-8. ASCII-only output omits it.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def encode_workbook(sheets: Mapping[str, pd.DataFrame]) -> bytes:
    """Return an .xlsx file with one worksheet per table in `sheets`. Text is never a formula."""
    import xlsxwriter

    buffer = io.BytesIO()
    options = {"in_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(buffer, options) as workbook:
        header_format = workbook.add_format({"bold": True, "bottom": 1})
        for sheet_name, table in sheets.items():
            sheet = workbook.add_worksheet(sheet_name)
            sheet.write_row(0, 0, list(table.columns), header_format)
            cells = table.astype(object).where(table.notna(), None)
            for row_index, row in enumerate(cells.itertuples(index=False), start=1):
                for column_index, cell in enumerate(row):
                    # write() would still interpret "{=…}" as an array formula.
                    write_cell = sheet.write_string if isinstance(cell, str) else sheet.write
                    write_cell(row_index, column_index, cell)
            sheet.freeze_panes(1, 0)
            sheet.autofit()
    return buffer.getvalue()
