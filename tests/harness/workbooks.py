"""Build Excel files in memory."""

import io

import xlsxwriter


def make_workbook(**sheets):
    """Return an .xlsx file with one sheet for each keyword argument.

    A sheet is a list of rows, or a dict of rows keyed by row index or by (row, column) index.
    """
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(*(index if isinstance(index, tuple) else (index, 0)), row)
    return buffer.getvalue()
