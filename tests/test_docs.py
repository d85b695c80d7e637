"""The docs' examples run, their links resolve, and every command and setting is documented."""

import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

import survey
from survey.cli import main
from survey.questionnaire.files import parse_survey_file
from survey.questionnaire.models.questions import QUESTION_TYPES
from survey.questionnaire.models.survey import Survey
from survey.services.results import result_tables
from survey.settings import Settings, format_env_var_name

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
ALL_DOCS_TEXT = "\n".join(page.read_text() for page in PAGES)
REFERENCE_TEXT = (ROOT / "docs/reference.md").read_text()


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def parametrize_pages_with_language(language):
    """Parametrize `page` over the pages that have a code block in `language`."""
    matching_pages = [page for page in PAGES if extract_code_blocks(page, language)]
    assert matching_pages
    return pytest.mark.parametrize("page", matching_pages, ids=lambda page: page.name)


def iter_commands(group=main, path="survey"):
    """Yield the full name and the Click command of every subcommand of `group`."""
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from iter_commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


@pytest.fixture
def examples_in_working_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@parametrize_pages_with_language("python")
def test_python_examples_run(page, examples_in_working_directory, capsys):
    exec(
        compile("\n".join(extract_code_blocks(page, "python")), page.name, "exec"),
        {"__name__": "example"},
    )
    assert capsys.readouterr().out


@parametrize_pages_with_language("console")
def test_command_examples_run(page, examples_in_working_directory, run_cli):
    command_lines = re.findall(
        r"^\$ survey ([^>\n]*)",
        "".join(extract_code_blocks(page, "console")).replace("\\\n", ""),
        re.MULTILINE,
    )
    assert command_lines
    for arguments in command_lines:
        assert run_cli(*shlex.split(arguments)).output


@parametrize_pages_with_language("toml")
def test_survey_examples_load(page):
    for block in extract_code_blocks(page, "toml"):
        assert parse_survey_file(block.encode(), "example.toml")[0].questions


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_exist(page):
    text = page.read_text()
    linked_paths = [
        page.parent / link for link in re.findall(r"\]\((?!https?:|tel:)([^)#]+)", text)
    ]
    mentioned_paths = [
        ROOT / path
        for path in re.findall(r"`((?:survey|static|templates|tests|examples)/[\w./-]*)`", text)
    ]
    assert [path for path in linked_paths + mentioned_paths if not path.exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_headings_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_documented_import_paths_resolve():
    paths = set(re.findall(r"`(survey(?:\.\w+){2,})", ALL_DOCS_TEXT))
    assert "survey.questionnaire.files.read_survey_file" in paths
    for path in paths:
        assert pkgutil.resolve_name(path)


def test_every_command_and_option_is_documented():
    for name, command in iter_commands():
        assert f"`{name}" in REFERENCE_TEXT
        for option in (
            flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")
        ):
            assert option in ALL_DOCS_TEXT, f"{name} {option}"


def test_every_setting_key_and_name_is_documented():
    expected = {
        "docs/deploying.md": [f"`{format_env_var_name(name)}`" for name in Settings.model_fields],
        "docs/survey-file.md": [
            f"`{key}`" for model in (Survey, *QUESTION_TYPES.values()) for key in model.model_fields
        ],
        "docs/reference.md": [f"`{name}" for name in survey.__all__]
        + [f"SLUG/{name}`" for name in result_tables.RESULT_TABLE_SPECS],
        "README.md": [f"(docs/{page.name})" for page in ROOT.glob("docs/*.md")],
    }
    for page, mentions in expected.items():
        text = (ROOT / page).read_text()
        assert [mention for mention in mentions if mention not in text] == [], page
