"""GP-UCB search over a finite list of settings. It adds no privacy noise: see tuning.py."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from survey.common.array_types import FloatArray


def compute_confidence_width(setting_count: int, step: int, failure_probability: float) -> float:
    """Return √β_t, the half-width of the confidence band at `step`, in posterior deviations.

    With probability at least 1 − `failure_probability`, every setting's score is within this many
    posterior standard deviations of its posterior mean, at every step.
    """
    return math.sqrt(
        2 * math.log(setting_count * (step * math.pi) ** 2 / (6 * failure_probability))
    )


@dataclass(frozen=True)
class GaussianProcess:
    """A Gaussian process of zero mean and unit variance, observed with noise."""

    points: FloatArray
    length_scale: float
    noise_std: float

    def compute_posterior(
        self, observed_indices: list[int], scores: list[float]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the posterior mean and standard deviation at every point."""
        # No optimizer and no normalize_y: a kernel fitted to the scores would leak them.
        model = GaussianProcessRegressor(
            RBF(self.length_scale, "fixed"), alpha=self.noise_std**2, optimizer=None
        )
        if observed_indices:
            model.fit(self.points[observed_indices], scores)
        mean, posterior_std = model.predict(self.points, return_std=True)
        return mean, posterior_std

    def run_ucb_search(
        self, observe_score: Callable[[int], float], step_count: int, failure_probability: float
    ) -> tuple[list[int], list[float]]:
        """Evaluate the point with the highest upper confidence bound, `step_count` times.

        Return the evaluated indices and their scores.
        """
        evaluated_indices: list[int] = []
        scores: list[float] = []
        for step in range(1, step_count + 1):
            mean, posterior_std = self.compute_posterior(evaluated_indices, scores)
            confidence_width = compute_confidence_width(len(self.points), step, failure_probability)
            evaluated_indices.append(int(np.argmax(mean + confidence_width * posterior_std)))
            scores.append(observe_score(evaluated_indices[-1]))
        return evaluated_indices, scores

    def compute_information_gain_bound(self, step_count: int) -> float:
        """Return an upper bound on γ_T, the maximum information gain of `step_count` observations.

        It depends on no score.
        """
        evaluated_indices: list[int] = []
        information_gains = []
        for _ in range(step_count):
            _, posterior_std = self.compute_posterior(
                evaluated_indices, [0.0] * len(evaluated_indices)
            )
            evaluated_indices.append(int(np.argmax(posterior_std)))
            information_gains.append(math.log1p((posterior_std.max() / self.noise_std) ** 2) / 2)
        # Greedy selection attains 1 − 1/e of the maximum, and no gain exceeds the first.
        return min(sum(information_gains) / (1 - 1 / math.e), step_count * information_gains[0])
