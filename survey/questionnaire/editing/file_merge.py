"""Apply a survey file to a stored survey, keeping every key that the file does not mention.

Settings made on the site are absent from the file, so replacing the survey would erase them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from survey.errors import SurveyError
from survey.questionnaire.editing import translation_edits
from survey.questionnaire.models.layout import Grid, Section
from survey.questionnaire.models.parsing import InvalidSurveyError, parse_survey
from survey.questionnaire.models.questions import Question
from survey.questionnaire.models.scores import Score
from survey.questionnaire.models.survey import ENTRY_LIST_NAMES, Survey

ModelData = dict[str, Any]
SurveyEntry = Question | Grid | Section | Score

# The tables that are merged key by key, and to what depth. Any other value is replaced entirely.
MERGE_DEPTHS = {"translations": 2, "results": 2, "audience_labels": 1, "trustee": 1}
# Keys that refer to options by index or by label, and so are stale once the options move.
OPTION_DEPENDENT_KEYS = {"options", "min", "max", "values", "unscored", "exclusive", "continue_if"}
# Keys that are stale once the type changes. It is then a different question, which may be
# sensitive.
TYPE_DEPENDENT_KEYS = {"shuffle", "low_label", "high_label", "background", "epsilon"}
MAX_KEYS_LISTED = 12


@dataclass(frozen=True)
class MergeResult:
    survey: Survey
    # The paths of stored values that the file omits, such as `cap` and `questions.age.hint`.
    kept_keys: list[str]
    # A sentence for each entry or value that could not be kept, or is risky to keep.
    warnings: list[str]


def merge_survey_file(stored_survey: Survey, file_survey: Survey) -> MergeResult:
    """Return `stored_survey` updated with the keys that `file_survey` sets explicitly.

    A list of questions, sections, grids or scores in the file decides which of them exist, and in
    what order. Each of its entries is merged with the stored entry of the same name.
    """
    main_language = stored_survey.language
    if file_survey.language in stored_survey.languages[1:]:
        # Otherwise the file's text would be merged into the text of another language.
        stored_survey = translation_edits.set_main_language(stored_survey, file_survey.language)
    stored_data, file_data = stored_survey.to_data(), file_survey.to_data(explicit_only=True)
    file_data.pop("history", None)
    merged_data = _merge_tables(stored_data, file_data)
    kept_keys = [key for key in _list_missing_paths(merged_data, file_data) if key != "history"]
    warnings = []
    for list_name in (name for name in ENTRY_LIST_NAMES if name in file_data):
        stored_entries = _index_entries(
            getattr(stored_survey, list_name), stored_data.get(list_name, [])
        )
        file_entries = _index_entries(getattr(file_survey, list_name), file_data[list_name])
        merged_data[list_name] = []
        for name, (new, new_data) in file_entries.items():
            old, old_data = stored_entries.get(name, (new, {}))
            valid_data = _drop_stale_keys(old, new, old_data)
            entry = _merge_tables(valid_data, new_data)
            merged_data[list_name].append(entry)
            kept_paths = [
                path for path in _list_missing_paths(entry, new_data) if entry.get(path) != []
            ]
            kept_keys += [f"{list_name}.{name}.{path}" for path in kept_paths]
            if valid_data is not old_data and (
                dropped_paths := _list_missing_paths(old_data, entry)
            ):
                warnings.append(
                    f"“{name}” gets other options, so it loses {', '.join(dropped_paths)}."
                )
            if entry.get("background") and "background" not in new_data and old.text != new.text:
                warnings.append(
                    f"“{name}” gets other text, but stays an unprotected background question."
                )
        warnings += [
            f"The {list_name.removesuffix('s')} “{name}” is not in the file, so it is deleted."
            for name in stored_entries
            if name not in file_entries
        ]
    try:
        survey = parse_survey(merged_data)
    except InvalidSurveyError as error:
        raise SurveyError(f"{error}\n{describe_kept_keys(kept_keys)}") from None
    old_trustee, new_trustee = stored_survey.trustee, survey.trustee
    if (
        old_trustee
        and new_trustee
        and old_trustee.name != new_trustee.name
        and "trustee.public_key" in kept_keys
    ):
        warnings.append(
            f"The trustee becomes “{new_trustee.name}”, but keeps the key of “{old_trustee.name}”. "
            "If this is another person, set trustee.public_key too."
        )
    if "language" not in file_data:
        survey = translation_edits.set_main_language(survey, main_language)
    return MergeResult(survey, kept_keys, warnings)


def describe_kept_keys(kept_keys: Sequence[str]) -> str:
    """Return a message that lists `kept_keys`, and says how to remove one."""
    key_list = ", ".join(kept_keys[:MAX_KEYS_LISTED])
    if (remaining_count := len(kept_keys) - MAX_KEYS_LISTED) > 0:
        key_list += f" and {remaining_count:,} more"
    return (
        f"Kept, because the file doesn't mention them: {key_list}. To remove one, use the site, or "
        'give it an empty value in a TOML file: "", [], {} or false.'
    )


def _index_entries(
    entries: Sequence[SurveyEntry], data: Sequence[ModelData]
) -> dict[str, tuple[SurveyEntry, ModelData]]:
    return {entry.name: (entry, table) for entry, table in zip(entries, data, strict=True)}


def _merge_tables(stored_table: ModelData, file_table: ModelData) -> ModelData:
    return stored_table | {
        key: _merge_value(stored_table.get(key), value, MERGE_DEPTHS.get(key, 0))
        for key, value in file_table.items()
    }


def _merge_value(stored_value: Any, file_value: Any, depth: int) -> Any:
    """Merge `file_value` into `stored_value`, recursing `depth` levels into tables.

    An empty table in the file replaces the stored one, so that a file can remove a table.
    """
    if not (depth and stored_value and file_value and isinstance(file_value, dict)):
        return file_value
    return stored_value | {
        key: _merge_value(stored_value.get(key), value, depth - 1)
        for key, value in file_value.items()
    }


def _iter_paths(table: ModelData, depth: int | None = None) -> Iterator[str]:
    """Yield the dotted path of each value that `_merge_tables` treats as atomic."""
    for key, value in table.items():
        remaining_depth = MERGE_DEPTHS.get(key, 0) if depth is None else depth
        if remaining_depth and isinstance(value, dict):
            yield from (f"{key}.{path}" for path in _iter_paths(value, remaining_depth - 1))
        else:
            yield key


def _list_missing_paths(table: ModelData, other_table: ModelData) -> list[str]:
    """Return the dotted paths that are in `table` but not in `other_table`."""
    other_paths = set(_iter_paths(other_table))
    return [path for path in _iter_paths(table) if path not in other_paths]


def _drop_stale_keys(old: SurveyEntry, new: SurveyEntry, old_data: ModelData) -> ModelData:
    """Return `old_data` without the keys that would attach to the wrong options of `new`."""
    old_labels, new_labels = _get_labels(old), _get_labels(new)
    is_same_type = getattr(old, "type", "") == getattr(new, "type", "")
    if is_same_type and _is_option_order_preserved(old_labels, new_labels):
        return old_data
    stale_keys = (
        OPTION_DEPENDENT_KEYS if is_same_type else OPTION_DEPENDENT_KEYS | TYPE_DEPENDENT_KEYS
    )
    translations = {
        language: {key: text for key, text in translation.items() if key not in stale_keys}
        for language, translation in old_data.get("translations", {}).items()
    }
    valid_data = {key: value for key, value in old_data.items() if key not in stale_keys}
    return valid_data | {"translations": translations}


def _get_labels(entry: SurveyEntry) -> tuple[str, ...]:
    return getattr(
        entry.build_template_question() if isinstance(entry, Grid) else entry, "labels", ()
    )


def _is_option_order_preserved(old_labels: Sequence[str], new_labels: Sequence[str]) -> bool:
    """Return whether the options are at most reworded, with none added, removed or moved."""
    old_indices = {label: index for index, label in enumerate(old_labels)}
    return len(old_labels) == len(new_labels) and all(
        old_indices.get(label, index) == index for index, label in enumerate(new_labels)
    )
