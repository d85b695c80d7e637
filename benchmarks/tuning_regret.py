"""Measure regret against ε for each private tuning method.

Run from the repository: python -m benchmarks.tuning_regret [RUNS]
"""

import random
import sys
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from examples import private_tuning as digits
from survey.central.assumptions import ConvexAssumption, GaussianAssumption
from survey.central.mechanisms import sample_exponential_mechanism
from survey.central.tuning import ACCURACY_PRIOR, TuningResult, tune, tune_convex, tune_gaussian

EPSILONS = (0.1, 0.3, 1, 3, 10, 100)
EVALUATION_COUNT = 10
SENSITIVITY = 1 / digits.RECORDS
PENALTIES = np.logspace(-4, 0, 17).tolist()


@cache
def compute_parity_score(penalty: float) -> float:
    """Return the mean probability that a logistic model assigns to a digit's true parity."""
    train_features, secret_features = (
        normalize(images - 0.3) for images in (digits.train_images, digits.secret_images)
    )
    model = LogisticRegression(C=1 / (penalty * len(train_features)), fit_intercept=False, tol=1e-8)
    probabilities = model.fit(train_features, digits.train_digits % 2).predict_proba(
        secret_features
    )
    return probabilities[np.arange(len(secret_features)), digits.secret_digits % 2].mean()


def select_among_random_settings(epsilon: float) -> TuningResult:
    """Select privately among random settings, as a baseline without Bayesian optimization.

    The selection spends ε/2. Releasing the score would spend the other half.
    """
    settings = random.sample(digits.SETTINGS, EVALUATION_COUNT)
    scores = np.array([digits.accuracy(setting) for setting in settings])
    selected_index = sample_exponential_mechanism(scores, SENSITIVITY, epsilon / 2)
    return TuningResult(settings[selected_index], np.nan, np.nan, epsilon)


def print_regrets(
    score: Callable,
    settings: Sequence,
    methods: dict[str, Callable[[float], TuningResult]],
    run_count: int,
) -> None:
    scores = np.array([score(setting) for setting in settings])
    print(
        f"\nBest score {scores.max():.3f}; a random pick loses {scores.max() - scores.mean():.3f}"
    )
    print("\n| ε |", " | ".join(methods), "|")
    print("| --- " * (len(methods) + 1) + "|")
    for epsilon in EPSILONS:
        cells = []
        for method in methods.values():
            results = [method(epsilon) for _ in range(run_count)]
            regrets = scores.max() - np.array([score(result.setting) for result in results])
            cell = f"{regrets.mean():.3f} ± {regrets.std(ddof=1) / run_count**0.5:.3f}"
            bound = results[0].error_bound
            cells.append(cell if np.isnan(bound) else f"{cell} ({bound:.3g})")
        print(f"| {epsilon} |", " | ".join(cells), "|", flush=True)


def main(run_count: int) -> None:
    def make_default_tuner(score: Callable, settings: Sequence) -> Callable[[float], TuningResult]:
        return lambda epsilon: tune(
            score, settings, sensitivity=SENSITIVITY, epsilon=epsilon, evaluations=EVALUATION_COUNT
        )

    # The most favourable assumption for the paper's method: one record changes almost nothing.
    gaussian_assumption = GaussianAssumption(ACCURACY_PRIOR, correlation=0.99999, noise=0)
    methods = {
        "`tune`": make_default_tuner(digits.accuracy, digits.SETTINGS),
        "`tune_gaussian`": lambda epsilon: tune_gaussian(
            digits.accuracy,
            digits.SETTINGS,
            gaussian_assumption,
            epsilon=epsilon,
            delta=1e-5,
            evaluations=EVALUATION_COUNT,
        ),
        "one pick among 10 random settings": select_among_random_settings,
    }
    print_regrets(digits.accuracy, digits.SETTINGS, methods, run_count)

    # Records of length 1 make the logistic loss 1-Lipschitz, and the probability 1/4-Lipschitz.
    convex_assumption = ConvexAssumption(
        training_lipschitz=1, score_lipschitz=0.25, sensitivity=SENSITIVITY
    )
    tune_exponent = make_default_tuner(
        lambda exponent: compute_parity_score(10**exponent), np.log10(PENALTIES)
    )

    def tune_on_log_scale(epsilon: float) -> TuningResult:
        result = tune_exponent(epsilon)
        return TuningResult(10**result.setting, result.score, result.error_bound, epsilon)

    methods = {
        "`tune`": tune_on_log_scale,
        "`tune_convex`": lambda epsilon: tune_convex(
            compute_parity_score,
            PENALTIES,
            convex_assumption,
            epsilon=epsilon,
            evaluations=EVALUATION_COUNT,
        ),
    }
    print_regrets(compute_parity_score, PENALTIES, methods, run_count)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
