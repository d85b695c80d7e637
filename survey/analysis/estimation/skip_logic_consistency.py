"""Adjust the shares of separately estimated items to agree with the survey's skip logic."""

from collections.abc import Mapping

import numpy as np

from survey.common.array_types import FloatArray
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.models.variables import DECLINED_LABEL, Variable


def enforce_skip_logic_consistency(
    instrument: Instrument, shares: Mapping[int, FloatArray]
) -> dict[int, FloatArray]:
    """Return `shares`, rescaled so that each follow-up's share asked agrees with its parents.

    Shares among those who answered do not change, nor do shares that come from one joint fit.
    """
    adjusted_shares = dict(shares)
    first_estimates: dict[object, float] = {}
    for variable in (
        variable for variables in instrument.reported.values() for variable in variables
    ):
        option_shares = shares[variable.index]
        answer_count = len(variable.answer_labels)
        if not variable.nonresponse_options or np.isnan(option_shares).any():
            continue
        asked_share = 1.0
        nonresponse_shares = []
        if variable.conditions:
            asked_share = np.clip(
                1 - option_shares[-1],
                *_compute_share_asked_bounds(instrument, variable, adjusted_shares),
            )
            asked_share = first_estimates.setdefault(variable.conditions, asked_share)
            option_shares = option_shares[:-1]
            nonresponse_shares = [1 - asked_share]
        if DECLINED_LABEL in variable.nonresponse_options:
            declined_share = first_estimates.setdefault(
                variable.source_name, asked_share * _normalize_shares(option_shares)[answer_count]
            )
            asked_share = asked_share - declined_share
            nonresponse_shares = [declined_share, *nonresponse_shares]
        adjusted_shares[variable.index] = np.r_[
            asked_share * _normalize_shares(option_shares[:answer_count]), nonresponse_shares
        ].clip(0, 1)
    return adjusted_shares


def _normalize_shares(shares: FloatArray) -> FloatArray:
    return shares / shares.sum() if shares.sum() > 1e-12 else np.full(len(shares), 1 / len(shares))


def _compute_share_asked_bounds(
    instrument: Instrument, variable: Variable, shares: Mapping[int, FloatArray]
) -> tuple[float, float]:
    """Return the Fréchet bounds on the share asked `variable`. With one parent they are equal."""
    lower, upper = 1.0, 1.0
    for alternatives in instrument.guarantees.collect_transitive_conditions(variable):
        share_by_parent: dict[int, float] = {}
        for index, option in alternatives:
            share = shares[index][option] if index in shares else np.nan
            share_by_parent[index] = share_by_parent.get(index, 0.0) + share
        passing_shares = np.array(list(share_by_parent.values()))
        upper = min(upper, np.nan_to_num(passing_shares, nan=1).sum())
        if alternatives in variable.conditions:
            lower -= 1 - np.nan_to_num(passing_shares).max()
    return min(max(lower, 0.0), upper), upper
