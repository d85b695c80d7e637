"""`survey count`, and what the other commands say about a trustee."""

import os

import pytest
import tomli_w

from survey.services import lifecycle
from survey.services.counting import requests
from survey.services.counting.file_formats import MAX_RESPONSE_BYTES
from survey.services.ingestion import compaction
from tests.harness.factories import make_yes_no
from tests.harness.trustee import (
    TRUSTEE,
    TRUSTEE_PUBLIC_KEY,
    answer_request,
    create_study_with_envelopes,
)


@pytest.fixture
def study(sqlite_database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return create_study_with_envelopes(sqlite_database, may_count=9, june_count=3)


def test_count_from_request_to_response(run_cli, sqlite_database, study, tmp_path):
    assert "12 report(s) wait for the trustee" in run_cli("close", "habits").stderr
    assert "survey count habits" in run_cli("list").stderr
    assert "12 report(s), split by faculty, has 6 strata" in run_cli("count", "habits").stdout
    run_cli("count", "habits", "--request", "a.request", "--audience", "May")
    run_cli("count", "habits", "--request", "b.request", "--number", 1)
    content = (tmp_path / "a.request").read_bytes()
    assert (tmp_path / "b.request").read_bytes() == content
    assert "pending" in run_cli("count", "habits").stdout
    (tmp_path / "a.response").write_bytes(answer_request(content))
    assert "9 report(s)" in run_cli("count", "habits", "--response", "a.response").stdout
    assert not compaction.is_rewrite_due(sqlite_database)
    assert "already counted" in run_cli("count", "habits", "--response", "a.response").stdout
    assert requests.count_waiting_reports(sqlite_database, study) == {"June": 3}


def test_warnings_need_confirmation(run_cli, sqlite_database, study, tmp_path):
    arguments = ("count", "habits", "--no-split", "--request", "a.request")
    warnings = run_cli(*arguments, input="n\n", status=1).stderr
    assert "still open" in warnings
    assert "leaves it out" in warnings
    assert not (tmp_path / "a.request").exists()
    run_cli(*arguments, "--yes")
    run_cli("count", "habits", "--cancel", 1)
    arguments = ("count", "habits", "--by", "Faculty", "--request", "b.request")
    assert "which was cancelled" in run_cli(*arguments, input="y\nn\n", status=1).stderr
    run_cli(*arguments, input="y\ny\n")
    stored = requests.list_requests(sqlite_database, study)
    assert [(r.state, len(r.strata)) for r in stored] == [("cancelled", 2), ("pending", 6)]
    resend = run_cli("count", "habits", "--request", "c.request", "--number", 1)
    assert "must refuse" in resend.stderr


def test_bad_arguments_change_nothing(run_cli, sqlite_database, study, tmp_path):
    (tmp_path / "existing").write_text("kept")
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", MAX_RESPONSE_BYTES + 1)
    for arguments, status, message in (
        ("--request existing --yes", 1, "exists already"),
        ("--request missing/a.request --yes", 1, "Can't use missing"),
        ("--request new --by smokes", 1, "can't be split by “smokes”"),
        ("--request new --audience July", 1, "July"),
        ("--request new --number 3", 1, "no request 3"),
        ("--response large", 1, "a response has at most"),
        ("--response existing", 1, "not a trustee's response"),
        ("--cancel 0", 1, "no request 0"),
        ("--request new --cancel 1", 2, "only one of"),
        ("--by faculty --no-split", 2, "not both"),
        ("--number 1", 2, "needs --request"),
        ("--cancel 1 --audience May", 2, "only to a new request"),
    ):
        assert message in run_cli("count", "habits", *arguments.split(), status=status).stderr
    assert (tmp_path / "existing").read_text() == "kept"
    assert not (tmp_path / "new").exists()
    assert requests.list_requests(sqlite_database, study) == []


def test_update_keeps_the_key_and_asks_before_changing_it(run_cli, sqlite_database, tmp_path):
    def write_file(trustee):
        data = {"slug": "habits", "title": "Habits", "questions": [make_yes_no()]}
        (path := tmp_path / "habits.toml").write_text(tomli_w.dumps(data | {"trustee": trustee}))
        return path

    keyless_trustee = {"name": TRUSTEE["name"]}
    assert "/s/_/trustee" in run_cli("create", write_file(keyless_trustee)).stderr
    assert "trustee.public_key" in run_cli("open", "habits", status=1).stderr
    assert "is a draft" in run_cli("count", "habits", status=1).stderr
    run_cli("update", write_file(TRUSTEE))
    assert "trustee.public_key" in run_cli("update", write_file(keyless_trustee)).stderr
    for trustee, warning in (
        ({"name": "Ann"}, "keeps the key of"),
        (keyless_trustee | {"public_key": ""}, "public_key is removed"),
        (keyless_trustee | {"local_epsilon": 8}, "local_epsilon becomes 8"),
        ("", "trustee is removed"),
    ):
        assert warning in run_cli("update", write_file(trustee), input="n\n", status=1).stderr
    trustee = lifecycle.load_study(sqlite_database, "habits").survey.trustee
    assert trustee.public_key == TRUSTEE_PUBLIC_KEY
    assert trustee.key_id in run_cli("open", "habits").stderr
    run_cli("update", write_file(keyless_trustee))
