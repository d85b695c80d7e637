"""Measure the coverage of regression intervals on a trustee's counts.

python -m benchmarks.trustee_regression [RUNS]
"""

import sys

import numpy as np
from scipy.special import expit

import survey
from benchmarks.measuring import print_markdown_table
from tests.harness.counted_reports import make_counted_reports
from tests.harness.factories import make_choice, make_instrument, make_yes_no

INSTRUMENT = make_instrument(
    make_choice(background=True),
    make_yes_no("remote", background=True),
    make_yes_no(),
    make_yes_no("told", show_if={"smokes": ["Yes"]}),
    trustee={"name": "The works council"},
    audiences=["A", "B"],
)
TRUE_COEFFICIENTS = {
    "smokes ~ audience + faculty + remote": [-1.0, 0.5, 0.8, 0.0, -0.6],
    "told ~ remote": [-0.8, 1.0],
}


def simulate_reports(respondent_count: int, rng):
    faculty, audience = (
        rng.integers(3, size=respondent_count),
        rng.integers(2, size=respondent_count),
    )
    remote = rng.random(respondent_count) < 0.3 + 0.15 * faculty
    matrices = ([1, audience, faculty == 1, faculty == 2, remote], [1, remote])
    smokes, has_reported = (
        rng.random(respondent_count) < expit(sum(map(np.multiply, coefficients, columns)))
        for coefficients, columns in zip(TRUE_COEFFICIENTS.values(), matrices, strict=True)
    )
    answers = {"faculty": faculty, "remote": remote, "smokes": smokes, "told": has_reported}
    return make_counted_reports(INSTRUMENT, rng, ["faculty", "remote"], audience, **answers)


def measure_coverage(formula: str, respondent_count: int, run_count: int) -> str:
    rng, truth = np.random.default_rng(respondent_count), TRUE_COEFFICIENTS[formula]
    tables = (
        survey.regress_reports(simulate_reports(respondent_count, rng), formula)
        for _ in range(run_count)
    )
    coverage = np.mean([(t["ci_low"] <= truth) & (t["ci_high"] >= truth) for t in tables], axis=0)
    return f"{100 * coverage.min():.1f} to {100 * coverage.max():.1f}"


def main(run_count: str = "1000") -> None:
    print_markdown_table(
        ["model", "n", "coverage of its coefficients, %"],
        (
            [formula, size, measure_coverage(formula, size, int(run_count))]
            for formula in TRUE_COEFFICIENTS
            for size in (300, 2000)
        ),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
