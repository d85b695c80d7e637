import io
import subprocess
import sys

import pandas as pd
import pytest

import survey
from survey.analysis.estimation.result_columns import ESTIMATE_COLUMNS
from survey.common.resource_paths import EXAMPLES_DIRECTORY
from survey.services import lifecycle
from survey.services.accounts import authentication
from survey.settings import Settings
from survey.storage.database import Database
from survey.tabular.workbook_reader import read_worksheets
from tests.harness.factories import create_open_study, ingest_reports, make_report_body, make_yes_no
from tests.harness.processes import SURVEY_EXECUTABLE, build_environment

WELLBEING_PATH = EXAMPLES_DIRECTORY / "wellbeing.toml"


def parse_csv_output(result):
    return pd.read_csv(io.BytesIO(result.stdout_bytes))


@pytest.mark.parametrize(
    ("arguments", "excluded_modules"),
    [
        (["--help"], "numpy sqlalchemy"),
        (["list"], "pandas cryptography"),
        (["plan", str(WELLBEING_PATH)], "sqlalchemy scipy.special pyreadstat xlsxwriter"),
    ],
)
def test_command_does_not_import_unneeded_modules(arguments, excluded_modules, tmp_path):
    Database.open(Settings(data_dir=tmp_path))
    script = "import sys, survey.cli as c; c.main(standalone_mode=False); print(*sys.modules)"
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", script, *arguments],
        text=True,
        env=build_environment(data_dir=tmp_path),
    ).split()
    assert "click" in loaded_modules
    assert not {"flask", *excluded_modules.split()} & set(loaded_modules)


def test_command_leaves_no_wal_file(tmp_path):
    subprocess.run(
        [SURVEY_EXECUTABLE, "create", WELLBEING_PATH],
        check=True,
        env=build_environment(data_dir=tmp_path),
    )
    assert not list(tmp_path.glob("*-wal"))


def test_survey_lifecycle_from_create_to_export_and_delete(run_cli, sqlite_database, tmp_path):
    run_cli("create", WELLBEING_PATH)
    assert "is taken" in run_cli("create", WELLBEING_PATH, status=1).stderr
    assert "is a draft" in run_cli("close", "wellbeing", status=1).stderr
    assert "http://127.0.0.1:8000/s/wellbeing" in run_cli("open", "wellbeing").stdout
    study = lifecycle.load_study(sqlite_database, "wellbeing")
    ingest_reports(sqlite_database, "wellbeing", [make_report_body(study) for _ in range(3)])
    (tmp_path / "fixed.toml").write_text(
        WELLBEING_PATH.read_text().replace("Not seriously", "Jamás")
    )
    error_output = run_cli("update", tmp_path / "fixed.toml", status=1).stderr
    assert all(label in error_output for label in ("Not seriously", "Jamás"))
    assert "Jamás" not in run_cli("export", "wellbeing").stdout
    run_cli("update", tmp_path / "fixed.toml", "--yes")
    assert "with 3 report" in run_cli("close", "wellbeing").stdout
    estimates = parse_csv_output(run_cli("export", "wellbeing"))
    assert tuple(estimates.columns) == (*ESTIMATE_COLUMNS, "notes")
    assert set(estimates["n"]) == {3}
    assert "Jamás" in set(estimates["option"])
    assert list(parse_csv_output(run_cli("list", "--format", "csv"))["state"]) == ["closed"]
    run_cli("delete", "wellbeing", "--yes")
    assert "no survey “wellbeing”" in run_cli("export", "wellbeing", status=1).stderr


def test_validation_error_names_the_question(run_cli, tmp_path):
    (tmp_path / "bad.toml").write_text(WELLBEING_PATH.read_text().replace("max = 20", "max = -1"))
    assert "Question 5 “days_off”, max" in run_cli("create", tmp_path / "bad.toml", status=1).stderr


def test_analysis_commands_print_expected_results(run_cli, sqlite_database, tmp_path):
    study = create_open_study(
        sqlite_database, make_yes_no(), make_yes_no("drinks"), audiences=["North", "South"]
    )
    report_items = [[[int(index % 5 < 2)], [int(index % 7 < 3)]] for index in range(280)]
    ingest_reports(
        sqlite_database,
        "habits",
        [
            make_report_body(study, items, audience=audience)
            for items in report_items
            for audience in ("North", "South")
        ],
    )
    csv_options = ("--format", "csv")
    weighted_estimates = parse_csv_output(
        run_cli("export", "habits", "--population", "North=1", "--population", "South=2")
    )
    assert weighted_estimates.query("group == '(weighted)'")["estimate"].iloc[1] == pytest.approx(
        0.3
    )
    assert set(parse_csv_output(run_cli("compare", "habits", *csv_options))["difference"]) == {0}
    assert parse_csv_output(run_cli("crosstab", "habits", "smokes", "drinks", *csv_options))[
        "p_value"
    ][0] == pytest.approx(1)
    assert list(
        parse_csv_output(run_cli("fit", "habits", "smokes ~ audience", *csv_options))["coefficient"]
    ) == pytest.approx([-0.8473, 0], abs=1e-4)
    assert run_cli("diagnose", "habits").stdout == "None.\n"
    workbook = run_cli("export", "habits", "--format", "xlsx").stdout_bytes
    assert list(read_worksheets(workbook, "x.xlsx")) == [
        "Estimates",
        "Differences",
        "Diagnostics",
        "Codebook",
    ]
    run_cli("archive", "habits", tmp_path / "reports.zip")
    assert len(survey.read_reports(tmp_path / "reports.zip")) == 560


def test_plan_prints_one_row_per_question_or_trust_model(run_cli):
    plan = parse_csv_output(
        run_cli("plan", WELLBEING_PATH, "--margin", 0.03, "--prevalence", 0.1, "--format", "csv")
    )
    assert len(plan) == 5
    assert plan["respondents"][0] == 3586
    assert list(
        parse_csv_output(run_cli("plan", WELLBEING_PATH, "--models", "--format", "csv"))["model"]
    ) == [
        "local",
        "relay",
        "central",
        "trustee",
    ]


def test_invitation_links_use_public_url(run_cli, sqlite_database, monkeypatch):
    monkeypatch.setenv("SURVEY_PUBLIC_URL", "https://example.org/ask/")
    create_open_study(sqlite_database, audiences=["North"])
    links = parse_csv_output(run_cli("invite", "habits", 2, "--audience", "North", "--yes"))["link"]
    assert all(
        link.startswith("https://example.org/ask/s/habits?audience=North#invitation=")
        for link in links
    )


def test_accounts_are_added_reset_and_removed(run_cli, sqlite_database):
    session_token = authentication.redeem_link_token(
        sqlite_database,
        run_cli("user", "add", "Host").stdout.split("/")[-1].strip(),
        "",
        "a long password",
    )
    assert "already an account" in run_cli("user", "add", "host", status=1).stderr
    assert "/welcome/" in run_cli("user", "reset", "host").stdout
    assert authentication.find_account_by_token(sqlite_database, "session", session_token) is None
    assert run_cli("user", "list").stdout == "host (no password yet)\n"
    run_cli("user", "remove", "host")
    assert authentication.list_accounts(sqlite_database) == []


def test_invalid_setting_error_names_the_variable(run_cli, monkeypatch):
    monkeypatch.setenv("SURVEY_RATE_LIMIT", "lots")
    assert "SURVEY_RATE_LIMIT is “lots”" in run_cli("list", status=1).stderr
