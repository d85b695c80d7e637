"""Merging, backing up and restoring ledgers. The released versions wrote the files in formats/."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from survey.central import Curator
from survey.common.resource_paths import EXAMPLES_DIRECTORY
from survey.errors import SurveyError
from survey.storage.budget_ledger import (
    KEY_FILE_NAME,
    LEDGER_FILE_NAME,
    get_ledger_path,
    open_ledger,
)

FORMATS_DIRECTORY = Path(__file__).parent / "formats"
# Each fixture has spent 3 of a budget of 6 on salaries.csv, in one release of each statistic.
OLD_LEDGER_PATH = FORMATS_DIRECTORY / "0.2.0.json"


def copy_ledger(directory, source=OLD_LEDGER_PATH):
    Path(directory).mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, Path(directory, LEDGER_FILE_NAME))


def get_spent_epsilon():
    with open_ledger() as ledger:
        return ledger.accounts["salaries.csv"].spent_epsilon


def release_mean(epsilon=1, **options):
    curator = Curator(EXAMPLES_DIRECTORY / "salaries.csv")
    return curator.mean("salary", bounds=(0, 200_000), epsilon=epsilon, **options).iloc[0]


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("directory", [None, "data", "survey-data"])
def test_old_entries_are_preserved_and_charged_but_never_repeated(version, directory):
    source = FORMATS_DIRECTORY / f"{version}.json"
    copy_ledger(directory or get_ledger_path().parent, source)
    results = [release_mean(), release_mean(fill=100_000)]
    assert [(row["repeat"], row["budget_left"]) for row in results] == [(False, 2), (False, 1)]
    old_entries, entries = (
        json.loads(path.read_text())["accounts"]["salaries.csv"]["entries"]
        for path in (source, get_ledger_path())
    )
    assert all(entry | {"data_digest": None} in entries for entry in old_entries)


def test_merge_persists_when_the_release_is_rejected(monkeypatch):
    source_path = copy_ledger("data")
    with pytest.raises(SurveyError, match="Nothing was released"):
        release_mean(epsilon=4)
    monkeypatch.setenv("SURVEY_DATA_DIR", "other")
    assert get_spent_epsilon() == 3
    assert source_path.read_bytes() == OLD_LEDGER_PATH.read_bytes()


def test_interrupted_merge_is_completed_by_the_next_run(monkeypatch):
    def fail_fsync(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    release_mean()
    copy_ledger("data")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_fsync)
        with pytest.raises(SurveyError, match="Input/output error"):
            release_mean(epsilon=2)
    assert get_spent_epsilon() == 4


def test_merge_command_adds_independent_ledgers_and_deduplicates_copies(run_cli):
    for path in (OLD_LEDGER_PATH, OLD_LEDGER_PATH, copy_ledger("copy").parent):
        output = run_cli("merge-ledger", path, "--format", "csv").stdout
        assert output.splitlines()[1] == "salaries.csv,6.0,3.00,3.00"
    run_cli("merge-ledger", FORMATS_DIRECTORY / "0.1.0.json")
    run_cli("merge-ledger", get_ledger_path())
    assert get_spent_epsilon() == 6


def test_equal_counts_in_independent_ledgers_are_both_charged(run_cli):
    content = json.loads(OLD_LEDGER_PATH.read_text())
    account = content["accounts"]["salaries.csv"]
    account["entries"] = [entry for entry in account["entries"] if '"count"' in entry["query"]]
    for directory in ("data", "survey-data"):
        copy_ledger(directory).write_text(json.dumps(content))
    assert [get_spent_epsilon(), get_spent_epsilon()] == [1, 1]
    run_cli("backup", "backup", "--ledger")
    get_ledger_path().unlink()
    run_cli("restore", "backup", "--ledger")
    assert get_spent_epsilon() == 1


def test_overspent_account_still_repeats_results(run_cli):
    release_mean(epsilon=5)
    run_cli("merge-ledger", OLD_LEDGER_PATH)
    curator = Curator(EXAMPLES_DIRECTORY / "salaries.csv", budget=6)
    row = curator.mean("salary", bounds=(0, 200_000), epsilon=5).iloc[0]
    assert (row["repeat"], row["budget_left"]) == (True, 0)


def test_merge_command_rejects_other_files(run_cli):
    assert "no ledger" in run_cli("merge-ledger", ".", status=1).stderr
    assert (
        "not a valid"
        in run_cli("merge-ledger", EXAMPLES_DIRECTORY / "salaries.csv", status=1).stderr
    )


def test_damaged_source_blocks_releases_until_a_restore(run_cli):
    copy_ledger("data").write_text("{")
    with pytest.raises(SurveyError, match="damaged"):
        release_mean()
    run_cli("restore", FORMATS_DIRECTORY / "0.2.0-backup.sqlite3", "--ledger")
    assert get_spent_epsilon() == 3


def test_old_backup_of_a_merged_ledger_is_charged_once(run_cli):
    copy_ledger("data")
    run_cli("restore", FORMATS_DIRECTORY / "0.2.0-backup.sqlite3")
    assert get_spent_epsilon() == 3


def test_backup_excludes_the_key_and_repeats_only_where_the_key_is(run_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("SURVEY_DATA_DIR", str(get_ledger_path().parent))
    release_mean()
    run_cli("backup", "backup", "--ledger")
    key = get_ledger_path().with_name(KEY_FILE_NAME).read_bytes()
    backup = Path("backup").read_bytes()
    assert b"data_digest" in backup
    assert key not in backup
    assert key.hex().encode() not in backup
    get_ledger_path().unlink()
    run_cli("restore", "backup")
    assert release_mean()["repeat"]
    monkeypatch.setenv("HOME", str(tmp_path / "new-home"))
    monkeypatch.setenv("SURVEY_DATA_DIR", "data")
    run_cli("restore", "backup")
    row = release_mean()
    assert (row["repeat"], row["budget_left"]) == (False, 6)


@pytest.mark.parametrize("home_directory", [f"{os.devnull}/home", "relative"])
def test_without_a_home_directory_only_backup_and_restore_work(
    run_cli, monkeypatch, home_directory
):
    with monkeypatch.context() as patch:
        patch.setenv("HOME", home_directory)
        with pytest.raises(SurveyError, match="Set HOME"):
            release_mean()
        run_cli("restore", FORMATS_DIRECTORY / "0.2.0-backup.sqlite3")
        run_cli("backup", "backup", "--ledger")
    monkeypatch.setenv("SURVEY_DATA_DIR", "other")
    run_cli("restore", "backup")
    assert get_spent_epsilon() == 3


def test_tests_do_not_use_the_real_ledger(tmp_path_factory):
    assert get_ledger_path().is_relative_to(tmp_path_factory.getbasetemp())
