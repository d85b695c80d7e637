"""View model for a regression: odds ratios on one logarithmic axis, and predicted shares."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from survey.analysis.regression.design_matrix import INTERCEPT_NAME
from survey.web.researcher.results.chart_models import ChartLine, IntervalChart

# The axis runs from 1 / limit to limit, for the smallest limit that covers every interval.
ODDS_RATIO_AXIS_LIMITS = (1.44, 2.25, 4, 9, 16, 100)


@dataclass(frozen=True)
class ForestPlotRow:
    """One effect in a forest plot: its log odds ratio and its labelled predicted shares."""

    predictor: str
    # The reference category has a line of its own, with no odds ratio.
    line: ChartLine
    predicted_shares: list[tuple[str, float]]

    @property
    def is_reference(self) -> bool:
        return math.isnan(self.line.estimate)

    @property
    def is_uninformative(self) -> bool:
        """Whether the interval extends beyond both ends of the widest axis."""
        return min(-self.line.ci_low, self.line.ci_high) > math.log(ODDS_RATIO_AXIS_LIMITS[-1])


def build_forest_plot(table: pd.DataFrame) -> tuple[IntervalChart, list[ForestPlotRow]]:
    """Return the axis (a chart with no lines) and the rows of a regression `table`, in log odds."""
    plot_rows: list[ForestPlotRow] = []
    for row in table[table["term"] != INTERCEPT_NAME].to_dict("records"):
        predictor = row["predictor"]
        if row["level"] and math.isnan(row["step"]):
            is_first_level = not plot_rows or plot_rows[-1].predictor != predictor
            if is_first_level and row["reference"] != row["level"]:
                reference = ChartLine(row["reference"], math.nan, 0, 0)
                plot_rows.append(
                    ForestPlotRow(predictor, reference, [("", row["reference_share"])])
                )
            plot_rows.append(_build_effect_row(row, row["level"], 1, [("", row["share"])]))
        elif row["level"]:
            predicted_shares = [
                (row["reference"], row["reference_share"]),
                (row["level"], row["share"]),
            ]
            plot_rows.append(
                _build_effect_row(
                    row, f"Each {row['step']:,.12g} more", row["step"], predicted_shares
                )
            )
        else:
            plot_rows.append(_build_effect_row(row | {"predictor": ""}, predictor, 1, []))
    absolute_limits = np.abs(
        [[plot_row.line.ci_low, plot_row.line.ci_high] for plot_row in plot_rows] or [[0]]
    )
    max_odds_ratio = math.exp(min(absolute_limits.max(), math.log(ODDS_RATIO_AXIS_LIMITS[-1])))
    axis_limit = math.log(
        next(
            (limit for limit in ODDS_RATIO_AXIS_LIMITS if limit >= max_odds_ratio),
            ODDS_RATIO_AXIS_LIMITS[-1],
        )
    )
    return IntervalChart("odds", "", (-axis_limit, axis_limit), []), plot_rows


def _build_effect_row(
    row: Any, label: str, step: float, predicted_shares: list[tuple[str, float]]
) -> ForestPlotRow:
    """Return the plot row for an increase of `step` in the term of the regression table's `row`."""
    line = ChartLine(
        label, *(step * row[column] for column in ("coefficient", "ci_low", "ci_high"))
    )
    return ForestPlotRow(row["predictor"], line, predicted_shares)
