"""`survey verify` on a form with a trustee, and on a trustee's file."""

import json
from dataclasses import replace

import pytest

from survey.common.hpke import SurveyKeyPair
from survey.privacy.dummies import Dummies
from survey.questionnaire.collection_modes.trustee import compute_key_id
from survey.settings import Settings
from survey.web.respondent import form_renderer, pages
from survey.web.trustee.trustee_file import render_trustee_file
from tests.harness.factories import create_open_study, make_choice, make_number, make_yes_no
from tests.harness.flask_client import make_site_app
from tests.harness.processes import serve_on_loopback
from tests.harness.trustee import TRUSTEE, TRUSTEE_PUBLIC_KEY, TRUSTEE_SECRET

P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
NEGATED_TRUSTEE_KEY = SurveyKeyPair(
    (P256_ORDER - int.from_bytes(TRUSTEE_SECRET)).to_bytes(32)
).public_key.hex()
QUESTIONS = (
    make_yes_no(),
    make_choice("brand", show_if={"smokes": ["Yes"]}),
    make_number(),
    make_choice(background=True),
)


@pytest.fixture
def verify_form(sqlite_database, run_cli, monkeypatch):
    """Return a function that verifies a form whose host alters the inputs of `render_form`.

    The page is then consistent with itself, so comparing its bytes would not reveal the change.
    """

    def serve_and_verify(item_changes=None, source_changes=None, status=1, **overrides):
        def render_altered_form(source, design, *arguments):
            first, *others = design.counted_items
            design = replace(design, counted_items=(replace(first, **item_changes or {}), *others))
            source = replace(source, **source_changes or {})
            return form_renderer.render_form(source, design, *arguments)

        monkeypatch.setattr(pages, "render_form", render_altered_form)
        create_open_study(sqlite_database, *QUESTIONS, trustee=TRUSTEE, **overrides)
        with serve_on_loopback(make_site_app(Settings(), sqlite_database)) as origin:
            return run_cli("verify", f"{origin}/s/habits", "--format", "csv", status=status)

    return serve_and_verify


def test_honest_form_passes_with_both_odds_and_the_key_id(verify_form):
    result = verify_form(status=0)
    assert "days,1.098612289,at most 75 in 100 sure,5.278114659,almost certain" in result.stdout
    assert "PASSED" in result.stderr
    assert compute_key_id(TRUSTEE_PUBLIC_KEY) in result.stderr


def test_honest_form_passes_with_waves_and_a_binding_budget(verify_form):
    result = verify_form(status=0, budget=1.5, audiences=["A", "B"], waves=True)
    assert "epsilon_if_colluding_all_waves" in result.stdout
    assert "2 in a million for all waves" in result.stderr


@pytest.mark.parametrize(
    ("item_changes", "expected_error"),
    [
        ({"dummies": Dummies(2.0, 30)}, "does not meet its ε"),
        ({"dummies": Dummies(1e-300, 30)}, "does not meet its ε"),
        ({"dummies": Dummies(0.5, 5)}, "its dummies give δ"),
        # The envelope binds `center` as 32 bits, so the trustee would use 1.
        ({"dummies": Dummies(0.5, 2**32 + 1)}, "the center of 'smokes'"),
        ({"paths": ((0, 3), (1, 1), (1, 0), (1, 2))}, "items and paths"),
        ({"paths": ((0, 3), (1, "x"), (1, 1), (1, 2))}, "malformed"),
        ({"local_epsilon": 8.0}, "local ε"),
    ],
)
def test_altered_item_fails(verify_form, item_changes, expected_error):
    assert expected_error in verify_form(item_changes).stderr


def test_decay_within_its_epsilon_but_over_the_budget_fails(verify_form):
    assert "at the budget of 1.5" in verify_form({"dummies": Dummies(0.54, 99)}, budget=1.5).stderr


@pytest.mark.parametrize(
    ("site_key", "expected_error"),
    [
        (TRUSTEE_PUBLIC_KEY, "also the site's key"),
        (NEGATED_TRUSTEE_KEY, "also the site's key"),
        ("04" + "00" * 64, "site's public key is not a point"),
        ("", "encryption key does not match"),
    ],
)
def test_unacceptable_site_key_fails(verify_form, site_key, expected_error):
    assert expected_error in verify_form(source_changes={"public_key": site_key}).stderr


@pytest.mark.parametrize(
    ("trustee_key", "expected_error"), [("", "not a point"), ("04" + "00" * 64, "malformed")]
)
def test_unacceptable_trustee_key_fails(verify_form, monkeypatch, trustee_key, expected_error):
    render_template = form_renderer.render_template

    def render_with_other_key(*arguments, **context):
        return render_template(*arguments, **context).replace(TRUSTEE_PUBLIC_KEY, trustee_key)

    monkeypatch.setattr(form_renderer, "render_template", render_with_other_key)
    assert expected_error in verify_form().stderr


def test_blank_trustee_file_passes_and_an_altered_one_fails(run_cli, tmp_path):
    path = tmp_path / "trustee.html"
    path.write_bytes(render_trustee_file())
    assert "holds no key yet" in run_cli("verify", path).stdout
    path.write_bytes(render_trustee_file() + b"<script>send()</script>")
    assert "PASSED" not in run_cli("verify", path, status=1).output
    assert "Can't read" in run_cli("verify", tmp_path, status=1).stderr


def test_enrolled_trustee_file_prints_its_key_id(run_cli, tmp_path):
    fields = {"salt": "0" * 32, "iv": "0" * 24, "encryptedKey": "0" * 96}
    key_block = json.dumps({"publicKey": TRUSTEE_PUBLIC_KEY, **fields}, separators=(",", ":"))
    path = tmp_path / "trustee.html"
    path.write_bytes(render_trustee_file().replace(b">null<", f">{key_block}<".encode(), 1))
    assert compute_key_id(TRUSTEE_PUBLIC_KEY) in run_cli("verify", path).stdout
