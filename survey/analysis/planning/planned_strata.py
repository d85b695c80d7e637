"""Predict the strata of a trustee's count from the survey's definition."""

import math
from collections.abc import Collection

from survey.analysis.weighting.grouping_variables import resolve_grouping_variable
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.instrument.strata import list_default_stratifiers, resolve_stratifiers


def list_planned_stratifiers(instrument: Instrument, by: str | None = None) -> list[str]:
    """Return the stratifiers that the survey's `[results]` use, and the grouping variable `by`."""
    names = list_default_stratifiers(instrument)
    variable = resolve_grouping_variable(instrument, by) if by else None
    return [*names, variable.name] if variable and variable.name not in names else names


def count_strata_per_audience(instrument: Instrument, stratifiers: Collection[str]) -> float:
    """Return the number of distinct background reports of `stratifiers`.

    This is an upper bound on an audience's strata, because an empty stratum is not counted.
    """
    items = [instrument.noise_model.items[i] for i in resolve_stratifiers(instrument, stratifiers)]
    return math.prod(float(math.comb(item.option_count, item.subset_size)) for item in items)


def count_pooled_audiences(instrument: Instrument) -> int:
    """Return the number of audiences in an overall estimate. Waves are estimated separately."""
    survey = instrument.survey
    return 1 if survey.waves else max(len(survey.audiences), 1)


def count_pooled_strata(instrument: Instrument, by: str | None = None) -> float:
    """Return the number of strata in an overall estimate, if results are also grouped by `by`."""
    stratifiers = list_planned_stratifiers(instrument, by)
    return count_strata_per_audience(instrument, stratifiers) * count_pooled_audiences(instrument)
