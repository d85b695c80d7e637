"""Read Excel and OpenDocument workbooks, for both XLSForms and data files.

The parser allocates the whole bounding rectangle of a sheet's cells, which can be enormous even in
a 2 KB file. So it runs in a child process.
"""

import io
import zipfile

from survey.tabular.subprocess_parser import (
    MAX_UNCOMPRESSED_BYTES,
    UNCOMPRESSED_SIZE_MESSAGE,
    parse_in_subprocess,
    run_child_parser,
)

ZIP_SIGNATURE, OLE_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
MAX_CELLS = 5_000_000

SIZE_LIMIT_HINT = "Copy the cells you need into a new workbook."
TOO_LARGE_MESSAGE = (
    f"spans more than {MAX_CELLS:,} cells, counting the empty ones up to the last used row and "
    f"column. {SIZE_LIMIT_HINT}"
)
# Running out of memory is indistinguishable from failing on a damaged file.
UNREADABLE_MESSAGE = f"is damaged, is not a workbook, or {TOO_LARGE_MESSAGE}"


def is_workbook(content: bytes) -> bool:
    return content.startswith((ZIP_SIGNATURE, OLE_SIGNATURE))


def read_worksheets(content: bytes, filename: str) -> dict[str, list[list[object]]]:
    """Return each worksheet's rows from cell A1. An empty cell is "", and a number is a float."""
    sheets: dict[str, list[list[object]]] = parse_in_subprocess(
        [__name__],
        content,
        filename,
        unreadable_message=UNREADABLE_MESSAGE,
        size_limit_hint=SIZE_LIMIT_HINT,
    )
    return sheets


def _parse_worksheets(content: bytes) -> dict[str, list[list[object]]] | str:
    """Return each worksheet's rows, or an error message. Runs in the child process."""
    import python_calamine as calamine

    sheets: dict[str, list[list[object]]] = {}
    cell_count = 0
    try:
        if content.startswith(ZIP_SIGNATURE):
            zip_entries = zipfile.ZipFile(io.BytesIO(content)).infolist()
            if sum(entry.file_size for entry in zip_entries) > MAX_UNCOMPRESSED_BYTES:
                return f"{UNCOMPRESSED_SIZE_MESSAGE} {SIZE_LIMIT_HINT}"
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        for metadata in workbook.sheets_metadata:
            if metadata.typ != calamine.SheetTypeEnum.WorkSheet:
                continue
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            last_row, last_column = sheet.end or (0, 0)
            if (cell_count := cell_count + (last_row + 1) * (last_column + 1)) > MAX_CELLS:
                return TOO_LARGE_MESSAGE
            sheets[metadata.name] = [list(row) for row in sheet.to_python(skip_empty_area=False)]
    except calamine.PasswordError:
        return "is protected by a password. Save a copy without one."
    except (calamine.CalamineError, zipfile.BadZipFile):
        return UNREADABLE_MESSAGE
    return sheets


if __name__ == "__main__":
    run_child_parser(_parse_worksheets, SIZE_LIMIT_HINT)
