import errno
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from survey.central import Curator
from survey.errors import SurveyError
from survey.storage.budget_ledger import KEY_FILE_NAME, LEDGER_FILE_NAME, get_ledger_path


@pytest.fixture
def ledger_directory():
    return get_ledger_path().parent


def release_sum(upper_bound=100):
    table = pd.DataFrame({"pay": [73.25]})
    return Curator(table, "staff", budget=3).sum("pay", bounds=(0, upper_bound), epsilon=1).iloc[0]


def test_concurrent_releases_cannot_exceed_the_budget():
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(release_sum, upper_bound) for upper_bound in range(100, 116)]
    errors = [future.exception() for future in futures if future.exception()]
    assert len(errors) == 13
    assert all("Only repeats" in str(error) for error in errors)


def test_concurrent_identical_queries_sample_noise_once():
    with ThreadPoolExecutor(8) as pool:
        results = pd.DataFrame(pool.map(release_sum, [100] * 8))
    assert results["value"].nunique() == 1
    assert results["repeat"].sum() == 7


def test_file_and_then_directory_are_synced_before_release_returns(monkeypatch, ledger_directory):
    fsync_calls = []

    def record_fsync(descriptor):
        fsync_calls.append(
            (
                stat.S_ISDIR(os.fstat(descriptor).st_mode),
                (ledger_directory / LEDGER_FILE_NAME).exists(),
            )
        )

    monkeypatch.setattr(os, "fsync", record_fsync)
    release_sum()
    # The digest key first, then the ledger.
    assert fsync_calls == [(False, False), (True, False), (False, False), (True, True)]


def test_full_disk_rejects_the_release_and_preserves_the_ledger(monkeypatch, ledger_directory):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    release_sum()
    original_content = (ledger_directory / LEDGER_FILE_NAME).read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(SurveyError, match=r"No space left.*Nothing was released"):
        release_sum(200)
    assert (ledger_directory / LEDGER_FILE_NAME).read_bytes() == original_content


def test_ledger_stores_format_version_and_only_released_values(ledger_directory):
    result = release_sum()
    ledger = json.loads((ledger_directory / LEDGER_FILE_NAME).read_text())
    assert ledger["format_version"] == 2
    assert ledger["accounts"]["staff"]["entries"][0]["answer"] == {
        "values": {"": result["value"]},
        "error_bound": result["error_bound"],
        "scale": result["scale"],
    }


def test_digests_of_one_table_are_unlinkable(ledger_directory):
    release_sum(100)
    release_sum(200)
    entries = json.loads((ledger_directory / LEDGER_FILE_NAME).read_text())["accounts"]["staff"][
        "entries"
    ]
    assert len({entry["data_digest"]["mac"] for entry in entries}) == 2
    assert stat.S_IMODE((ledger_directory / KEY_FILE_NAME).stat().st_mode) == 0o600


@pytest.mark.parametrize("key", [b"", bytes(32)], ids=["truncated", "different"])
def test_table_is_not_recognized_without_the_original_key(ledger_directory, key):
    release_sum()
    (ledger_directory / KEY_FILE_NAME).write_bytes(key)
    result = release_sum()
    assert (result["repeat"], result["budget_left"]) == (False, 1)
    assert release_sum()["repeat"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"\xff", "damaged"),
        (b"[" * 5000, "damaged"),
        (b'{"format_version": 1}', "damaged"),
        (b'{"format_version": 3, "books": []}', "Upgrade"),
    ],
    ids=["empty", "not text", "nested", "incomplete", "newer"],
)
def test_unreadable_ledger_is_rejected_and_not_overwritten(ledger_directory, content, message):
    ledger_directory.mkdir(parents=True)
    (ledger_directory / LEDGER_FILE_NAME).write_bytes(content)
    with pytest.raises(SurveyError, match=message):
        release_sum()
    assert (ledger_directory / LEDGER_FILE_NAME).read_bytes() == content
