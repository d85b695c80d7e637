"""Downloads of result tables, workbooks, charts and report archives."""

import io

import numpy as np
import pandas as pd

import survey
from survey.services import lifecycle
from survey.services.accounts import authentication
from survey.tabular.workbook_reader import read_worksheets
from tests.harness.factories import create_batches, make_survey
from tests.harness.flask_client import extract_page_text
from tests.web.researcher.factories import SURVEY_PATH, create_simulated_reports


def parse_csv_response(response):
    return pd.read_csv(io.BytesIO(response.data), keep_default_na=False)


def test_csv_download_http_api_and_python_api_return_equal_tables(owner, database, tmp_path):
    create_simulated_reports(database, 4000)
    (tmp_path / "reports.zip").write_bytes(owner.get(f"{SURVEY_PATH}/reports.zip").data)
    reports = survey.read_reports(tmp_path / "reports.zip")
    assert all(rows.tobytes() == bytes(sorted(rows.tobytes())) for rows in reports.packed.values())
    token = authentication.create_api_token(
        database, authentication.list_accounts(database)[0], "test"
    )
    weights = {"North": 1, "South": 3}
    for name, query, expected in (
        (
            "estimates",
            "by_audience=1&population.North=1&population.South=3",
            survey.estimates(reports.counts(), by_audience=True, population=weights),
        ),
        ("differences", "confidence=0.9", survey.differences(reports.counts(), confidence=0.9)),
        ("crosstab", "rows=smokes&columns=faculty", survey.crosstab(reports, "smokes", "faculty")),
        (
            "regression",
            "formula=smokes~audience",
            survey.regress_reports(reports, "smokes~audience"),
        ),
    ):
        api_response = owner.get(
            f"/api/surveys/habits/{name}?{query}", headers={"Authorization": f"Bearer {token}"}
        )
        for actual in (
            parse_csv_response(owner.get(f"{SURVEY_PATH}/{name}.csv?{query}")),
            pd.DataFrame(api_response.json),
        ):
            expected_with_notes = expected.with_notes_column()
            actual = actual.replace({"": np.nan, None: np.nan}).infer_objects()
            expected_with_notes = expected_with_notes.replace({"": np.nan}).infer_objects()
            for table in (actual, expected_with_notes):
                numeric_columns = table.columns.intersection(
                    expected.select_dtypes("number").columns
                )
                table[numeric_columns] = table[numeric_columns].astype(float)
            pd.testing.assert_frame_equal(actual, expected_with_notes, check_dtype=False, rtol=1e-8)


def test_pages_and_downloads_label_simulated_reports(owner, database):
    lifecycle.create_study(database, make_survey(), simulated=True)
    create_batches(
        database, survey.simulate(lifecycle.open_study(database, "habits").instrument, 200)
    )
    for path in (
        "",
        "report",
        "estimates.csv",
        "charts/smokes.svg",
        "crosstab.csv?rows=smokes&columns=faculty",
    ):
        assert "These reports are simulated" in extract_page_text(
            owner.get(f"{SURVEY_PATH}/{path}")
        ), path
    sheets = read_worksheets(owner.get(f"{SURVEY_PATH}/results.xlsx").data, "x.xlsx")
    assert "simulated" in sheets["Read first"][1][0]
