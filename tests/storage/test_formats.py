"""Databases in each released format must open without data loss. The fixtures never change."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import survey
from survey.questionnaire.models.parsing import parse_survey
from survey.relay import relay_store
from survey.services import invitations, lifecycle
from survey.services.accounts import authentication, memberships
from survey.services.backup import restore
from survey.services.ingestion import relay_batches
from survey.services.results import report_loader
from survey.settings import Settings
from survey.storage.database import Database
from survey.storage.migrations import MIGRATIONS_DIRECTORY
from survey.storage.repositories.studies import compute_revision
from survey.storage.schema import definitions
from tests.harness.factories import ingest_reports, make_choice, make_instrument, make_report_body
from tests.harness.flask_client import PASSWORD

FORMAT_DATABASE_PATHS = sorted((Path(__file__).parent / "formats").glob("*.sqlite3"))
parametrize_formats = pytest.mark.parametrize(
    "database_path", FORMAT_DATABASE_PATHS, ids=lambda path: path.stem
)


def assert_estimates_match_format_0001(counts):
    expected = pd.read_csv(FORMAT_DATABASE_PATHS[0].with_suffix(".csv"), dtype={"option": str})
    assert [tally.report_count for tally in counts.groups.values()] == [10, 10, 10]
    # That release gave “Does not apply” too small an ε.
    expected.loc[expected.option == "Does not apply", "epsilon"] *= 2
    actual = survey.estimates(counts)[expected.columns]
    # It also computed a follow-up's ratios from its own item alone, without its parent's.
    block_question_names = [
        counts.instrument.variables[index].source_name
        for block in counts.instrument.blocks
        for index in block
    ]
    is_comparable = ~(expected.question.isin(block_question_names) & (expected.base == "answered"))
    pd.testing.assert_frame_equal(
        actual[is_comparable], expected[is_comparable].fillna({"option": ""}), check_dtype=False
    )


def assert_site_complete(database):
    studies = {study.slug: study for study in lifecycle.list_studies(database)}
    assert {slug: (study.state, study.received) for slug, study in studies.items()} == {
        "integrity": ("open", 30),
        "closed": ("closed", 4),
        "relayed": ("open", 0),
        "draft": ("draft", 0),
    }
    study = studies["integrity"]
    for counts in (
        report_loader.load_counts(database, study),
        report_loader.load_reports(database, study).counts(),
    ):
        assert_estimates_match_format_0001(counts)
    assert study.survey.translate("es").title == "Integridad académica"
    assert study.instrument.fingerprint == "166751747ec3b1bc37d81066646651c0"
    assert studies["relayed"].instrument.fingerprint == "879efaa320d24a3ad09a17737213bef9"
    assert (
        relay_batches.find_relay_config(studies["relayed"])["channel"]
        == "8adc38d8f2983333667e05c1975cbb69"
    )

    viewer = authentication.find_account_by_token(
        database, "session", authentication.sign_in(database, "viewer", PASSWORD)
    )
    assert [
        (member_study.slug, role.name)
        for member_study, role in memberships.list_account_memberships(database, viewer)
    ] == [("integrity", "viewer")]
    duplicate_bodies = [make_report_body(study, key=f"{number:032x}") for number in (0, 29)]
    used_invitation_body, unused_invitation_body = (
        make_report_body(study, invitation=f"i{number:024x}", audience="Law") for number in (0, 30)
    )
    outcomes = ingest_reports(
        database, "integrity", [*duplicate_bodies, used_invitation_body, unused_invitation_body]
    )
    assert [rejection and rejection.code for rejection in outcomes] == [
        None,
        None,
        "invitation",
        None,
    ]
    assert (
        invitations.count_used_invitations(database, study)
        == lifecycle.close_study(database, "integrity").received
        == 31
    )


def test_latest_migration_has_database_fixture():
    assert FORMAT_DATABASE_PATHS[-1].stem == max(
        path.name[:4] for path in MIGRATIONS_DIRECTORY.glob("[0-9]*.py")
    )


@parametrize_formats
def test_each_released_format_opens_in_place(database_path, tmp_path):
    database = Database.from_sqlite_file(Path(shutil.copy(database_path, tmp_path)))
    assert_site_complete(database)
    database.disconnect()


@parametrize_formats
def test_each_released_format_restores_as_a_backup(database_path, database):
    restore.restore_backup(database, database_path)
    assert_site_complete(database)


@pytest.mark.parametrize(("version", "expected_crowded"), [("0001", 0), ("0002", 2)])
def test_relay_store_opens_with_its_key_and_entries(tmp_path, version, expected_crowded):
    path = Path(__file__).parent / f"formats/relay/{version}.sqlite3"
    shutil.copy(path, tmp_path / "relay.sqlite3")
    database = relay_store.open_database(Settings(data_dir=tmp_path))
    assert relay_store.load_or_create_signing_key(database).private_bytes_raw() == bytes(range(32))
    with database.begin_read() as connection:
        (channel,) = relay_store.list_channels_for_url(connection, "https://example.org/s/relayed")
        assert channel[2:] == (3, 82, "open", expected_crowded)
        assert relay_store.count_pooled_entries(connection, channel.name) == 4
        assert len(relay_store.list_undelivered_batch_digests(connection, channel.name)) == 1
    database.disconnect()


def test_format_0001_archive_keeps_fingerprint_and_estimates():
    reports = survey.read_reports(FORMAT_DATABASE_PATHS[0].with_suffix(".zip"))
    assert reports.instrument.fingerprint == "166751747ec3b1bc37d81066646651c0"
    assert_estimates_match_format_0001(reports.counts())


def test_format_0001_scale_keeps_fingerprint_and_scoring(tmp_path):
    options = ["Low", "High", "Don't know"]
    follow_up = make_choice("mood", options, type="scale", show_if={"faculty": ["Science", "Law"]})
    instrument = make_instrument(make_choice(type="checkboxes"), follow_up)
    survey_data = instrument.survey.model_dump(mode="json", exclude={"scores", "population_size"})
    for question in survey_data["questions"]:
        for newer_key in ("background", "send", "values", "unscored"):
            question.pop(newer_key, None)
    database_path = shutil.copyfile(FORMAT_DATABASE_PATHS[0], tmp_path / "survey.sqlite3")
    with closing(sqlite3.connect(database_path)) as sqlite_connection, sqlite_connection:
        sqlite_connection.execute(
            "UPDATE definitions SET survey = ?, design = ? "
            "WHERE survey_id = (SELECT id FROM surveys WHERE slug = 'relayed')",
            [
                json.dumps(survey_data | {"slug": "relayed"}),
                json.dumps(instrument.design.to_json()),
            ],
        )
        definition = {
            "survey": survey_data | {"slug": "relayed"},
            "design": instrument.design.to_json(),
        }
        sqlite_connection.execute(
            "UPDATE surveys SET revision = ? WHERE slug = 'relayed'", [compute_revision(definition)]
        )
    database = Database.from_sqlite_file(database_path)
    study = lifecycle.load_study(database, "relayed")
    with database.begin_read() as connection:
        row = connection.execute(definitions.select().filter_by(survey_id=study.id)).one()
    assert row.survey["questions"][1]["unscored"] == []
    assert study.revision == compute_revision({"survey": row.survey, "design": row.design})
    assert study.instrument.fingerprint == "087108d884ec4b1aca4fb4ecd424d81d"
    assert study.instrument.by_source["mood"][0].values == (1, 2, 3)
    (note,) = survey.estimates(report_loader.load_counts(database, study)).attrs["notes"]
    assert "counts “Don't know” as a point" in note

    # The original survey file has no scoring keys, so revising from it changes nothing.
    study = lifecycle.revise_study(database, study, parse_survey(survey_data | {"slug": "relayed"}))
    assert study.instrument.by_source["mood"][0].values == (1, 2, 3)
    survey_data["questions"][1]["unscored"] = ["Don't know"]
    rescored = parse_survey(survey_data | {"slug": "relayed"})
    study = lifecycle.revise_study(database, study, rescored, confirm=lambda _: True)
    assert study.instrument.by_source["mood"][0].values == (1, 2, None)
    assert study.instrument.fingerprint == "087108d884ec4b1aca4fb4ecd424d81d"
    database.disconnect()
