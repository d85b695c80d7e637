"""Parse and validate population margins from form input, saved settings or a table."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import pandas as pd

from survey.analysis.reports import Counts
from survey.analysis.weighting import grouping_variables
from survey.common.labels import find_label_index, normalize_label
from survey.errors import SurveyError
from survey.questionnaire.models.survey import NO_AUDIENCE_LABEL
from survey.questionnaire.models.variables import Variable
from survey.tabular import column_parsing
from survey.tabular.number_parsing import COMMA, POINT, parse_number

MARGIN_COLUMNS = ("variable", "option", "population")
# Published percentages are rounded, so they add up only roughly.
RELATIVE_SUM_TOLERANCE = 0.021
# Whole numbers that exceed every fraction beside them by this factor are in a different unit.
MIN_UNIT_RATIO = 20
MIXED_FRACTIONS_CAUSE = "fractions with percentages or counts"

# For each variable, each option's size or share. A DataFrame must have MARGIN_COLUMNS.
RawMargins: TypeAlias = Mapping[str, Mapping[str, object]] | pd.DataFrame


def parse_margins(raw_margins: RawMargins) -> dict[str, dict[str, float]]:
    """Return the population sizes in `raw_margins` as numbers, by variable and option."""
    raw_sizes_by_variable = (
        extract_raw_margins(raw_margins) if isinstance(raw_margins, pd.DataFrame) else raw_margins
    )
    return {
        name: parse_population_sizes(name, dict(sizes))
        for name, sizes in raw_sizes_by_variable.items()
    }


class MixedUnitsError(SurveyError):
    """The population sizes of one variable mix percentages, fractions and counts."""

    def __init__(
        self, variable_name: str, sizes: Mapping[str, object], labels: tuple[str, str], cause: str
    ) -> None:
        """`labels` names two options of `sizes` whose units differ."""
        self.labels = labels
        first, second = (f"“{label}” is {format_population_size(sizes[label])}" for label in labels)
        super().__init__(
            f"The populations for “{variable_name}” mix {cause}: {first}, but {second}. Use one "
            "unit for every option: percentages (25%), fractions (0.25) or whole counts (12000)."
        )


def parse_population_sizes(variable_name: str, raw_sizes: Mapping[str, object]) -> dict[str, float]:
    """Parse the population sizes of `variable_name`, by option label.

    The values determine the decimal mark together. Raise MixedUnitsError if their units differ.

    >>> parse_population_sizes("site", {"North": "12.000", "South": "800"})
    {'North': 12000.0, 'South': 800.0}
    >>> parse_population_sizes("site", {"North": "20%", "South": "80 %"})
    {'North': 0.2, 'South': 0.8}
    """
    sizes_by_mark = [
        [parse_number(raw_size, decimal_mark) for raw_size in raw_sizes.values()]
        for decimal_mark in (POINT, COMMA)
    ]
    candidates = [[math.nan if size is None else size for size in sizes] for sizes in sizes_by_mark]
    for (label, raw_size), *sizes in zip(raw_sizes.items(), *candidates, strict=True):
        if not any(size >= 0 for size in sizes):
            raise SurveyError(
                f"The population of “{label}” is “{column_parsing.truncate_text(str(raw_size))}”, "
                "but it must be a number, 0 or more: a count such as 12000, or a share such as 20%."
            )
    if not (candidates := [sizes for sizes in candidates if all(size >= 0 for size in sizes)]):
        raise SurveyError(
            f"Write all the figures for “{variable_name}” with the same decimal mark."
        )
    # Prefer the decimal mark with which the values sum to 1 or 100. Otherwise they are counts of
    # people, so prefer the larger total: 12.000 is twelve thousand.
    sizes = max(
        candidates,
        key=lambda candidate: (
            _has_approximate_sum(candidate, 1) or _has_approximate_sum(candidate, 100),
            sum(candidate),
        ),
    )
    parsed_sizes = dict(zip(raw_sizes, sizes, strict=True))
    _check_units(variable_name, raw_sizes, parsed_sizes)
    if any(map(_is_percentage, raw_sizes.values())) and not _has_approximate_sum(sizes, 1):
        raise SurveyError(
            f"The percentages for “{variable_name}” add up to {round(100 * sum(sizes), 1):,g}%. "
            "Give every option a percentage, so that they make 100%, or give every option a count."
        )
    return parsed_sizes


def format_population_size(size: object) -> str:
    """Return a population size as text: unchanged if it was typed, else without a trailing ".0"."""
    return f"{size:.15g}" if isinstance(size, float) else str(size)


def serialize_population_sizes(
    variable_name: str, raw_sizes: Mapping[str, object]
) -> dict[str, float | str]:
    """Validate one variable's sizes, and return values to store that display as they were typed.

    Either all become numbers or all stay text, because one value's decimal mark can determine
    how the others are parsed.

    >>> serialize_population_sizes("site", {"North": "6400", "South": "12.5"})
    {'North': 6400, 'South': 12.5}
    >>> serialize_population_sizes("site", {"North": "20%", "South": "80%"})
    {'North': '20%', 'South': '80%'}
    """
    sizes = parse_population_sizes(variable_name, raw_sizes)
    if any(
        format_population_size(size) != format_population_size(raw_sizes[label])
        for label, size in sizes.items()
    ):
        return {label: format_population_size(size) for label, size in raw_sizes.items()}
    return {label: int(size) if size.is_integer() else size for label, size in sizes.items()}


def check_edited_fractions(
    variable_name: str, saved_sizes: Mapping[str, object], edited_sizes: Mapping[str, object]
) -> None:
    """Raise MixedUnitsError if `edited_sizes` keeps a saved fraction beside a value over 1.

    Saved numbers that sum to 1 are known to be fractions, so this detects mixtures that
    `parse_population_sizes` cannot distinguish from counts in millions.
    """
    saved_numbers = {
        normalize_label(label): size
        for label, size in saved_sizes.items()
        if isinstance(size, int | float)
    }
    if not _has_approximate_sum(list(saved_numbers.values()), 1):
        return
    sizes = parse_population_sizes(variable_name, edited_sizes)
    unchanged_labels = [
        label
        for label, size in sizes.items()
        if 0 < size < 1 and math.isclose(size, saved_numbers.get(normalize_label(label), 0))
    ]
    large_labels = [label for label, size in sizes.items() if size > 1]
    if unchanged_labels and large_labels:
        raise MixedUnitsError(
            variable_name,
            edited_sizes,
            (large_labels[0], unchanged_labels[0]),
            MIXED_FRACTIONS_CAUSE,
        )


def _is_percentage(size: object) -> bool:
    return "%" in normalize_label(str(size))


def _check_units(
    variable_name: str, raw_sizes: Mapping[str, object], sizes: Mapping[str, float]
) -> None:
    """Raise MixedUnitsError unless the non-zero `sizes`, parsed from `raw_sizes`, share a unit."""
    labels = [label for label, size in sizes.items() if size]
    percentage_labels = [label for label in labels if _is_percentage(raw_sizes[label])]
    plain_labels = [label for label in labels if not _is_percentage(raw_sizes[label])]
    if percentage_labels and plain_labels:
        cause = "percentages with numbers that have no % sign"
        raise MixedUnitsError(
            variable_name, raw_sizes, (percentage_labels[0], plain_labels[0]), cause
        )
    fractions = {label: sizes[label] for label in plain_labels if sizes[label] < 1}
    large_sizes = {label: sizes[label] for label in plain_labels if sizes[label] >= 1}
    if (
        fractions
        and large_sizes
        and _has_mixed_scales(list(fractions.values()), list(large_sizes.values()))
    ):
        raise MixedUnitsError(
            variable_name,
            raw_sizes,
            (next(iter(large_sizes)), next(iter(fractions))),
            MIXED_FRACTIONS_CAUSE,
        )


def _has_mixed_scales(fractions: list[float], large_sizes: list[float]) -> bool:
    """Return whether `fractions` (under 1) and `large_sizes` (1 or more) differ in unit.

    Counts in millions (0.8, 12.5) and percentages without a sign (0.5, 99.5) are one unit.
    """
    unscaled = [*large_sizes, *fractions]
    rescaled = [*large_sizes, *(100 * fraction for fraction in fractions)]
    closest = min(unscaled, rescaled, key=lambda sizes: abs(sum(sizes) - 100))
    if _has_approximate_sum(closest, 100):
        return closest is rescaled
    are_whole = all(size.is_integer() for size in large_sizes)
    return are_whole and min(large_sizes) >= MIN_UNIT_RATIO * max(fractions)


def compute_population_shares(
    counts: Counts, variable: Variable | None, sizes: Mapping[str, float]
) -> dict[str, float]:
    """Normalize `sizes` to shares, keyed by the labels of `variable` (None for the audience).

    Every answer needs a size, as does every audience with reports except the general link.
    """
    name = grouping_variables.get_grouping_name(variable)
    labels = (
        variable.answer_labels
        if variable
        else grouping_variables.list_group_labels(counts.instrument, None)
    )
    sizes_by_label = {
        labels[find_label_index(labels, label, name)]: sizes[label] for label in sizes
    }
    if len(sizes_by_label) < len(sizes):
        raise SurveyError(f"An option of “{name}” is given two populations. Keep one.")
    required_labels = (
        variable.answer_labels
        if variable
        else [audience for audience in counts.groups if audience != NO_AUDIENCE_LABEL]
    )
    if missing_labels := [label for label in required_labels if label not in sizes_by_label]:
        raise SurveyError(
            f"Give the population share of “{missing_labels[0]}” too, or 0 to leave it out."
        )
    if not (max_size := max(sizes_by_label.values(), default=0)):
        raise SurveyError(f"At least one population share of “{name}” must be more than 0.")
    total = sum(size / max_size for size in sizes_by_label.values())
    return {
        label: sizes_by_label[label] / max_size / total
        for label in labels
        if label in sizes_by_label
    }


def _has_approximate_sum(sizes: list[float], expected_sum: float) -> bool:
    return abs(sum(sizes) / expected_sum - 1) < RELATIVE_SUM_TOLERANCE


def extract_raw_margins(table: pd.DataFrame) -> dict[str, dict[str, object]]:
    """Return the unparsed sizes in `table`, by variable and option. Errors name the row."""
    names, options, sizes = (column_parsing.select_column(table, name) for name in MARGIN_COLUMNS)
    margins: dict[str, dict[str, object]] = {}
    locations: dict[tuple[str, str], str] = {}
    # A variable's name is often written once, beside its first option.
    rows = zip(names.ffill(), options, sizes, strict=True)
    for row_index, (name_cell, option, size) in enumerate(rows):
        location = column_parsing.format_row_location(table.index, row_index)
        if pd.isna(name_cell) or pd.isna(option):
            raise SurveyError(f"{location} has no variable, or no option.")
        name = str(name_cell).strip().lower()
        label = f"{option:.15g}" if isinstance(option, float) else str(option)
        if label in margins.setdefault(name, {}):
            raise SurveyError(f"{location} gives “{label}” a second population.")
        margins[name][label] = "" if pd.isna(size) else size
        locations[name, label] = location
    for name, variable_sizes in margins.items():
        try:
            parse_population_sizes(name, variable_sizes)
        except MixedUnitsError as error:
            first, second = (locations[name, label] for label in error.labels)
            raise SurveyError(f"{first} and {second.lower()}: {error}") from None
    return margins
