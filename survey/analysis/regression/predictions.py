"""Compute predicted shares: the outcome's prevalence if everyone had one value of a predictor."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from survey.analysis.regression.design_matrix import DesignMatrix, Predictor
from survey.analysis.regression.likelihood import ObjectivePoint
from survey.common.array_types import FloatArray

PREDICTION_COLUMNS = ["predictor", "level", "reference", "step", "share", "reference_share"]


class PredictorLevel(NamedTuple):
    """One value of a predictor, and its contribution to the log-odds."""

    label: str
    log_odds_effect: float


class LevelContrast(NamedTuple):
    """The two values of a predictor whose predicted shares are compared."""

    level: PredictorLevel
    reference: PredictorLevel
    # For a slope, the round increment for which pages show the odds ratio.
    step: float = math.nan


def build_prediction_table(
    optimum: ObjectivePoint, matrix: DesignMatrix, cell_sizes: FloatArray
) -> pd.DataFrame:
    """Return one row per coefficient, with the predicted shares at a level and at its reference.

    Each respondent keeps their own values of the other predictors. `cell_sizes` has the weighted
    number of respondents in each modelled class and row.
    """
    modelled_class_count = matrix.columns.shape[2]
    coefficients = (
        matrix.coefficient_transform @ optimum.parameters[: len(matrix.coefficient_names)]
    )
    log_odds = optimum.model.compute_log_odds(optimum.parameters)[:, :modelled_class_count]
    predictors = list(
        dict.fromkeys(
            predictor for column_levels in matrix.predictor_levels for predictor, _ in column_levels
        )
    )
    population_weights = reduce(
        np.multiply,
        (predictor.prediction_weights for predictor in predictors),
        cell_sizes,
    )
    population_weights = np.broadcast_to(population_weights, log_odds.shape).ravel()
    population_weights = population_weights / population_weights.sum()

    def compute_mean(values: FloatArray) -> float:
        return float(np.broadcast_to(values, log_odds.shape).ravel() @ population_weights)

    rows: list[dict[str, object]] = [
        {"predictor": _format_term_title(column_levels) or name, "level": "", "reference": ""}
        for name, column_levels in zip(
            matrix.coefficient_names, matrix.predictor_levels, strict=True
        )
    ]
    for predictor in predictors:
        levels_by_column = {
            index: column_levels
            for index, column_levels in enumerate(matrix.predictor_levels)
            if predictor in dict(column_levels)
        }
        # In an interaction, no single coefficient represents a predictor's effect.
        if any(len(column_levels) > 1 for column_levels in levels_by_column.values()):
            continue
        if predictor.levels:
            level_indices = {index: level for index, ((_, level),) in levels_by_column.items()}
            effects = np.zeros(len(predictor.levels))
            effects[list(level_indices.values())] = coefficients[list(level_indices)]
            base_log_odds = log_odds - effects[predictor.values]
            predictor_levels = list(map(PredictorLevel, predictor.levels, effects))
            contrasts = {
                index: LevelContrast(predictor_levels[level], predictor_levels[0])
                for index, level in level_indices.items()
            }
        else:
            (index,) = levels_by_column
            base_log_odds = log_odds - coefficients[index] * predictor.values
            mean = compute_mean(predictor.values)
            standard_deviation = math.sqrt(abs(compute_mean((predictor.values - mean) ** 2)))
            contrasts = {
                index: _build_slope_contrast(
                    predictor, coefficients[index], mean, standard_deviation
                )
            }
        shares = {
            level: min(
                max(
                    compute_mean(scipy.special.expit(base_log_odds + level.log_odds_effect)),
                    0,
                ),
                1,
            )
            for level in {
                endpoint
                for contrast in contrasts.values()
                for endpoint in (contrast.level, contrast.reference)
            }
        }
        for index, (level, reference, step) in contrasts.items():
            rows[index] = {
                "predictor": predictor.title or predictor.name,
                "level": level.label,
                "reference": reference.label,
                "step": step,
                "share": shares[level],
                "reference_share": shares[reference],
            }
    return pd.DataFrame(rows, columns=PREDICTION_COLUMNS)


def _format_term_title(column_levels: Sequence[tuple[Predictor, int]]) -> str:
    return " × ".join(
        f"{predictor.levels[level]} (against {predictor.levels[0]})"
        if predictor.levels
        else predictor.title or predictor.name
        for predictor, level in column_levels
    )


def _build_slope_contrast(
    predictor: Predictor, slope: float, mean: float, standard_deviation: float
) -> LevelContrast:
    """Contrast round values about one standard deviation above and below `mean`.

    For a 0/1 predictor, contrast Yes with No.
    """
    values = predictor.values
    if ((values == 0) | (values == 1)).all():
        return LevelContrast(PredictorLevel("Yes", slope), PredictorLevel("No", 0.0))
    exponent = math.floor(math.log10(2 * standard_deviation or 1))
    unrounded_endpoints = np.clip(
        [mean + standard_deviation, mean - standard_deviation], values.min(), values.max()
    )
    endpoints = unrounded_endpoints.round(
        -exponent if 2 * standard_deviation >= 4 * 10.0**exponent else 1 - exponent
    ).tolist()
    high, low = (PredictorLevel(f"{endpoint:,.12g}", slope * endpoint) for endpoint in endpoints)
    return LevelContrast(high, low, 10.0**exponent)
