"""Rake the sample to the population margins by iterative proportional fitting."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from survey.analysis.intervals.simplex_projection import project_to_simplex
from survey.analysis.reports import Counts, Reports, require_individual_reports
from survey.analysis.weighting.grouping_variables import (
    AUDIENCE_VARIABLE_NAME,
    select_grouping_variables,
)
from survey.analysis.weighting.weighted_sums import Group
from survey.common.array_types import FloatArray
from survey.errors import SurveyError
from survey.questionnaire.instrument import structural_zeros
from survey.questionnaire.instrument.report_encoding import (
    count_option_combinations,
    split_packed_reports,
)
from survey.questionnaire.models.survey import NO_AUDIENCE_LABEL
from survey.questionnaire.models.variables import Variable

MAX_RAKING_CELLS = 50_000
MAX_ITERATIONS = 500
CONVERGENCE_TOLERANCE = 1e-7
# Looser than CONVERGENCE_TOLERANCE, because raking converges slowly if a cell must reach 0.
MAX_MARGIN_DEVIATION = 1e-3

# The population's share of each answer to a background question. None is the audience.
TargetMargins = Mapping[Variable | None, Mapping[str, float]]


class InfeasibleMarginsError(SurveyError):
    """No weights reach the target margins with the current reports. More reports may fix that."""


def rake_to_margins(
    reports: Reports | Counts, margins: TargetMargins, audiences: Sequence[str]
) -> Group:
    """Return the group whose weights make the reports of `audiences` match `margins`.

    The population has no “Prefer not to say” or “Does not apply”, so respondents with those options
    keep their share of the sample, and each margin applies among the rest.
    """
    variables = [variable for variable in margins if variable]
    table = _estimate_true_counts(reports, variables, audiences, split_by_audience=None in margins)
    factors = [np.ones(length) for length in table.shape]
    targets = {
        axis: np.array([margins[variable].get(label, 0.0) for label in labels])
        for axis, variable in enumerate([None, *variables])
        if variable in margins and (labels := variable.answer_labels if variable else audiences)
    }
    for axis, variable in enumerate(variables, start=1):
        is_unobserved = (_compute_margin(table, axis)[: len(targets[axis])] < 1) & (
            targets[axis] > 0
        )
        if is_unobserved.any():
            raise InfeasibleMarginsError(
                "Nobody so far seems to have answered "
                f"“{variable.answer_labels[is_unobserved.argmax()]}” to “{variable.name}”, so "
                "no weight can make up its share. Wait for more reports, or give it a population "
                "of 0 to leave it out."
            )
    for _ in range(MAX_ITERATIONS):
        max_deviation = 0.0
        for axis, target in targets.items():
            adjustment = np.ones(table.shape[axis])
            current_margin = _compute_margin(table, axis)[: len(target)]
            adjustment[: len(target)] = (
                target * current_margin.sum() / np.where(current_margin > 0, current_margin, np.inf)
            )
            table = (table.swapaxes(axis, -1) * adjustment).swapaxes(axis, -1)
            factors[axis] *= adjustment
            max_deviation = max(
                max_deviation,
                np.abs(current_margin / max(current_margin.sum(), 1e-300) - target).max(),
            )
        if max_deviation < CONVERGENCE_TOLERANCE:
            break
    if max_deviation > MAX_MARGIN_DEVIATION:
        raise InfeasibleMarginsError(
            "No weights can meet all of these margins with the reports so far. Check that they "
            "describe the same population, or weight by fewer questions."
        )
    audience_weights = zip(
        audiences, np.broadcast_to(factors[0], len(audiences)).tolist(), strict=True
    )
    item_factors = {
        variable.index: factor for variable, factor in zip(variables, factors[1:], strict=True)
    }
    return Group(
        "", {name: weight for name, weight in audience_weights if weight}, item_factors, True
    )


def rake_counted_reports(
    counts: Counts, margins: TargetMargins, audiences: Sequence[str]
) -> Group | None:
    """Return the weights for the reports that a trustee has counted, if it has not counted all.

    Weights that fit all reports would leave the counted ones unlike the population. The group is
    empty if the counted reports can't meet the margins. Return None if the usual weights apply.
    """
    strata = [s for s in counts.strata if (s.audience or NO_AUDIENCE_LABEL) in audiences]
    tallies = counts.groups
    report_count = sum(tallies[name].report_count for name in audiences if name in tallies)
    item_indices = {variable.index for variable in margins if variable}
    if (
        not strata
        or sum(stratum.opened_count for stratum in strata) == report_count
        # Estimation reports this, with the name of the question.
        or not all(item_indices.issubset(stratum.item_indices) for stratum in strata)
    ):
        return None
    instrument = counts.instrument
    packed: dict[str, bytes] = defaultdict(bytes)
    for stratum in strata:
        packed[stratum.audience] += bytes.fromhex(stratum.background_report) * stratum.opened_count
    counted_reports = Reports(
        instrument, {name: split_packed_reports(instrument, rows) for name, rows in packed.items()}
    )
    counted_audiences = list(counted_reports.groups)
    required_audiences = {name for name, share in margins.get(None, {}).items() if share}
    if counted_audiences and required_audiences.issubset(counted_audiences):
        with suppress(InfeasibleMarginsError):
            return rake_to_margins(counted_reports, margins, counted_audiences)
    return Group("", {}, is_weighted=True)


def estimate_sample_composition(counts: Counts) -> dict[str, dict[str, float]]:
    """Return the sample's estimated shares, by grouping variable name and label.

    An audience's share is of all reports. A background answer's is of those who gave an answer.
    """
    instrument, total = counts.instrument, counts.total
    if not total.report_count:
        return {}
    composition = {
        AUDIENCE_VARIABLE_NAME: {
            name: tally.report_count / total.report_count for name, tally in counts.groups.items()
        }
    }
    for name, variable in select_grouping_variables(instrument).items():
        report_rates = (
            total.option_counts[instrument.get_option_slice(variable.index)] / total.report_count
        )
        shares = project_to_simplex(
            instrument.noise_model.items[variable.index].debias(report_rates)
        )
        answer_shares = shares[: len(variable.answer_labels)]
        composition[name] = dict(
            zip(
                variable.answer_labels,
                (answer_shares / (answer_shares.sum() or np.nan)).tolist(),
                strict=True,
            )
        )
    return composition


def _compute_margin(table: FloatArray, axis: int) -> FloatArray:
    margin: FloatArray = table.swapaxes(axis, 0).reshape(table.shape[axis], -1).sum(1)
    return margin


def _estimate_true_counts(
    reports: Reports | Counts,
    variables: Sequence[Variable],
    audiences: Sequence[str],
    split_by_audience: bool,
) -> FloatArray:
    """Estimate the respondent count of each combination of true answers to `variables`.

    Axis 0 is the audience, and has length 1 if there are variables but no `split_by_audience`. The
    items' noise is independent, so the EM iteration for the maximum likelihood table can apply it
    one axis at a time.
    """
    instrument = reports.instrument
    item_indices = [variable.index for variable in variables]
    if not variables:
        return np.array(
            [reports.counts().groups[name].report_count for name in audiences], dtype=float
        )
    shape = [len(audiences) if split_by_audience else 1, *instrument.get_table_shape(item_indices)]
    if (cell_count := np.prod(shape, dtype=float)) > MAX_RAKING_CELLS:
        raise SurveyError(
            f"These weights have {cell_count:,.0f} combinations of answers, and the maximum is "
            f"{MAX_RAKING_CELLS:,}. Weight by fewer questions."
        )
    reported_counts = np.zeros(shape)
    packed_by_audience = require_individual_reports(reports).groups
    for audience_index, name in enumerate(audiences):
        if name not in packed_by_audience:
            # A trustee's count can include an audience that a viewer's snapshot lacks.
            continue
        reported_counts[audience_index if split_by_audience else 0] += count_option_combinations(
            instrument, packed_by_audience[name], item_indices
        ).reshape(shape[1:])
    reported_counts /= np.prod(
        [instrument.noise_model.items[index].subset_size for index in item_indices]
    )

    def apply_noise(table: FloatArray) -> FloatArray:
        for axis, index in enumerate(item_indices, start=1):
            noise = instrument.noise_model.items[index]
            inclusions = noise.signal * table + noise.if_false * table.sum(axis, keepdims=True)
            table = inclusions / noise.subset_size
        return table

    table = np.ones(shape) * structural_zeros.compute_feasible_cell_mask(
        instrument.guarantees, variables
    )
    for _ in range(MAX_ITERATIONS):
        table, previous_table = table * apply_noise(reported_counts / apply_noise(table)), table
        if np.abs(table - previous_table).max() < CONVERGENCE_TOLERANCE * table.sum():
            break
    return table
