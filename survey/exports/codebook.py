"""Build the codebook: each option of each variable, with the noise that hides it."""

import numpy as np
import pandas as pd

from survey.common.array_types import BoolArray
from survey.privacy.dummies import TRUSTEE_DELTA
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.models.variables import Variable

CODEBOOK_COLUMNS = [
    "column",
    "option",
    "question",
    "text",
    "box",
    "rate_if_true",
    "rate_if_false",
    "epsilon",
    "value",
    "meaning",
    "background",
]
TRUSTEE_CODEBOOK_COLUMNS = ["counted_item", "counted_codes", "delta", "local_epsilon"]


def build_codebook(instrument: Instrument) -> pd.DataFrame:
    """Return a table with one row for each option of each variable.

    `column` names its column of reports.csv, which is 1 if the report contains the option. With a
    trustee, a protected option has no such column, and TRUSTEE_CODEBOOK_COLUMNS locate its counts.
    """
    counted_indices = instrument.noise_model.counted_item_indices
    rows = []
    for variable in instrument.variables:
        describe_noise = (
            _describe_counted_noise if variable.index in counted_indices else _describe_report_noise
        )
        rows += [
            {
                "option": label,
                "question": variable.source_name,
                "text": variable.text,
                "box": variable.checkbox_label,
                "value": variable.values_by_option.get(option),
                "meaning": variable.get_meaning(label),
                "background": variable.is_background,
                **describe_noise(instrument, variable, option),
            }
            for option, label in enumerate(variable.labels)
        ]
    extra_columns = TRUSTEE_CODEBOOK_COLUMNS if counted_indices else []
    return pd.DataFrame(rows, columns=CODEBOOK_COLUMNS + extra_columns)


def list_report_columns(instrument: Instrument) -> list[str]:
    """Return the names of the option columns of reports.csv."""
    return [
        f"{item.name}.{option}"
        for item in instrument.design.items
        if item.size
        for option in range(item.options)
    ]


def build_report_column_mask(instrument: Instrument) -> BoolArray:
    """Return whether each bit of a packed report is a column of reports.csv."""
    items = instrument.design.items
    return np.repeat([item.size > 0 for item in items], [item.options for item in items])


def _describe_report_noise(
    instrument: Instrument, variable: Variable, option: int
) -> dict[str, object]:
    item = instrument.design.items[variable.index]
    noise = instrument.noise_model.items[variable.index]
    return {
        "column": f"{item.name}.{option}",
        "rate_if_true": noise.if_true,
        "rate_if_false": noise.if_false,
        "epsilon": item.epsilon,
    }


def _describe_counted_noise(
    instrument: Instrument, variable: Variable, option: int
) -> dict[str, object]:
    """Return the fields of a counted option. It is reported if any path that has it is."""
    item_index = instrument.noise_model.counted_item_indices[variable.index]
    item = instrument.design.counted_items[item_index]
    noise = instrument.noise_model.counted_items[item_index]
    membership = noise.build_membership_matrix(variable.index, len(variable.labels))
    path_indices = np.flatnonzero(membership[option])
    rate_if_false = noise.if_false * len(path_indices)
    return {
        "column": "",
        "rate_if_true": rate_if_false + noise.signal,
        "rate_if_false": rate_if_false,
        "epsilon": item.epsilon,
        "counted_item": item.name,
        "counted_codes": " ".join(map(str, path_indices)),
        "delta": TRUSTEE_DELTA,
        "local_epsilon": item.local_epsilon,
    }
