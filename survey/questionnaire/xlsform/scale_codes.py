"""Infer a scale's numeric values from its choice codes (the `name` column)."""

import math
import re
from typing import Any

from survey.questionnaire.models.nonsubstantive_options import list_nonresponse_end_labels
from survey.questionnaire.models.questions import NUMERAL_PATTERN
from survey.questionnaire.xlsform.sheets import XlsformRow, sanitize_excerpt
from survey.questionnaire.xlsform.xpath.parser import coerce_to_number

MISSING_VALUE_CODE_PATTERN = re.compile(r"-?(6{2,}|7{2,}|8{2,}|9+[6-9])|-[789]")
# In a long list, consecutive values may continue into the missing-value codes: up to four of
# them, as in 96 to 99.
MIN_LONG_LIST_LENGTH, MAX_CODE_RANGE_EXTENSION = 15, 4


def infer_scale_scoring(codes_by_label: dict[str, set[str]], row: XlsformRow) -> dict[str, Any]:
    """Return a scale's `values` and `unscored`, inferred from `codes_by_label`.

    Return {} for the default scoring, unless most scale points have numeric codes and at least two
    of these differ.
    """
    parsed_codes = {label: _parse_numeric_code(codes) for label, codes in codes_by_label.items()}
    numeric_codes = {label: value for label, value in parsed_codes.items() if math.isfinite(value)}
    nonresponse_labels = {
        *list_nonresponse_end_labels(list(codes_by_label)),
        *list_missing_value_labels(numeric_codes),
    }
    point_labels = [label for label in codes_by_label if label not in nonresponse_labels]
    values_by_label = {
        label: numeric_codes[label] for label in point_labels if label in numeric_codes
    }
    if len(set(values_by_label.values())) < 2 or len(values_by_label) <= len(point_labels) / 2:
        if not all(map(NUMERAL_PATTERN.fullmatch, point_labels)):
            row.record_change(
                "its choices are not named by numbers, so they score 1, 2, 3… in order"
            )
        return {}
    unscored = [label for label in codes_by_label if label not in values_by_label]
    if unscored:
        row.record_change(f"its mean leaves out “{sanitize_excerpt('”, “'.join(unscored))}”")
    if any(
        NUMERAL_PATTERN.fullmatch(label) and float(label) != value
        for label, value in values_by_label.items()
    ):
        row.record_change("its choices score as their names, which differ from the numbers shown")
    return {"values": list(values_by_label.values()), "unscored": unscored}


def list_missing_value_labels(codes_by_label: dict[str, float]) -> list[str]:
    """Return the labels that have a missing-value code outside the range of the other codes.

    >>> codes = {"None": 0, "Some": 33, "Most": 66, "All": 100, "Skipped": -99, "Lost": 999}
    >>> list_missing_value_labels(codes)
    ['Skipped', 'Lost']
    """
    regular_codes = [
        code
        for code in codes_by_label.values()
        if not MISSING_VALUE_CODE_PATTERN.fullmatch(f"{code:g}")
    ]
    margin = 0 if len(codes_by_label) < MIN_LONG_LIST_LENGTH else MAX_CODE_RANGE_EXTENSION
    min_code, max_code = (
        min(regular_codes, default=math.inf) - margin,
        max(regular_codes, default=-math.inf) + margin,
    )
    return [label for label, code in codes_by_label.items() if not min_code <= code <= max_code]


def _parse_numeric_code(codes: set[str]) -> float:
    """Return the single code in `codes` as a number, or NaN. Merged choices have several codes."""
    # Accept a Unicode minus sign or en dash, as pasted from a document.
    return (
        coerce_to_number(min(codes).replace("−", "-").replace("–", "-"))
        if len(codes) == 1
        else math.nan
    )
