"""Cross-tabulate two randomized questions, and test them for association."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy

from survey.analysis.estimation.joint_distribution import JointReportDistribution
from survey.analysis.estimation.joint_mle import JointFit
from survey.analysis.intervals import interval_methods
from survey.analysis.intervals.score_intervals import compute_critical_value
from survey.analysis.reports import Reports
from survey.analysis.result import Result
from survey.analysis.weighting.population_margins import RawMargins
from survey.analysis.weighting.subpopulation import Subpopulation, SubpopulationFilters
from survey.analysis.weighting.weighted_sums import Group, WeightedSums, compute_weighted_sums
from survey.common.array_types import FloatArray
from survey.errors import SurveyError
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.instrument.structural_zeros import Block
from survey.questionnaire.models.variables import DECLINED_LABEL, describe_scale_values

MAX_CROSSTAB_CELLS = 1200
MAX_EXTENDED_BLOCK_CELLS, MAX_PROFILED_CELLS = 512, 64
# With fewer reports per cell, the χ² approximation of the test statistic is unreliable.
MIN_REPORTS_PER_CELL_FOR_TEST = 5
STRUCTURAL_DEPENDENCE_NOTE = (
    "There is no test of association, because the survey's own follow-ups or scores tie these two "
    "together. For two follow-ups, a regression compares those who answered both."
)


def crosstab(
    reports: Reports,
    rows: str,
    by: str,
    *,
    confidence: float = 0.95,
    where: SubpopulationFilters | None = None,
    weights: RawMargins | None = None,
    population: Mapping[str, float] | None = None,
    min_group_size: int = 0,
) -> Result:
    """Estimate the share of each pair of answers to the questions `rows` and `by`.

    The `joint` statistic is a share of all respondents, and `conditional` is a share of the row.
    Every result row repeats the test of association in `chi_square`, `df` and `p_value`. If the
    test does not apply, these are NaN and a note gives the reason.
    """
    interval_methods.check_confidence(confidence)
    instrument = reports.instrument
    row_variable, column_variable = map(instrument.get_categorical_variable, (rows, by))
    if row_variable == column_variable:
        raise SurveyError("Choose two different questions.")
    for variable in (row_variable, column_variable):
        if variable.index in instrument.noise_model.counted_item_indices:
            raise SurveyError(
                f"The trustee counts “{variable.name}” apart from the person who gave it, so "
                "it can't be in a table of two questions. Group its results by a background "
                "question instead."
            )
    if (cell_count := len(row_variable.labels) * len(column_variable.labels)) > MAX_CROSSTAB_CELLS:
        raise SurveyError(
            f"This table would have {cell_count:,} cells, and the maximum is "
            f"{MAX_CROSSTAB_CELLS:,}. Choose questions with fewer options."
        )
    subpopulation = Subpopulation(reports, where, weights, population, min_group_size)
    # A withheld option could be derived from the other options' cells, so reject the whole table.
    background_variables = [
        variable for variable in (row_variable, column_variable) if variable.is_background
    ]
    if (
        subpopulation.is_withheld
        or any(map(subpopulation.list_withheld_groups, background_variables))
        or {row_variable.source_name, column_variable.source_name}
        & set(subpopulation.withheld_questions)
    ):
        raise SurveyError(
            f"This table is withheld: it has a group of fewer than {min_group_size:,} people."
        )
    item_pair = (row_variable.index, column_variable.index)
    group = subpopulation.primary_group
    reduced_group = group.drop_factors(*item_pair)
    block = _extend_block(instrument, item_pair, reduced_group)
    (weighted_sums,), _ = compute_weighted_sums(reports, [reduced_group], list({item_pair, block}))
    if weighted_sums.totals[0] <= 0:
        scope_suffix = " from these people" if len(reports) else ""
        raise SurveyError(f"There are no reports{scope_suffix} yet.")

    # Filters and weights on the two questions themselves are applied as a factor for each cell.
    cell_factors = np.outer(
        *(
            group.item_factors.get(variable.index, np.ones(len(variable.labels)))
            for variable in (row_variable, column_variable)
        )
    )
    fit = JointFit(instrument, block, weighted_sums)
    labels = pd.MultiIndex.from_product(
        [row_variable.labels, column_variable.labels], names=["row", "column"]
    )
    statistic_tables = [
        labels.to_frame(index=False).assign(statistic=name, n=weighted_sums.report_count, **columns)
        for name, columns in _estimate_cell_shares(
            fit, cell_factors, compute_critical_value(confidence)
        ).items()
    ]
    test_result = {"chi_square": np.nan, "df": np.nan, "p_value": np.nan}
    test_note = None
    if instrument.guarantees.are_structurally_dependent(row_variable, column_variable):
        test_note = STRUCTURAL_DEPENDENCE_NOTE
    elif min(cell_factors.any(0).sum(), cell_factors.any(1).sum()) < 2:
        test_note = "There is no test of association, because the filter leaves one answer."
    elif (
        weighted_sums.totals[0] ** 2 / weighted_sums.totals[1:].sum()
        < MIN_REPORTS_PER_CELL_FOR_TEST * cell_count
    ):
        test_note = (
            f"A test of association takes {MIN_REPORTS_PER_CELL_FOR_TEST * cell_count:,} "
            "reports or more."
        )
    else:
        squared_weight_sums = (
            None
            if reduced_group.has_uniform_weights
            else fit.compute_marginal_table(fit.squared_weight_sums, cell_factors.size)
        )
        test_result = run_independence_test(
            instrument, item_pair, weighted_sums, cell_factors, squared_weight_sums
        )
    method = interval_methods.select_method_name(
        exact=False, anytime=False, weighted=group.is_weighted
    )
    table = pd.concat(statistic_tables, ignore_index=True).assign(
        confidence=confidence, method=method, **test_result
    )
    table = table[np.tile(cell_factors.ravel() > 0, len(statistic_tables))].reset_index(drop=True)
    unknown_notes = [
        f"The score “{variable.name}” is unknown for those who {variable.unknown_reason} that "
        f"could have changed it. In files, that option is called “{DECLINED_LABEL}”."
        for variable in (row_variable, column_variable)
        if variable.has_unknown_category
    ]
    return Result.from_table(
        table,
        [
            *subpopulation.notes,
            test_note,
            *describe_scale_values(row_variable, column_variable),
            *unknown_notes,
        ],
    )


def _extend_block(instrument: Instrument, item_pair: Block, group: Group) -> Block:
    """Return `item_pair` plus the items in their blocks, if the size limit and `group` allow.

    Reports on a follow-up carry information about its parent. `estimates` uses that information, so
    a crosstab must use it too for the two to agree.
    """
    block = item_pair
    for index in item_pair:
        related_indices = next(
            (candidate for candidate in instrument.blocks if index in candidate), ()
        )
        extended_block = tuple(dict.fromkeys(block + related_indices))
        if math.prod(
            instrument.get_table_shape(extended_block)
        ) <= MAX_EXTENDED_BLOCK_CELLS and not group.item_factors.keys() & set(extended_block):
            block = extended_block
    return block


def _estimate_cell_shares(
    fit: JointFit, cell_factors: FloatArray, z: float
) -> dict[str, dict[str, FloatArray]]:
    """Return the result columns of the `joint` and `conditional` statistics, for each cell.

    Each cell partitions the respondents into three categories: in the cell, elsewhere in its row,
    and in another row. Both statistics are ratios of the totals of those categories.
    """
    row_count, column_count = cell_factors.shape
    in_cell = np.eye(cell_factors.size)
    in_row = np.kron(np.eye(row_count), np.ones((column_count, column_count)))
    membership = np.stack([in_cell, in_row - in_cell, 1 - in_row], axis=1) * cell_factors.ravel()
    membership = membership[:, :, fit.compute_marginal_cell_indices(cell_factors.size)]
    moments = fit.compute_moments(membership)
    numerator = np.tile([1.0, 0, 0], (cell_factors.size, 1))
    columns_by_statistic = {}
    for name, denominator in (("joint", np.ones(3)), ("conditional", np.array([1.0, 1, 0]))):
        base_totals = moments.fitted_totals @ denominator
        estimate = moments.fitted_totals[:, 0] / np.where(
            base_totals > 1e-9 * base_totals.max(), base_totals, np.nan
        )
        limits = np.array(moments.compute_ratio_interval(numerator, denominator, (0, 1), z))
        # Skip logic or a filter can force a cell to be empty, or to be its entire base.
        is_empty = ~membership[:, 0].any(1)
        is_entire_base = ~(denominator[1:] @ membership[:, 1:]).any(1)
        limits[:, is_entire_base], estimate[is_entire_base] = 1, 1
        limits[:, is_empty], estimate[is_empty] = 0, 0
        if len(fit.fitted_totals) <= MAX_PROFILED_CELLS:
            for cell in np.flatnonzero(~is_empty & ~is_entire_base & np.isfinite(estimate)):
                ratio_arguments = (
                    membership[cell, 0],
                    denominator @ membership[cell],
                    estimate[cell],
                )
                limits[:, cell] = [
                    fit.compute_profile_limit(*ratio_arguments, limit, z)
                    for limit in limits[:, cell]
                ]
        unbiased, std_error = moments.estimate_ratio(numerator, denominator)
        columns_by_statistic[name] = {
            "estimate": estimate,
            "ci_low": np.fmin(limits[0], estimate),
            "ci_high": np.fmax(limits[1], estimate),
            "unbiased": unbiased,
            "std_error": std_error,
        }
    return columns_by_statistic


def run_independence_test(
    instrument: Instrument,
    item_pair: Block,
    weighted_sums: WeightedSums,
    cell_factors: FloatArray,
    squared_weight_sums: FloatArray | None = None,
) -> dict[str, float]:
    """Run a score test of the hypothesis that the two items' true answers are independent.

    With no binding budget and no weights, it equals Pearson's χ² test. For a weighted or filtered
    sample, pass the table `squared_weight_sums`. That table also counts respondents whom a filter
    excludes, so it need not be the product of its margins under the null hypothesis.
    """
    reported_sums = weighted_sums.block_sums[item_pair]
    distribution = JointReportDistribution(instrument.noise_model, item_pair)
    included_cells = np.ix_(cell_factors.any(1), cell_factors.any(0))
    # The linear map from the reported table to the shares of the true table.
    debias_matrix = (
        np.linalg.inv(distribution.inclusion_probabilities).reshape(*cell_factors.shape, -1)
        * cell_factors[..., None]
    )[included_cells]
    debias_matrix /= (debias_matrix @ reported_sums[0]).sum()
    joint = debias_matrix @ reported_sums[0]
    margins = joint.sum(1), joint.sum(0)
    residuals = (joint - np.outer(*margins))[:-1, :-1].ravel()
    # To first order, the residuals equal these contrasts of the table, whose null mean is zero.
    contrasts = np.kron(*((np.eye(len(margin)) - margin[:, None])[:-1] for margin in margins))
    contrasts = contrasts @ debias_matrix.reshape(joint.size, -1)
    if squared_weight_sums is None:
        row_sums, column_sums = (
            weighted_sums.compute_moments(instrument, index).squared_weight_sums.sum(0)
            for index in item_pair
        )
        squared_weight_sums = np.outer(row_sums, column_sums / column_sums.sum()).ravel()
    covariance = (
        contrasts @ distribution.compute_expected_pair_counts(squared_weight_sums) @ contrasts.T
    )
    statistic = float(residuals @ np.linalg.solve(covariance, residuals))
    return {
        "chi_square": statistic,
        "df": len(residuals),
        "p_value": float(scipy.special.chdtrc(len(residuals), statistic)),
    }
