"""Measure by simulation how many respondents background questions and scores save.

python -m benchmarks.economy [RUNS]
"""

import sys
from itertools import product

import numpy as np

import survey
from benchmarks.measuring import print_markdown_table
from survey.analysis.estimation.joint_distribution import JointReportDistribution
from survey.analysis.planning.answer_encoding import encode_true_options
from survey.analysis.reports import Reports
from survey.privacy.sampler import randomize_answers
from tests.harness.factories import make_choice, make_instrument, make_score, make_yes_no

GROUP_SAMPLE_SIZE, SCORE_SAMPLE_SIZE = 20_000, 5000
BEHAVIOUR_QUESTIONS = [make_yes_no(f"q{index}") for index in range(12)]
BACKGROUND_OPTION_COUNTS = {"group": 6, "second": 4, "third": 3}
SCORE_QUESTION_NAMES = [f"b{index}" for index in range(5)]
ANSWER_PATTERNS = np.array(list(product((0, 1), repeat=5)))
EM_ITERATIONS = 3000


def make_grouping_instrument(**question_settings):
    grouping_questions = [
        make_choice(name, "abcdef"[:option_count], **question_settings)
        for name, option_count in BACKGROUND_OPTION_COUNTS.items()
    ]
    return make_instrument(*BEHAVIOUR_QUESTIONS, *grouping_questions)


def simulate_packed_reports(instrument, answers, rng):
    true_options = encode_true_options(
        instrument, {name: values.astype(float) for name, values in answers.items()}, rng
    )
    return np.packbits(randomize_answers(instrument.design, true_options, rng), axis=1)


def estimate_by_crosstab(instrument, answers, rng):
    """Estimate the group's share from a crosstab, the only method without background questions."""
    reports = Reports(instrument, {"": simulate_packed_reports(instrument, answers, rng)})
    return (
        survey.crosstab(reports, "group", "q0").query("statistic == 'conditional'").unbiased.iloc[1]
    )


def estimate_by_background_group(instrument, answers, rng):
    table = survey.estimates(
        Reports(instrument, {"": simulate_packed_reports(instrument, answers, rng)}), by="group"
    )
    return table.query("question == 'q0' and option == 'Yes' and group == 'a'").unbiased.item()


def estimate_with_exact_group(instrument, answers, rng):
    member_reports = simulate_packed_reports(instrument, answers, rng)[answers["group"] == 0]
    return survey.estimates(Reports(instrument, {"": member_reports})).unbiased[1]


def make_manual_instrument(grouping_epsilon, other_epsilon):
    question_settings = zip(
        BACKGROUND_OPTION_COUNTS.items(),
        (grouping_epsilon, other_epsilon, other_epsilon),
        strict=True,
    )
    return make_instrument(
        *BEHAVIOUR_QUESTIONS,
        *(
            make_choice(name, "abcdef"[:option_count], epsilon=epsilon)
            for (name, option_count), epsilon in question_settings
        ),
    )


def compute_exact_variance(instrument):
    """Return the variance of the crosstab estimate, from the expected counts of reported pairs."""
    distribution = JointReportDistribution(instrument.noise_model, (len(BEHAVIOUR_QUESTIONS), 0))
    true_shares = np.tile([0.9, 0.1], 6) / 6
    scores = (
        np.r_[-0.1, 0.9, np.zeros(10)] * 6 @ np.linalg.inv(distribution.inclusion_probabilities)
    )
    return scores @ distribution.compute_expected_pair_counts(true_shares) @ scores


def build_manual_epsilon_baselines():
    candidate_epsilons = np.arange(1, 8.05, 0.1).round(1).tolist()
    best_shared_epsilon = min(
        candidate_epsilons,
        key=lambda epsilon: compute_exact_variance(make_manual_instrument(epsilon, epsilon)),
    )
    best_grouping_epsilon = min(
        candidate_epsilons,
        key=lambda epsilon: compute_exact_variance(make_manual_instrument(epsilon, None)),
    )
    return {
        "ε = 3 on all three, the builder's lightest level": make_manual_instrument(3, 3),
        f"ε = {best_shared_epsilon} on all three, the best by hand": make_manual_instrument(
            best_shared_epsilon, best_shared_epsilon
        ),
        f"ε = {best_grouping_epsilon} on the grouping question alone": make_manual_instrument(
            best_grouping_epsilon, None
        ),
    }


def measure_group_share_errors(run_count):
    """Return each method's mean squared error times the sample size, for a share within a group."""
    methods = {
        "background questions": (
            estimate_by_background_group,
            make_grouping_instrument(background=True),
        ),
        "protecting every question alike": (estimate_by_crosstab, make_grouping_instrument()),
        **{
            name: (estimate_by_crosstab, instrument)
            for name, instrument in build_manual_epsilon_baselines().items()
        },
        "asking the background openly": (
            estimate_with_exact_group,
            make_instrument(*BEHAVIOUR_QUESTIONS),
        ),
    }
    rng = np.random.default_rng(1)
    errors = {name: [] for name in methods}
    for _ in range(run_count):
        answers = {
            question["name"]: rng.random(GROUP_SAMPLE_SIZE) < 0.1
            for question in BEHAVIOUR_QUESTIONS
        }
        answers |= {
            name: rng.integers(option_count, size=GROUP_SAMPLE_SIZE)
            for name, option_count in BACKGROUND_OPTION_COUNTS.items()
        }
        # Common random numbers: where the designs allow, each method gets the same noise on the
        # protected answers, which reduces the variance of the ratios.
        seed = rng.integers(2**32)
        for name, (estimate, instrument) in methods.items():
            errors[name].append(estimate(instrument, answers, np.random.default_rng(seed)) - 0.1)
    return {
        name: GROUP_SAMPLE_SIZE * np.mean(np.square(method_errors))
        for name, method_errors in errors.items()
    }


def measure_any_of_five_errors(run_count):
    """Return each method's mean squared error times the sample size, for “any of five”.

    85% of people have none of the behaviours. The rest have each with probability 0.3, conditional
    on having at least one.
    """
    pattern_probabilities = (0.3**ANSWER_PATTERNS * 0.7 ** (1 - ANSWER_PATTERNS)).prod(1)
    pattern_probabilities = np.r_[
        0.85, 0.15 * pattern_probabilities[1:] / pattern_probabilities[1:].sum()
    ]
    score_instrument = make_instrument(
        *(make_yes_no(name, send=False) for name in SCORE_QUESTION_NAMES),
        scores=[make_score(*SCORE_QUESTION_NAMES)],
    )
    separate_instrument = make_instrument(*map(make_yes_no, SCORE_QUESTION_NAMES))
    truth_probability = separate_instrument.design.rates[0].if_true
    transition_matrix = np.where(
        ANSWER_PATTERNS[:, None] == ANSWER_PATTERNS, truth_probability, 1 - truth_probability
    ).prod(-1)
    rng = np.random.default_rng(2)
    score_estimates = []
    reported_shares = []
    for _ in range(run_count):
        answers = dict(
            zip(
                SCORE_QUESTION_NAMES,
                ANSWER_PATTERNS[rng.choice(32, SCORE_SAMPLE_SIZE, p=pattern_probabilities)].T,
                strict=True,
            )
        )
        reports = Reports(
            score_instrument, {"": simulate_packed_reports(score_instrument, answers, rng)}
        )
        score_estimates.append(survey.estimates(reports).estimate[1])
        yes_bits = np.unpackbits(
            simulate_packed_reports(separate_instrument, answers, rng), axis=1
        )[:, 1:10:2]
        reported_shares.append(
            np.bincount(yes_bits @ (1 << np.arange(5))[::-1], minlength=32) / SCORE_SAMPLE_SIZE
        )
    mle_shares = np.full((run_count, 32), 1 / 32)
    for _ in range(EM_ITERATIONS):
        mle_shares *= (reported_shares / (mle_shares @ transition_matrix)) @ transition_matrix
    estimates_by_method = {
        "a score": np.array(score_estimates),
        "five items, unbiased": 1 - (reported_shares @ np.linalg.inv(transition_matrix))[:, 0],
        "five items, by maximum likelihood": 1 - mle_shares[:, 0],
    }
    return {
        name: SCORE_SAMPLE_SIZE * np.mean((estimates - 0.15) ** 2)
        for name, estimates in estimates_by_method.items()
    }


def main(run_count: int = 2000) -> None:
    rows = []
    for estimand, variances in (
        ("a share within a group", measure_group_share_errors(run_count)),
        ("any of five", measure_any_of_five_errors(run_count)),
    ):
        (our_method, our_variance), *baselines = variances.items()
        rows += [
            [
                estimand,
                our_method,
                f"{our_variance:.3g}",
                name,
                f"{variance:.3g}",
                f"{variance / our_variance:.2f}",
            ]
            for name, variance in baselines
        ]
    print_markdown_table(["wanted", "ours", "variance", "against", "its variance", "ratio"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
