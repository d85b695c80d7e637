import itertools
import math

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression

from survey.central.assumptions import ConvexAssumption, compute_gaussian_sensitivities
from survey.central.gp_ucb import GaussianProcess

POINTS = np.linspace(0, 1, 6)[:, None]
PROCESS = GaussianProcess(POINTS, length_scale=0.5, noise_std=0.3)
KERNEL = RBF(0.5)(POINTS)


def test_posterior_matches_the_closed_form_for_the_fixed_kernel():
    observed_indices = [0, 3, 3]
    scores = [40.0, -7.0, -9.0]
    weights = KERNEL[:, observed_indices] @ np.linalg.inv(
        KERNEL[np.ix_(observed_indices, observed_indices)] + 0.09 * np.eye(3)
    )
    mean, posterior_std = PROCESS.compute_posterior(observed_indices, scores)
    assert mean == pytest.approx(weights @ scores)
    assert posterior_std**2 == pytest.approx(1 - np.diag(weights @ KERNEL[observed_indices]))


def test_information_gain_bound_covers_every_observation_set():
    gains = [
        np.linalg.slogdet(np.eye(5) + KERNEL[np.ix_(observed_indices, observed_indices)] / 0.09)[1]
        / 2
        for observed_indices in itertools.combinations_with_replacement(range(6), 5)
    ]
    assert max(gains) <= PROCESS.compute_information_gain_bound(5) <= max(gains) / (1 - 1 / math.e)


def test_gaussian_sensitivities_match_the_documented_formulas():
    def compute_beta(t):
        return 2 * math.log(6 * t**2 * math.pi**2 / 0.01)

    c = 2 * math.sqrt(0.1 * math.log(6 * 6 / 0.01))
    q = 0.3 * math.sqrt(8 * math.log(12 * 5 / 0.01))
    omega = math.sqrt(
        8 / math.log(1 + 0.3**-2) * compute_beta(5) * PROCESS.compute_information_gain_bound(5) / 5
    )
    assert compute_gaussian_sensitivities(PROCESS, 0.9, 5, 0.01 / 6) == pytest.approx(
        (2 * math.sqrt(compute_beta(6)) + c, omega + c + q)
    )


def test_simulated_neighbouring_runs_stay_within_the_sensitivities():
    rng = np.random.default_rng(0)
    correlation = 0.5
    failure_probability = 1e-3
    mean_sensitivity, best_score_sensitivity = compute_gaussian_sensitivities(
        PROCESS, correlation, 4, failure_probability
    )

    def run_search(true_scores):
        observed_indices, scores = PROCESS.run_ucb_search(
            lambda index: rng.normal(true_scores[index], 0.3), 4, failure_probability
        )
        return PROCESS.compute_posterior(observed_indices, scores)[0], max(scores)

    covariance = np.kron([[1, correlation], [correlation, 1]], KERNEL)
    for paired_scores in rng.multivariate_normal(np.zeros(12), covariance, 15):
        (mean, best_score), (other_mean, other_best_score) = (
            run_search(paired_scores[:6]),
            run_search(paired_scores[6:]),
        )
        assert np.abs(mean - other_mean).max() <= mean_sensitivity
        assert abs(best_score - other_best_score) <= best_score_sensitivity


def test_logistic_model_scores_stay_within_the_convex_score_gap():
    # All records have the same gradient direction, which is close to the worst case.
    x = np.array([[1.0], [-1.0]])
    y = [1, 0]
    strong_penalty_scores, weak_penalty_scores = (
        LogisticRegression(C=1 / (2 * penalty), fit_intercept=False).fit(x, y).predict_proba(x)[0]
        for penalty in (4, 2)
    )
    neighbour_score = (99 * strong_penalty_scores[1] + strong_penalty_scores[0]) / 100
    score_gap = ConvexAssumption(1, 0.25, sensitivity=0.01).score_gap(2, 4)
    assert score_gap / 3 < weak_penalty_scores[1] - neighbour_score <= score_gap
