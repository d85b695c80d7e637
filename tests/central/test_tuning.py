import math

import numpy as np
import pytest

from survey.central import tuning
from survey.central.assumptions import ConvexAssumption, GaussianAssumption, Prior
from survey.central.mechanisms import LaplaceMechanism, sample_exponential_mechanism
from survey.central.tuning import ACCURACY_PRIOR, tune, tune_convex, tune_gaussian
from survey.errors import SurveyError

GRID = list(range(11))
GAUSSIAN_ASSUMPTION = GaussianAssumption(ACCURACY_PRIOR, correlation=0.999, noise=0)
CONVEX_ASSUMPTION = ConvexAssumption(1, 1, sensitivity=0.01)


def compute_peaked_score(setting):
    return 0.9 - abs(setting - 7) / 20


@pytest.fixture
def mechanism_calls(monkeypatch):
    """Record the sensitivity and the ε of every call to a mechanism."""
    calls = []

    class RecordingLaplaceMechanism(LaplaceMechanism):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.arguments = arguments

        def add_noise(self, value):
            calls.append(self.arguments)
            return super().add_noise(value)

    def record_selection(utilities, *arguments):
        calls.append(arguments)
        return sample_exponential_mechanism(utilities, *arguments)

    monkeypatch.setattr(tuning, "LaplaceMechanism", RecordingLaplaceMechanism)
    monkeypatch.setattr(tuning, "sample_exponential_mechanism", record_selection)
    return calls


@pytest.mark.parametrize(
    "run_tuning",
    [
        lambda: tune(compute_peaked_score, GRID, sensitivity=0.001, epsilon=1e6),
        lambda: tune_gaussian(
            compute_peaked_score, GRID, GAUSSIAN_ASSUMPTION, epsilon=1e6, delta=1e-5
        ),
        lambda: tune_convex(compute_peaked_score, GRID[4:], CONVEX_ASSUMPTION, epsilon=1e6),
    ],
    ids=["default", "gaussian", "convex"],
)
def test_each_method_finds_the_maximum_at_large_epsilon(run_tuning):
    result = run_tuning()
    assert result.setting == 7
    assert result.score == pytest.approx(0.9, abs=0.005)


def test_tune_divides_epsilon_equally_among_evaluations(mechanism_calls):
    result = tune(compute_peaked_score, GRID, sensitivity=0.01, epsilon=1, evaluations=5)
    assert mechanism_calls == [(0.01, pytest.approx(0.2))] * 5
    assert result.delta == 0
    assert result.error_bound == pytest.approx(0.05 * math.log(100))


def test_tune_depends_only_on_noisy_scores(monkeypatch):
    def tune_with_fixed_noise(score):
        noisy_scores = iter(np.random.default_rng(0).random(10))
        monkeypatch.setattr(LaplaceMechanism, "add_noise", lambda self, value: next(noisy_scores))
        return tune(score, GRID, sensitivity=0.01, epsilon=1)

    assert tune_with_fixed_noise(compute_peaked_score) == tune_with_fixed_noise(
        lambda setting: -compute_peaked_score(setting)
    )


def test_tune_gaussian_splits_epsilon_and_delta_between_setting_and_score(mechanism_calls):
    tune_gaussian(
        compute_peaked_score, GRID, GAUSSIAN_ASSUMPTION, epsilon=1, delta=1e-5, evaluations=3
    )
    (mean_sensitivity, setting_epsilon), (_, score_epsilon) = mechanism_calls
    beta = 2 * math.log(11 * 4**2 * math.pi**2 / 1e-5)
    assert mean_sensitivity == pytest.approx(
        2 * math.sqrt(beta) + 2 * math.sqrt(0.001 * math.log(66e5))
    )
    assert setting_epsilon == 0.5
    assert score_epsilon == 0.5


def test_tune_convex_sensitivity_covers_the_whole_penalty_range(mechanism_calls):
    tune_convex(compute_peaked_score, [2, 3, 4], CONVEX_ASSUMPTION, epsilon=1, evaluations=2)
    assert mechanism_calls == [(pytest.approx(0.26), 0.5)] * 2


def test_tuple_settings_with_a_constant_coordinate_are_supported():
    result = tune(sum, [(0, 0.5), (0.4, 0.5)], sensitivity=1e-6, epsilon=1, evaluations=4)
    assert result.setting == (0.4, 0.5)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: tune(compute_peaked_score, [], sensitivity=1, epsilon=1), "number of settings"),
        (lambda: tune(compute_peaked_score, ["rbf"], sensitivity=1, epsilon=1), "finite number"),
        (
            lambda: tune(compute_peaked_score, [(1, 2), (3,)], sensitivity=1, epsilon=1),
            "same length",
        ),
        (lambda: tune(compute_peaked_score, GRID, sensitivity=0, epsilon=1), "sensitivity"),
        (lambda: tune(compute_peaked_score, GRID, sensitivity=1, epsilon=math.nan), "epsilon"),
        (
            lambda: tune(compute_peaked_score, GRID, sensitivity=1, epsilon=1, evaluations=0),
            "evaluations",
        ),
        (lambda: tune(lambda _: math.nan, GRID, sensitivity=1, epsilon=1), "score function"),
        (
            lambda: tune_gaussian(
                compute_peaked_score, GRID, GAUSSIAN_ASSUMPTION, epsilon=1, delta=0
            ),
            "delta",
        ),
        (
            lambda: tune_convex(compute_peaked_score, GRID, CONVEX_ASSUMPTION, epsilon=1),
            "smallest penalty",
        ),
        (
            lambda: tune_convex(compute_peaked_score, [(1, 2)], CONVEX_ASSUMPTION, epsilon=1),
            "one number",
        ),
        (lambda: GaussianAssumption(ACCURACY_PRIOR, 1.1, 0), "correlation"),
        (lambda: Prior(0, 0, 1), "spread"),
    ],
)
def test_invalid_argument_is_named_in_the_error(invalid_call, message):
    with pytest.raises(SurveyError, match=message):
        invalid_call()
