"""Files that version 0.2.0 wrote open without data loss, and keep their fingerprints.

The fixtures hold a campus survey with scores, weights, a rewording, invitations and public results.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import survey
from survey.common.resource_paths import EXAMPLES_DIRECTORY
from survey.privacy.design import Design
from survey.questionnaire.instrument.design_json import build_design_json
from survey.questionnaire.instrument.instrument import Instrument
from survey.services import lifecycle
from survey.services.backup import restore
from survey.services.results import public_snapshot, report_loader
from survey.storage.database import Database
from survey.storage.repositories import tombstones
from tests.harness.factories import ingest_reports, make_report_body

FIXTURES = Path(__file__).parent / "formats/0.2.0"
EXPECTED_DESIGNS = json.loads((FIXTURES / "designs.json").read_text())
CAMPUS_FINGERPRINT = "b4e5a80704a2cc10362e63ebbfa99e27"


def assert_estimates_unchanged(reports):
    expected = pd.read_csv(FIXTURES / "estimates.csv", dtype={"option": str})
    expected = expected.fillna({"option": "", "group": ""})
    # Scores with a threshold no longer have the base `answered`.
    scores = [score.name for score in reports.instrument.survey.scores]
    expected = expected[~(expected["question"].isin(scores) & (expected["base"] == "answered"))]
    assert reports.instrument.fingerprint == CAMPUS_FINGERPRINT
    pd.testing.assert_frame_equal(
        pd.DataFrame(survey.estimates(reports)[expected.columns]),
        expected.reset_index(drop=True),
        check_dtype=False,
        atol=1e-5,
    )


def assert_site_complete(database):
    study = lifecycle.load_study(database, "campus")
    assert_estimates_unchanged(report_loader.load_reports(database, study))
    assert (study.received, study.survey.cap) == (121, 500)
    assert [change.new for change in study.survey.history.rewordings] == ["Choose one."]
    assert public_snapshot.load_public_results(database, study).counts.total.report_count == 121
    with database.begin_read() as connection:
        assert tombstones.find_tombstone(connection, "link", "deleted")
    bodies = [
        make_report_body(study, invitation="i" + digit * 24, audience=audience)
        for digit, audience in (("0", "North"), ("1", "South"), ("1", "North"))
    ]
    codes = [
        rejection and rejection.code for rejection in ingest_reports(database, "campus", bodies)
    ]
    assert codes == ["invitation", "invitation", None]


def test_database_opens_in_place(tmp_path):
    database = Database.from_sqlite_file(Path(shutil.copy(FIXTURES / "survey.sqlite3", tmp_path)))
    assert_site_complete(database)
    database.disconnect()


def test_backup_restores(database):
    restore.restore_backup(database, FIXTURES / "backup.sqlite3")
    assert_site_complete(database)


def test_archive_reproduces_its_estimates():
    assert_estimates_unchanged(survey.read_reports(FIXTURES / "archive.zip"))


@pytest.mark.parametrize("example", EXPECTED_DESIGNS)
def test_example_keeps_its_fingerprint_and_design_json(example):
    expected = EXPECTED_DESIGNS[example]
    # The fixtures keep the released file of each example that has been redesigned since.
    path = FIXTURES / f"{example}.toml"
    compiled = survey.load(path if path.exists() else EXAMPLES_DIRECTORY / path.name)
    # The optimizer's last digits can differ between processors, and would change the hash.
    design = Design.from_json(expected)
    assert compiled.design.offset == pytest.approx(design.offset)
    assert compiled.design.items == design.items
    instrument = Instrument(compiled.survey, design, "").with_fingerprint("")
    assert json.loads(json.dumps(build_design_json(instrument))) == expected
