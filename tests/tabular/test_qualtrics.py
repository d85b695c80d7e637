import csv
import io
import json

import pytest

from survey.analysis.external.prevalence import estimate
from survey.errors import SurveyError
from survey.tabular.reader import parse_table
from tests.harness.workbooks import make_workbook

COLUMN_NAMES = ["StartDate", "ResponseId", "cheat"]
QUESTIONS = ["Start Date", "Response ID", "Did you cheat?\n(Follow the die.)"]
GERMAN_QUESTIONS = ["Startdatum", "Antwort-ID", "Haben Sie geschummelt?"]
IMPORT_IDS = [json.dumps({"ImportId": name}) for name in ("startDate", "_recordId", "QID1")]
ROWS = [
    ["2026-10-01 10:00:00", f"R_{index}", "Yes" if index < 40 else "No"] for index in range(100)
]


def format_csv(*rows, delimiter=","):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows(rows)
    return file.getvalue()


EXPORTS = {
    "csv": format_csv(COLUMN_NAMES, QUESTIONS, IMPORT_IDS, *ROWS).encode(),
    "tsv": format_csv(COLUMN_NAMES, QUESTIONS, IMPORT_IDS, *ROWS, delimiter="\t").encode("utf-16"),
    "xlsx": make_workbook(Sheet0=[COLUMN_NAMES, QUESTIONS, *ROWS]),
    "German xlsx": make_workbook(Sheet0=[COLUMN_NAMES, GERMAN_QUESTIONS, *ROWS]),
    "one column": format_csv(
        *(row[2:] for row in (COLUMN_NAMES, QUESTIONS, IMPORT_IDS, *ROWS))
    ).encode(),
    "joined": format_csv(
        COLUMN_NAMES,
        QUESTIONS,
        IMPORT_IDS,
        *ROWS[:9],
        COLUMN_NAMES,
        QUESTIONS,
        IMPORT_IDS,
        *ROWS[9:],
    ).encode(),
    "column added": format_csv(
        *([*row, "x"] for row in (COLUMN_NAMES, QUESTIONS, IMPORT_IDS, *ROWS))
    ).encode(),
    "headings deleted": format_csv(COLUMN_NAMES, *ROWS).encode(),
}


@pytest.mark.parametrize("export_format", EXPORTS)
def test_export_includes_all_respondents_and_excludes_header_rows(export_format):
    yes_row = estimate(parse_table(EXPORTS[export_format], "export"), "cheat", "warner:0.75").iloc[
        1
    ]
    assert yes_row.n == 100
    assert yes_row.estimate == pytest.approx(0.3)


def test_first_row_without_date_or_id_is_parsed_as_data():
    assert (
        len(parse_table(format_csv(COLUMN_NAMES, ["NA", "NA", "Yes"], *ROWS).encode(), "export"))
        == 101
    )


def test_export_without_data_rows_is_rejected():
    with pytest.raises(SurveyError, match="no rows"):
        parse_table(format_csv(COLUMN_NAMES, QUESTIONS, IMPORT_IDS).encode(), "export")
