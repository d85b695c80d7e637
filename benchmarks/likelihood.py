"""Compare the squared error of the joint likelihood with that of debiasing each item separately.

python -m benchmarks.likelihood [RUNS]
"""

import sys

import numpy as np

import survey
from benchmarks.coverage import randomize_reports
from benchmarks.measuring import print_markdown_table
from survey.analysis.intervals.simplex_projection import project_to_simplex
from tests.harness.factories import make_choice, make_instrument, make_yes_no

PARENT_PREVALENCE = 0.15
REASON_SHARES = np.array([0.7, 0.2, 0.1])
ROW_SHARES, COLUMN_SHARES = (
    np.array([0.6, 0.2, 0.1, 0.05, 0.03, 0.02]),
    np.array([0.05, 0.1, 0.2, 0.4, 0.25]),
)
CROSSTAB_INSTRUMENT = make_instrument(make_choice("down", "abcdef"), make_choice("across", "abcde"))


def measure_follow_up_error_ratios(follow_up_count, run_count, rng, n=5000):
    """Return the ratio of squared errors, separate over joint, for a parent and for a follow-up."""
    follow_up_questions = [
        make_choice(f"why{index}", "abc", show_if={"smokes": ["Yes"]})
        for index in range(follow_up_count)
    ]
    instrument = make_instrument(make_yes_no(), *follow_up_questions)
    errors = []
    for _ in range(run_count):
        smokes = rng.random(n) < PARENT_PREVALENCE
        reasons = [
            np.where(smokes, rng.choice(3, n, p=REASON_SHARES), 3) for _ in follow_up_questions
        ]
        counts = randomize_reports(rng, instrument, _=[smokes, *reasons]).counts()
        report_rates = counts.total.option_counts / n
        parent_shares, reason_shares = (
            project_to_simplex(
                instrument.noise_model.items[index].debias(
                    report_rates[instrument.get_option_slice(index)]
                )
            )
            for index in (0, 1)
        )
        joint_estimates = survey.estimates(counts).estimate.to_numpy()
        true_shares = np.r_[PARENT_PREVALENCE, PARENT_PREVALENCE * REASON_SHARES]
        errors.append(
            [
                np.r_[parent_shares[1], reason_shares[:3]] - true_shares,
                joint_estimates[1:5] - true_shares,
            ]
        )
    separate_error, joint_error = np.square(errors).mean(axis=0)
    return separate_error[0] / joint_error[0], separate_error[1:].sum() / joint_error[1:].sum()


def measure_crosstab_error_ratio(run_count, rng, n=1000):
    """Return a crosstab's ratio of squared errors, and the mean totals of its first and last rows.

    The ratio is of simplex projection over the joint likelihood. The first row is the largest, and
    the last is the smallest.
    """
    true_shares = np.outer(ROW_SHARES, COLUMN_SHARES).ravel()
    errors = []
    extreme_row_totals = []
    for _ in range(run_count):
        answers = [rng.choice(len(shares), n, p=shares) for shares in (ROW_SHARES, COLUMN_SHARES)]
        cells = survey.crosstab(
            randomize_reports(rng, CROSSTAB_INSTRUMENT, _=answers), "down", "across"
        )[: true_shares.size]
        projected = project_to_simplex(cells.unbiased.to_numpy())
        errors.append([projected - true_shares, cells.estimate - true_shares])
        extreme_row_totals.append(
            cells.estimate.to_numpy().reshape(len(ROW_SHARES), -1).sum(axis=1)[[0, -1]]
        )
    separate_error, joint_error = np.square(errors).sum(axis=(0, 2))
    return separate_error / joint_error, np.mean(extreme_row_totals, axis=0)


def main(run_count: int = 2000) -> None:
    rng = np.random.default_rng(0)
    rows = []
    for follow_up_count in (1, 2):
        parent_ratio, follow_up_ratio = measure_follow_up_error_ratios(
            follow_up_count, run_count, rng
        )
        rows.append(
            [
                f"a parent; each of {follow_up_count} follow-up(s)",
                f"{parent_ratio:.2f}; {follow_up_ratio:.2f}",
            ]
        )
    rows.append(
        ["a 6 × 5 table, n = 1,000", f"{measure_crosstab_error_ratio(run_count // 4, rng)[0]:.2f}"]
    )
    largest, smallest = measure_crosstab_error_ratio(run_count // 4, rng, n=2000)[1]
    rows.append(["its rows of 60% and 2%, n = 2,000", f"mean {largest:.1%} and {smallest:.1%}"])
    print_markdown_table(["case", "ratio of squared errors"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
