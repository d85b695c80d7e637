"""Read and write TOML survey files, and read XLSForm files."""

import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from survey.errors import SurveyError
from survey.questionnaire.models.parsing import MODELS_BY_LIST_NAME, parse_survey
from survey.questionnaire.models.questions import QUESTION_TYPES
from survey.questionnaire.models.survey import ENTRY_LIST_NAMES, Survey
from survey.questionnaire.models.validators import MAX_SURVEY_FILE_BYTES, StrictModel
from survey.tabular.workbook_reader import is_workbook

MAX_KEY_PARTS, MAX_KEY_LENGTH = 8, 100
MAX_TOML_TOKENS = 200_000
TABLE_MODELS: list[type[StrictModel]] = [
    Survey,
    *MODELS_BY_LIST_NAME.values(),
    *QUESTION_TYPES.values(),
]
NULLABLE_KEYS = {
    key
    for model in TABLE_MODELS
    for key, field in model.model_fields.items()
    if field.default is None
}
# Matches every kind of TOML string, and comments. The closing quotes are optional, so that an
# unterminated string is consumed once and never rescanned.
TOML_STRING_OR_COMMENT_PATTERN = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)
EXCESS_KEY_PARTS_PATTERN = re.compile(rf"(?:\.[^.,=\n]*+){{{MAX_KEY_PARTS}}}")


def parse_survey_file(content: bytes, filename: str) -> tuple[Survey, list[str]]:
    """Parse `content` as TOML or XLSForm.

    Return the survey, and a note for each feature that the import dropped or changed.
    """
    if len(content) > MAX_SURVEY_FILE_BYTES:
        raise SurveyError(f"{filename} is over the limit of {MAX_SURVEY_FILE_BYTES // 10**6} MB.")
    if filename.lower().endswith((".xlsx", ".xls")) or is_workbook(content):
        from survey.questionnaire.xlsform.importer import read_xlsform

        return read_xlsform(content, filename)
    if filename.lower().endswith((".csv", ".docx", ".pdf", ".lss", ".json", ".xml")):
        raise SurveyError(
            f"{filename} can't be imported. Give a TOML file, or an XLSForm (.xlsx, .xls)."
        )
    survey = parse_survey(_replace_empty_strings(parse_toml(content, filename)))
    if not survey.questions:
        raise SurveyError(f"{filename} has no questions. Start each with a line [[questions]].")
    return survey, []


def read_survey_file(path: str | Path) -> tuple[Survey, list[str]]:
    """Read the file at `path`, and return the result of `parse_survey_file`."""
    with Path(path).open("rb") as file:
        return parse_survey_file(file.read(MAX_SURVEY_FILE_BYTES + 1), Path(path).name)


def format_survey_toml(survey: Survey) -> str:
    """Return `survey` as TOML, without its deleted entries."""
    data = survey.to_data()
    data.get("history", {}).pop("deleted", None)
    # Serialize each entry separately, because tomli_w writes short entries as inline tables.
    entry_tables = [
        tomli_w.dumps({list_name: entry}, multiline_strings=True).replace(
            f"[{list_name}]", f"[[{list_name}]]", 1
        )
        for list_name in ENTRY_LIST_NAMES
        for entry in data.pop(list_name, [])
    ]
    return "\n".join([tomli_w.dumps(data, multiline_strings=True), *entry_tables])


def parse_toml(content: bytes, filename: str) -> dict[str, Any]:
    """Parse `content` as UTF-8 TOML. Raise SurveyError if it is invalid or exceeds a limit."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SurveyError(f"{filename} is not UTF-8 text. Save it again as UTF-8.") from None
    _check_toml_complexity(text, filename)
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise SurveyError(f"{filename} has too many levels of nested brackets.") from None
    except ValueError as error:
        raise SurveyError(f"{filename} is not valid TOML: {str(error)[-200:]}.") from None
    _check_key_lengths(data, filename)
    return data


def _replace_empty_strings(data: dict[str, Any]) -> dict[str, Any]:
    """Replace "" with None for the keys in NULLABLE_KEYS, because TOML has no null."""
    entries = [
        entry
        for name in ENTRY_LIST_NAMES
        if isinstance(data.get(name), list)
        for entry in data[name]
    ]
    for table in (data, *entries):
        if isinstance(table, dict):
            table |= {key: None for key in NULLABLE_KEYS if table.get(key) == ""}
    return data


def _check_key_lengths(data: object, filename: str) -> None:
    """Raise SurveyError if a key in `data` is longer than MAX_KEY_LENGTH.

    Every validation error under a key includes a copy of that key, which multiplies its memory use.
    """
    stack = [data]
    while stack:
        if isinstance(value := stack.pop(), dict):
            if len(longest_key := max(value, key=len, default="")) > MAX_KEY_LENGTH:
                raise SurveyError(
                    f"{filename}: a key can have at most {MAX_KEY_LENGTH} characters, and "
                    f"“{longest_key[:20]}…” has more."
                )
            stack += value.values()
        elif isinstance(value, list):
            stack += value


def _check_toml_complexity(text: str, filename: str) -> None:
    """Raise SurveyError if `text` exceeds MAX_KEY_PARTS or MAX_TOML_TOKENS.

    tomllib uses about 1 kB for each table, and memory quadratic in the length of a dotted
    key.
    """
    stripped_text = TOML_STRING_OR_COMMENT_PATTERN.sub(
        lambda match: "\n" * match[0].count("\n"), text
    )
    if match := EXCESS_KEY_PARTS_PATTERN.search(stripped_text):
        line_number = stripped_text.count("\n", 0, match.start()) + 1
        raise SurveyError(
            f"{filename}, line {line_number}: a key can have at most {MAX_KEY_PARTS} parts with "
            "dots between them. Text belongs in quotes."
        )
    if sum(map(stripped_text.count, ".,=[{")) > MAX_TOML_TOKENS:
        raise SurveyError(
            f"{filename} has over {MAX_TOML_TOKENS:,} keys and values, which is the limit."
        )
