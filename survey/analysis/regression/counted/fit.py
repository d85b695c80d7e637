"""Fit a logistic regression of a protected outcome to the strata that a trustee has counted."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from survey.analysis.estimation.counted_estimates import StrataTable
from survey.analysis.intervals.score_intervals import compute_critical_value
from survey.analysis.regression import fit, inference
from survey.analysis.regression.counted.cells import Cells, build_cells
from survey.analysis.regression.counted.estimating_equations import (
    EstimatingEquations,
    OutcomeTotals,
    ScorePoint,
)
from survey.analysis.regression.design_matrix import DesignMatrix, Predictor, build_design_matrix
from survey.analysis.regression.formula import Factor, Formula
from survey.analysis.regression.misclassified_variable import MisclassifiedVariable
from survey.analysis.regression.optimizer import LocalMaximumError, maximize_likelihood
from survey.analysis.regression.predictions import build_prediction_table
from survey.analysis.reports import Reports
from survey.analysis.result import Result
from survey.analysis.weighting.counted_audiences import count_opened_reports
from survey.analysis.weighting.grouping_variables import AUDIENCE_VARIABLE_NAME
from survey.analysis.weighting.weighted_sums import Group
from survey.errors import SurveyError

SCORE_METHOD = "estimating equations, score (approximate)"
# A corrected share can be arbitrarily near 0 or 1, and its log-odds arbitrarily large. The fit is
# penalized if the data say less about some direction than the penalty does.
MIN_CURVATURE = fit.RIDGE_PENALTY
# Counts are integers, so groups can tie. A smaller coefficient is the optimizer's error around 0.
MIN_COEFFICIENT_STD_ERRORS = 1e-4


def fit_counted_regression(
    reports: Reports,
    formula: Formula,
    noisy_variables: Mapping[Factor, MisclassifiedVariable],
    groups: Mapping[str, Group],
    confidence: float,
    notes: list[str],
) -> Result:
    """Fit `formula` to the strata of the audiences in `groups`, as `fit_logistic_regression` does.

    `noisy_variables` has the counted outcome, and then the background predictors.
    """
    if not (report_count := sum(count_opened_reports(reports)[name] for name in groups)):
        raise SurveyError(
            f"“{formula.outcome.name}” is protected, and the trustee has not counted these reports "
            "yet, so there is nothing to fit."
        )
    outcome, *noisy_predictors = noisy_variables.values()
    strata_table = StrataTable(reports.instrument, reports.strata)
    audience_factors = [factor for factor in formula.factors if factor not in noisy_variables]
    cells = build_cells(
        strata_table, noisy_predictors, groups, split_by_audience=bool(audience_factors)
    )
    audience_indices, *level_indices = cells.level_indices
    audience = Predictor(AUDIENCE_VARIABLE_NAME, audience_indices, tuple(groups), title="Audience")
    predictors = {factor: audience.apply_option_indicator(factor) for factor in audience_factors}
    for variable, indices in zip(noisy_predictors, level_indices, strict=True):
        predictors[variable.factor] = variable.build_predictor(indices, is_latent=True)
    matrix = build_design_matrix(formula.terms, predictors, (1, 1, len(audience_indices)))
    model = _build_equations(matrix, cells, _compute_outcome_totals(strata_table, outcome))
    if model.cell_sizes.sum() <= 0:
        raise SurveyError(
            f"After correcting the counts for noise, none of these people seem to have answered "
            f"“{outcome.variable.name}”, so there is nothing to fit. It takes more reports."
        )
    optimum, penalty_note = _solve_equations(model, matrix)
    for _ in range(fit.MAX_FIT_ATTEMPTS):
        try:
            table = _build_coefficient_table(optimum, matrix, confidence)
        except LocalMaximumError as error:
            optimum = _minimize_score(optimum.with_parameters(error.better_point.parameters))
            continue
        is_weighted = any(group.is_weighted for group in groups.values())
        table = table.assign(
            n=report_count,
            log_likelihood=np.nan,
            confidence=confidence,
            method="weighted " * is_weighted + "penalized " * bool(penalty_note) + SCORE_METHOD,
        ).join(build_prediction_table(optimum, matrix, np.maximum(model.cell_sizes, 0)))
        return Result.from_table(
            table, [*notes, penalty_note, fit.describe_unbounded_intervals(table)]
        )
    raise fit.UnidentifiedModelError(notes)


def _compute_outcome_totals(table: StrataTable, outcome: MisclassifiedVariable) -> OutcomeTotals:
    noise_model, variable = table.instrument.noise_model, outcome.variable
    item_index = noise_model.counted_item_indices[variable.index]
    noise = noise_model.counted_items[item_index]
    membership = noise.build_membership_matrix(variable.index, len(variable.labels))
    is_no, is_yes = ((outcome.option_group_indices == level) @ membership for level in (0, 1))
    return OutcomeTotals.from_paths(noise, table.debiased_totals[item_index], is_no, is_yes)


def _build_equations(
    matrix: DesignMatrix, cells: Cells, totals: OutcomeTotals
) -> EstimatingEquations:
    """Return the equations of the pilot fit, whose variance is fixed at the pooled share of Yes."""
    is_included = cells.posteriors.any(axis=1)
    pooled_share = (totals.fitted_yes_totals[is_included].sum() + 0.5) / (
        totals.fitted_answered_totals[is_included].sum() + 1
    )
    pilot_shares = np.full(cells.weights.shape[1], pooled_share)
    return EstimatingEquations(matrix.columns, cells, totals, pilot_shares, has_fixed_variance=True)


def _solve_equations(
    model: EstimatingEquations, matrix: DesignMatrix
) -> tuple[ScorePoint, str | None]:
    """Return the solution. If there is none, return a penalized optimum and a note that says so."""
    zero_parameters = np.zeros(len(matrix.coefficient_names))
    pilot = _minimize_score(ScorePoint(model, zero_parameters))
    penalty_note = None
    if divergent_terms := fit.list_divergent_terms(pilot, matrix, MIN_CURVATURE):
        model = replace(model, ridge_penalty=fit.RIDGE_PENALTY)
        pilot = _minimize_score(ScorePoint(model, zero_parameters))
        penalty_note = (
            "This is a penalized fit. After correcting the counts for noise, the share among some "
            "people is outside 0 to 1, or too uncertain to settle "
            f"{fit.format_term_names(divergent_terms)}. So a light penalty draws the coefficients "
            "toward zero. Go by the intervals."
        )
    model = replace(model, pilot_shares=pilot.shares, has_fixed_variance=False)
    return _minimize_score(ScorePoint(model, pilot.parameters)), penalty_note


def _minimize_score(start_point: ScorePoint) -> ScorePoint:
    basis = np.eye(len(start_point.parameters))
    return maximize_likelihood(start_point, basis, fit.MIN_OBJECTIVE_GAIN)


def _build_coefficient_table(
    optimum: ScorePoint, matrix: DesignMatrix, confidence: float
) -> pd.DataFrame:
    """Return the coefficients, with sandwich standard errors and the score test's intervals."""
    contrasts = matrix.coefficient_transform
    sensitivities = np.linalg.solve(optimum.information, contrasts.T).T
    variances = (sensitivities * contrasts).sum(axis=1)
    critical_value = compute_critical_value(confidence)
    distances = [
        inference.profile_coefficient(optimum, contrast, sensitivity / variance, critical_value)
        for contrast, sensitivity, variance in zip(contrasts, sensitivities, variances, strict=True)
    ]
    coefficients, std_errors = contrasts @ optimum.parameters, np.sqrt(variances)
    coefficients[np.abs(coefficients) < MIN_COEFFICIENT_STD_ERRORS * std_errors] = 0
    return inference.tabulate_coefficients(
        matrix.coefficient_names,
        coefficients,
        std_errors,
        np.transpose(distances),
        inference.ASYMPTOTIC_DEGREES_OF_FREEDOM,
        confidence,
    )
