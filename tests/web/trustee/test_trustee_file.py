import json
import re
import subprocess
import sys

import pytest

from survey.common.resource_paths import STATIC_DIRECTORY, TEMPLATES_DIRECTORY
from survey.errors import SurveyError
from survey.web.respondent.i18n import SUPPORTED_LANGUAGES
from survey.web.trustee.trustee_file import (
    build_trustee_file_policy,
    check_trustee_file,
    load_catalogues,
    render_trustee_file,
)
from tests.harness.trustee import TRUSTEE_PUBLIC_KEY

KEY_BLOCK = json.dumps(
    {"publicKey": TRUSTEE_PUBLIC_KEY, "salt": "a" * 32, "iv": "b" * 24, "encryptedKey": "c" * 96},
    separators=(",", ":"),
)


def insert_key_block(key_block):
    return render_trustee_file().replace(b'"key-slot">null<', f'"key-slot">{key_block}<'.encode())


def test_check_returns_the_public_key_or_nothing_for_a_blank_file():
    assert check_trustee_file(render_trustee_file()) == ""
    assert check_trustee_file(insert_key_block(KEY_BLOCK)) == TRUSTEE_PUBLIC_KEY


@pytest.mark.parametrize(
    "key_block",
    [
        "",
        f"{KEY_BLOCK}\n",
        f"{KEY_BLOCK}</script><script>",
        KEY_BLOCK.replace("{", '{"salt":"</script><p>",'),
        KEY_BLOCK.replace("}", ',"note":"a"}'),
        KEY_BLOCK.replace("c" * 96, "c" * 98),
        KEY_BLOCK.replace(TRUSTEE_PUBLIC_KEY, "04" + "1" * 128),
    ],
    ids=["empty", "newline", "markup", "repeated", "extra", "length", "point"],
)
def test_check_rejects_a_malformed_key_block(key_block):
    with pytest.raises(SurveyError, match="key block"):
        check_trustee_file(insert_key_block(key_block))


@pytest.mark.parametrize(
    ("original", "replacement"),
    [(b"600_000", b"000_001"), (b"default-src 'none'", b""), (b"</html>\n", b"</html>\n<p>")],
)
def test_check_rejects_a_change_outside_the_key_block(original, replacement):
    for content in (render_trustee_file(), insert_key_block(KEY_BLOCK)):
        with pytest.raises(SurveyError, match="not this release's"):
            check_trustee_file(content.replace(original, replacement))


def test_file_is_the_same_in_another_process():
    script = (
        "import sys; from survey.web.trustee.trustee_file import render_trustee_file;"
        "sys.stdout.buffer.write(render_trustee_file())"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == render_trustee_file()


@pytest.mark.parametrize("language", SUPPORTED_LANGUAGES[1:])
def test_catalogue_translates_every_message_with_its_placeholders(language):
    catalogues = load_catalogues()
    assert catalogues[language].keys() == catalogues["en"].keys()
    for key, english in catalogues["en"].items():
        translation = catalogues[language][key]
        assert translation
        assert translation != english or " " not in english, key
        assert sorted(re.findall("{.*?}", translation)) == sorted(re.findall("{.*?}", english))


def test_catalogue_has_exactly_the_messages_that_the_page_uses():
    scripts = "".join(path.read_text() for path in (STATIC_DIRECTORY / "trustee").glob("*.js"))
    template = (TEMPLATES_DIRECTORY / "trustee/file.html").read_text()
    keys = set(load_catalogues()["en"])
    error_codes = re.findall(r'(?:CountError|showError|super)\("(\w+)"', scripts)
    assert {f"error_{code}" for code in error_codes} == {
        key for key in keys if key.startswith("error_")
    }
    used_keys = {
        *re.findall(r'data-message="(\w+)"', template),
        *re.findall(r"catalogues\[code\]\.(\w+)", template),
        *re.findall(r'"((?:bound|copy|done|enroll|export|history|saved|weak)_\w+|value)"', scripts),
    }
    assert used_keys == {key for key in keys if not key.startswith("error_")}


def test_site_serves_the_blank_file_without_sign_in(client):
    response = client.get("/s/_/trustee")
    assert response.data == render_trustee_file()
    assert response.headers["Content-Security-Policy"] == build_trustee_file_policy()
    assert "Set-Cookie" not in response.headers


def test_command_writes_a_blank_file_and_never_overwrites(run_cli, tmp_path):
    path = tmp_path / "trustee.html"
    run_cli("trustee", path)
    assert path.read_bytes() == render_trustee_file()
    path.write_bytes(insert_key_block(KEY_BLOCK))
    assert "already exists" in run_cli("trustee", path, status=1).output
    assert check_trustee_file(path.read_bytes()) == TRUSTEE_PUBLIC_KEY
    assert "must end in .html" in run_cli("trustee", tmp_path / "trustee", status=1).output
