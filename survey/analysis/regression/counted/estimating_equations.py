"""The estimating equations of a logistic regression on a trustee's counts.

Stratum s has unbiased totals Y of Yes and N of people who answered. Its reports have the debiased
weight A[s, c] in the true cell c, which has predictors x and the share of Yes μ = expit(x · β).
Background noise is independent of the outcome's noise and of the dummies, so at the true β

    U(β) = Σ_s Σ_c A[s, c] · x · (Y − N · μ) = Σ_s (g · Y − h · N)

has expectation 0, where g = Σ_c A · x and h = Σ_c A · x · μ. No total need be positive. Its
variance V sums g·gᵀ, −(g·hᵀ + h·gᵀ) and h·hᵀ over the strata, times the second moments of Y and N.
Those come from sampling, from the browser's noise and from the dummies.

The score statistic Q = Uᵀ V⁻¹ U is 0 at a solution, where half its Hessian is the inverse of the
sandwich variance. −Q/2 takes the role of a log-likelihood, so that profiling it inverts the score
test (Stock and Wright's S statistic). Unlike a quasi-likelihood, it is bounded if Y is negative.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from survey.analysis.intervals.simplex_projection import project_to_simplex
from survey.analysis.regression.counted.cells import Cells
from survey.analysis.regression.likelihood import LogisticModel
from survey.common.array_types import FloatArray
from survey.privacy.noise_model import CountedItemNoise

# Added to the diagonal of V, which is singular if there are fewer strata than coefficients.
VARIANCE_OFFSET = 1e-6


@dataclass(frozen=True, eq=False)
class OutcomeTotals:
    """Each stratum's totals of a binary outcome. Second moments are those of Y·Y, Y·N and N·N."""

    yes_totals: FloatArray
    answered_totals: FloatArray
    # The same, constrained to possible values. Only variances use these.
    fitted_yes_totals: FloatArray
    fitted_answered_totals: FloatArray
    # Shape: (stratum, moment). The second moments if everyone who answered said No.
    base_moments: FloatArray
    # The change in the second moments for each person who says Yes instead.
    moments_per_yes: FloatArray

    @classmethod
    def from_paths(
        cls, noise: CountedItemNoise, path_totals: FloatArray, is_no: FloatArray, is_yes: FloatArray
    ) -> Self:
        """Merge the debiased `path_totals` (stratum, path) by the 0/1 indicators of No and Yes."""
        is_answered = is_no + is_yes
        # Var(N − Y) gives the covariance of Y and N, by polarization.
        scores = np.array([is_yes, is_no, is_answered])
        polarization = np.array([[1, 0, 0], [0.5, -0.5, 0.5], [0, 0, 1]])
        path_moments = polarization @ (scores**2 + noise.compute_score_noise_variance(scores))
        dummy_moments = polarization @ noise.compute_dummy_cumulants(np.ones(1), scores)[0]
        # The paths of one class (No, Yes, excluded) all have the same moments.
        classes = np.array([is_no, is_yes, 1 - is_answered])
        classes = classes[: 3 if classes[2].any() else 2]
        class_moments = path_moments.T[classes.argmax(1)]
        class_totals = path_totals @ classes.T
        fitted_totals = np.array(
            [
                size * project_to_simplex(totals / size) if size > 0.5 else np.zeros_like(totals)
                for totals, size in zip(class_totals, class_totals.sum(1), strict=True)
            ]
        )
        moments_per_yes = class_moments[1] - class_moments[0]
        fitted_moments = fitted_totals @ class_moments + dummy_moments
        return cls(
            class_totals[:, 1],
            class_totals[:, :2].sum(1),
            fitted_totals[:, 1],
            fitted_totals[:, :2].sum(1),
            fitted_moments - fitted_totals[:, [1]] * moments_per_yes,
            moments_per_yes,
        )


@dataclass(frozen=True, eq=False)
class EstimatingEquations(LogisticModel):
    """The data that define Q. `outcome_columns` has a row for each cell."""

    cells: Cells
    totals: OutcomeTotals
    # Each cell's share of Yes in a pilot fit. At these shares, V is the empirical variance.
    pilot_shares: FloatArray
    # If true, V is evaluated at `pilot_shares` for every β.
    has_fixed_variance: bool

    @cached_property
    def cell_sizes(self) -> FloatArray:
        """The unbiased weighted number of people who answered, in each cell."""
        return self.totals.answered_totals @ self.cells.weights

    @cached_property
    def yes_loadings(self) -> FloatArray:
        """g, with shape (stratum, coefficient)."""
        return self.cells.weights @ self.flat_outcome_columns.T


class ScorePoint:
    """−Q/2 evaluated at `parameters`, as an `ObjectivePoint`."""

    def __init__(self, model: EstimatingEquations, parameters: FloatArray) -> None:
        self.model, self.parameters = model, parameters
        columns, totals = model.flat_outcome_columns, model.totals
        self.shares: FloatArray = scipy.special.expit(parameters @ columns)
        variance_shares = model.pilot_shares if model.has_fixed_variance else self.shares
        # As in Wilson's interval, the variance is that under the tested β: each stratum's number
        # of Yes moves with the shares of the cells that its senders are probably in.
        yes_totals = totals.fitted_yes_totals + totals.fitted_answered_totals * (
            model.cells.posteriors @ (variance_shares - model.pilot_shares)
        )
        clipped_totals = yes_totals.clip(0, totals.fitted_answered_totals)
        self._is_unclipped = clipped_totals == yes_totals
        self._moments = (totals.base_moments + np.outer(clipped_totals, totals.moments_per_yes)).T
        g = model.yes_loadings
        h = self._answered_loadings = model.cells.weights @ (columns * variance_shares).T
        yy, yn, nn = self._moments
        variance = (g.T * yy - h.T * yn) @ g + (h.T * nn - g.T * yn) @ h
        self._variance = variance + VARIANCE_OFFSET * np.eye(len(parameters))
        residuals = totals.yes_totals @ g - columns @ (model.cell_sizes * self.shares)
        self._multipliers = np.linalg.solve(self._variance, residuals)
        self.log_likelihood = -float(residuals @ self._multipliers) / 2
        self.penalized_log_likelihood = (
            self.log_likelihood - model.ridge_penalty * float(parameters @ parameters) / 2
        )

    def with_parameters(self, parameters: FloatArray) -> Self:
        return type(self)(self.model, parameters)

    @cached_property
    def _log_odds_derivatives(self) -> FloatArray:
        """The derivative of −Q/2 in each cell's log-odds, through U and through V."""
        model = self.model
        cell_multipliers = self._multipliers @ model.flat_outcome_columns
        derivatives: FloatArray = cell_multipliers * model.cell_sizes
        if not model.has_fixed_variance:
            g = model.yes_loadings @ self._multipliers
            h = self._answered_loadings @ self._multipliers
            _, yn, nn = self._moments
            derivatives += cell_multipliers * ((nn * h - yn * g) @ model.cells.weights)
            per_yes = model.totals.moments_per_yes @ np.array([g**2, -2 * g * h, h**2]) / 2
            derivatives += (
                per_yes * self._is_unclipped * model.totals.fitted_answered_totals
            ) @ model.cells.posteriors
        return derivatives * self.shares * (1 - self.shares)

    @cached_property
    def gradient(self) -> FloatArray:
        """The gradient of `penalized_log_likelihood`."""
        return (
            self.model.flat_outcome_columns @ self._log_odds_derivatives
            - self.model.ridge_penalty * self.parameters
        )

    @cached_property
    def information(self) -> FloatArray:
        """The Gauss-Newton approximation to the negative Hessian of `penalized_log_likelihood`.

        It includes the curvature of expit where that is positive, which vanishes at a solution.
        """
        columns = self.model.flat_outcome_columns
        jacobian = columns * (self.model.cell_sizes * self.shares * (1 - self.shares)) @ columns.T
        link_curvatures = np.maximum(self._log_odds_derivatives * (2 * self.shares - 1), 0)
        information: FloatArray = jacobian @ np.linalg.solve(self._variance, jacobian)
        information += columns * link_curvatures @ columns.T
        return information + self.model.ridge_penalty * np.eye(len(columns))
