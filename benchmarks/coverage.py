"""Measure by simulation the coverage of each kind of 95% interval for survey reports.

python -m benchmarks.coverage [RUNS [PART OF A NAME]]

Each function in TRIALS simulates one survey with sample size `n` and prevalence `p`, and returns a
result row and the true value that its interval should cover.
"""

import sys
from contextlib import suppress

import numpy as np

import survey
from benchmarks.measuring import print_markdown_table
from survey.analysis.reports import Reports
from survey.errors import SurveyError
from survey.privacy.sampler import randomize_answers
from survey.privacy.stochastic_rounding import round_stochastically
from tests.harness.factories import make_choice, make_instrument, make_number, make_yes_no

SAMPLE_SIZES = (30, 300, 5000)
PREVALENCES = (0.02, 0.4)
AUDIENCE_SETTINGS = {"audiences": ["A", "B"]}
YES_NO_INSTRUMENT = make_instrument(make_yes_no(), **AUDIENCE_SETTINGS)
LOW_NOISE_YES_NO_INSTRUMENT = make_instrument(make_yes_no(), epsilon=3, **AUDIENCE_SETTINGS)
OPTIONAL_YES_NO_INSTRUMENT = make_instrument(make_yes_no(optional=True))
SCALE_INSTRUMENT = make_instrument(make_choice(options="1234567", type="scale"))
NUMBER_INSTRUMENT, LOW_NOISE_NUMBER_INSTRUMENT = (
    make_instrument(make_number(max=1, epsilon=epsilon)) for epsilon in (1.1, 5)
)
OPTIONAL_NUMBER_INSTRUMENT = make_instrument(make_number(max=1, epsilon=2, optional=True))
GROUPED_INSTRUMENT = make_instrument(
    make_choice(background=True), make_yes_no(), make_choice("mood", "12345", type="scale")
)
SHOW_IF_SMOKES = {"show_if": {"smokes": ["Yes"]}}
ROUTED_INSTRUMENT, LOW_NOISE_ROUTED_INSTRUMENT = (
    make_instrument(
        make_yes_no(),
        make_choice("why", **SHOW_IF_SMOKES),
        make_number(max=1, **SHOW_IF_SMOKES),
        epsilon=epsilon,
    )
    for epsilon in (1.1, 4)
)
RAKING_INSTRUMENT = make_instrument(
    make_choice(background=True),
    make_yes_no("older", background=True),
    make_yes_no(),
    make_yes_no("daily", **SHOW_IF_SMOKES),
)
MARGINS = {"faculty": {"Arts": 30, "Law": 30, "Science": 40}, "older": {"No": 1, "Yes": 1}}
LARGE_CROSSTAB_INSTRUMENT = make_instrument(
    make_choice("down", "abcdef"), make_choice("across", "abcde"), epsilon=2
)
BUDGETED_PAIR_INSTRUMENT = make_instrument(
    make_yes_no(), make_yes_no("drinks"), epsilon=2, budget=3
)


def randomize_reports(rng, instrument, **answers_by_audience):
    """Return Reports from each audience's columns of true options. `_` means no audience."""
    packed = {
        audience.strip("_"): np.packbits(
            randomize_answers(instrument.design, np.column_stack(columns).astype(int), rng), axis=1
        )
        for audience, columns in answers_by_audience.items()
    }
    return Reports(instrument, packed)


def estimate_row(rng, instrument, answers, row_index, **options):
    return survey.estimates(
        randomize_reports(rng, instrument, _=[answers]).counts(), **options
    ).iloc[row_index]


def simulate_share(rng, n, p):
    return estimate_row(rng, YES_NO_INSTRUMENT, rng.random(n) < p, 1), p


def simulate_share_of_answered(rng, n, p):
    return estimate_row(
        rng, OPTIONAL_YES_NO_INSTRUMENT, np.where(rng.random(n) < 0.6, 2, rng.random(n) < p), -1
    ), p


def simulate_scale_mean(rng, n, p):
    return estimate_row(rng, SCALE_INSTRUMENT, rng.binomial(6, p, n), -1), 1 + 6 * p


def simulate_number_mean(rng, n, p):
    return estimate_row(
        rng,
        NUMBER_INSTRUMENT,
        round_stochastically(np.full(n, p), NUMBER_INSTRUMENT.width, rng),
        -1,
    ), p


def simulate_skewed_mean(rng, n, p):
    return estimate_row(
        rng,
        LOW_NOISE_NUMBER_INSTRUMENT,
        (rng.random(n) < p) * (LOW_NOISE_NUMBER_INSTRUMENT.width - 1),
        -1,
    ), p


def simulate_mean_of_answered(rng, n, p):
    point_count = OPTIONAL_NUMBER_INSTRUMENT.width - 1
    answers = np.where(
        rng.random(n) < 0.7, point_count, round_stochastically(np.full(n, p), point_count, rng)
    )
    return estimate_row(rng, OPTIONAL_NUMBER_INSTRUMENT, answers, -1), p


def simulate_two_audience_counts(rng, n, p):
    """Return counts in which audience B is a fifth of the sample and has twice A's prevalence."""
    return randomize_reports(
        rng, YES_NO_INSTRUMENT, A=[rng.random(n - n // 5) < p], B=[rng.random(n // 5) < 2 * p]
    ).counts()


def simulate_audience_difference(rng, n, p):
    return survey.differences(simulate_two_audience_counts(rng, n, p)).iloc[1], p


def simulate_weighted_share(rng, n, p):
    return survey.estimates(
        simulate_two_audience_counts(rng, n, p), population={"A": 1, "B": 1}
    ).iloc[1], 1.5 * p


def simulate_small_audience_weighted_share(rng, n, p):
    """Simulate a weighted share that one small audience dominates.

    Audience A is a fiftieth of the sample and a quarter of the population, and has nearly every
    Yes.
    """
    counts = randomize_reports(
        rng,
        LOW_NOISE_YES_NO_INSTRUMENT,
        A=[rng.random(max(n // 50, 5)) < p],
        B=[rng.random(n) < 0.01],
    ).counts()
    return survey.estimates(counts, population={"A": 1, "B": 3}).iloc[1], p / 4 + 0.0075


def simulate_crosstab(rng, n, p):
    """Return a crosstab in which half of the smokers drink, and a tenth of the others."""
    smokes = rng.random(n) < p
    drinks = rng.random(n) < np.where(smokes, 0.5, 0.1)
    return survey.crosstab(
        randomize_reports(rng, BUDGETED_PAIR_INSTRUMENT, _=[smokes, drinks]), "smokes", "drinks"
    )


def simulate_group_estimate(rng, n, p, group_share, row_query):
    """Return a row for a background group with prevalence `p`. Everyone else has 70%."""
    faculty = rng.choice(3, n, p=[group_share, 0.5, 0.5 - group_share])
    probabilities = np.where(faculty == 0, p, 0.7)
    reports = randomize_reports(
        rng,
        GROUPED_INSTRUMENT,
        _=[faculty, rng.random(n) < probabilities, rng.binomial(4, probabilities)],
    )
    return survey.estimates(reports, by="faculty").query(f"group == 'Arts' and {row_query}").iloc[0]


def simulate_follow_up(rng, n, p, instrument, row_query):
    """Simulate an estimate for a follow-up question that 30% of respondents are asked."""
    smokes = rng.random(n) < 0.3
    point_count = instrument.design.items[2].options - 1
    why = np.where(smokes, rng.choice(3, n, p=[p, 0.5, 0.5 - p]), 3)
    days = np.where(smokes, round_stochastically(np.full(n, p), point_count, rng), point_count)
    table = survey.estimates(randomize_reports(rng, instrument, _=[smokes, why, days]))
    return table.query(f"base == 'answered' and {row_query}").iloc[0], p


def simulate_unrepresentative_reports(rng, n, p):
    """Return reports whose faculty shares differ from MARGINS. A third of respondents are older.

    Arts is 10% of the sample and has prevalence 2p. Law has prevalence 0.
    """
    faculty = rng.choice(3, n, p=[0.1, 0.3, 0.6])
    smokes = rng.random(n) < p * np.array([2, 0, 1])[faculty]
    daily = np.where(smokes, rng.random(n) < 0.5, 2)
    return randomize_reports(
        rng, RAKING_INSTRUMENT, _=[faculty, rng.random(n) < 1 / 3, smokes, daily]
    )


def simulate_raked_share(rng, n, p, **options):
    table = survey.estimates(
        simulate_unrepresentative_reports(rng, n, p), weights=MARGINS, **options
    )
    return table.query("group == '(weighted)' and question == 'smokes'").iloc[1]


def simulate_raked_cell(rng, n, p):
    cells = survey.crosstab(
        simulate_unrepresentative_reports(rng, n, p), "faculty", "smokes", weights=MARGINS
    )
    return cells.iloc[1], 0.6 * p


def simulate_group_difference(rng, n, p):
    table = survey.differences(
        simulate_unrepresentative_reports(rng, n, p), by="faculty", questions=["smokes"]
    )
    return table.query("option == 'Yes' and group == 'Science' and versus == 'Law'").iloc[0], p


def simulate_large_crosstab_cell(rng, n, p):
    """Simulate one randomly chosen joint or conditional share of a 6 × 5 crosstab."""
    row_shares = np.array([0.5 - p, 0.2, 0.15, 0.1, 0.05, p])
    column_shares = [0.05, 0.1, 0.2, 0.4, 0.25]
    answers = [rng.choice(len(shares), n, p=shares) for shares in (row_shares, column_shares)]
    true_shares = np.r_[np.outer(row_shares, column_shares).ravel(), np.tile(column_shares, 6)]
    cell_index = rng.integers(60)
    return survey.crosstab(
        randomize_reports(rng, LARGE_CROSSTAB_INSTRUMENT, _=answers), "down", "across"
    ).iloc[cell_index], true_shares[cell_index]


TRIALS = {
    "share": simulate_share,
    "share of those who answered (40% did)": simulate_share_of_answered,
    "mean of a 7-point scale": simulate_scale_mean,
    "mean of a number, all alike": simulate_number_mean,
    "mean of a number, all at the ends, ε = 5": simulate_skewed_mean,
    "mean of those who answered (30% did)": simulate_mean_of_answered,
    "difference between audiences": simulate_audience_difference,
    "weighted share": simulate_weighted_share,
    "weighted share, one small audience, ε = 3": simulate_small_audience_weighted_share,
    "joint share, under a budget": lambda rng, n, p: (simulate_crosstab(rng, n, p).iloc[3], p / 2),
    "conditional share, under a budget": lambda rng, n, p: (
        simulate_crosstab(rng, n, p).iloc[7],
        0.5,
    ),
    "share within a background group of 30%": lambda *trial_arguments: (
        simulate_group_estimate(*trial_arguments, 0.3, "option == 'Yes'"),
        trial_arguments[2],
    ),
    "share within a background group of 3%": lambda *trial_arguments: (
        simulate_group_estimate(*trial_arguments, 0.03, "option == 'Yes'"),
        trial_arguments[2],
    ),
    "mean within a background group of 30%": lambda *trial_arguments: (
        simulate_group_estimate(*trial_arguments, 0.3, "statistic == 'mean'"),
        1 + 4 * trial_arguments[2],
    ),
    "difference between background groups": simulate_group_difference,
    "share of those asked a follow-up": lambda *trial_arguments: simulate_follow_up(
        *trial_arguments, ROUTED_INSTRUMENT, "option == 'Arts'"
    ),
    "the same, ε = 4": lambda *trial_arguments: simulate_follow_up(
        *trial_arguments, LOW_NOISE_ROUTED_INSTRUMENT, "option == 'Arts'"
    ),
    "mean of those asked a follow-up": lambda *trial_arguments: simulate_follow_up(
        *trial_arguments, ROUTED_INSTRUMENT, "option == ''"
    ),
    "share raked on two questions": lambda *trial_arguments: (
        simulate_raked_share(*trial_arguments),
        trial_arguments[2],
    ),
    "the same, filtered": lambda *trial_arguments: (
        simulate_raked_share(*trial_arguments, where={"faculty": "Arts"}),
        2 * trial_arguments[2],
    ),
    "cell of a raked table": simulate_raked_cell,
    "cell of a 6 × 5 table, ε = 2": simulate_large_crosstab_cell,
}


def measure_coverage(trial, n: int, prevalence: float, run_count: int) -> float:
    """Return the share of intervals that cover the true value, among runs that gave an estimate.

    A tiny sample can lack a group that its weights need, and then gives no estimate.
    """
    rng = np.random.default_rng([n, round(100 * prevalence)])
    is_covered = []
    for _ in range(run_count):
        with suppress(SurveyError):
            row, true_value = trial(rng, n, prevalence)
            is_covered.append(row["ci_low"] <= true_value <= row["ci_high"])
    return np.mean(is_covered)


def main(run_count: int = 2000, name_filter: str = "") -> None:
    cases = [(n, prevalence) for prevalence in PREVALENCES for n in SAMPLE_SIZES]
    rows = (
        [name, *(f"{100 * measure_coverage(trial, *case, run_count):.1f}" for case in cases)]
        for name, trial in TRIALS.items()
        if name_filter in name
    )
    print_markdown_table(["interval", *(f"{p:.0%}, n = {n:,}" for n, p in cases)], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])
