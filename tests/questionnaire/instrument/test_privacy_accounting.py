"""Every stated ε is at least the worst case, computed by enumerating all answers and reports."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import survey
from survey.analysis.planning.answer_encoding import encode_true_options
from survey.errors import SurveyError
from tests.harness.answer_oracle import (
    DECLINED_LABEL,
    NOT_APPLICABLE_LABEL,
    apply_skip_logic,
    compute_true_labels,
    list_answer_combinations,
)
from tests.harness.distribution_oracle import LN3, compute_exact_distribution
from tests.harness.factories import make_choice, make_instrument, make_score, make_yes_no

SCORE_TERMS = ["a", "b", "c", "c.2", "d", "d[High]"]
EXCLUSIVE_VARIANTS = [{}, {"exclusive": ["y"]}, {"options": [*"xyn"], "exclusive": ["n"]}]


@st.composite
def draw_small_survey(draw):
    """Draw (questions, scores, instrument) for a survey that is small enough to enumerate."""
    questions = [
        make_yes_no("a"),
        make_yes_no("b"),
        make_choice("c", "xy", type="checkboxes"),
        make_choice("d", ["Low", "High", "Lost"], type="scale", values=[3, 1], unscored=["Lost"]),
    ][: draw(st.integers(2, 4))]
    show_if_answers = {"a": ["Yes"], "b": ["No"], "c": ["y"], "e": ["p"]}
    eligibility_questions = draw(
        st.sampled_from([[], [make_choice("e", "pqr", continue_if=["p", "q"])]])
    )
    if len(questions) > 2:
        questions[2] |= draw(st.sampled_from(EXCLUSIVE_VARIANTS))
    for index, question in enumerate(questions):
        candidate_parents = "abc"[:index] + "e" * len(eligibility_questions)
        parents = draw(st.sets(st.sampled_from(candidate_parents))) if candidate_parents else ()
        question["show_if"] = {name: show_if_answers[name] for name in sorted(parents)}
        question["optional"] = draw(st.sampled_from([False, False, True]))
        question |= draw(st.sampled_from([{}, {"send": False}, {"send": False}, {"epsilon": 0.5}]))
    if draw(st.booleans()):
        questions[0] |= {"background": True, "send": True}
    valid_terms = [
        term for term in SCORE_TERMS if term[0] in [question["name"] for question in questions]
    ]
    terms = draw(st.lists(st.sampled_from(valid_terms), min_size=1, unique_by=lambda term: term[0]))
    scores = [make_score(*terms, **draw(st.sampled_from([{}, {"at_least": 2}, {"bands": [1, 2]}])))]
    referenced_names = {term[0] for term in terms} | {
        name for question in questions for name in question["show_if"]
    }
    for question in questions:
        question["send"] = question.get("send", True) or question["name"] not in referenced_names
    questions = eligibility_questions + questions
    try:
        instrument = make_instrument(
            *questions, scores=scores, budget=draw(st.sampled_from([2, 8]))
        )
    except SurveyError:
        assume(False)
    return questions, scores, instrument


def get_option_indices(instrument, labels):
    return tuple(
        variable.labels.index(label)
        for variable, label in zip(instrument.variables, labels, strict=True)
    )


class EpsilonOracle:
    """Computes the exact worst-case ε by enumeration."""

    def __init__(self, questions, scores, instrument):
        self.questions = questions
        self.answer_sets = list_answer_combinations(questions)
        self._true_options = [
            get_option_indices(instrument, compute_true_labels(questions, scores, answers))
            for answers in self.answer_sets
        ]
        self._compute_log_probabilities = cache(
            lambda true_options: np.log(
                list(compute_exact_distribution(instrument.design, true_options).values())
            )
        )

    def compute_max_epsilon(self, varying_names, should_compare=lambda left, right: True):
        """Return the maximum ε between answer sets that differ only in `varying_names`."""
        groups = {}
        for answers, true_options in zip(self.answer_sets, self._true_options, strict=True):
            fixed_answers = [
                answer for name, answer in answers.items() if name not in varying_names
            ]
            groups.setdefault(tuple(fixed_answers), []).append(
                (apply_skip_logic(self.questions, answers), true_options)
            )
        pairs = {
            (left[1], right[1])
            for group in groups.values()
            for left, right in combinations(group, 2)
            if should_compare(left[0], right[0])
        }
        return max(
            (
                abs(
                    self._compute_log_probabilities(left_options)
                    - self._compute_log_probabilities(right_options)
                ).max()
                for left_options, right_options in pairs
            ),
            default=0,
        )


def collect_ancestor_names(questions, name):
    parents = next(question for question in questions if question["name"] == name).get(
        "show_if", {}
    )
    return {
        *parents,
        *(ancestor for parent in parents for ancestor in collect_ancestor_names(questions, parent)),
    }


@settings(max_examples=80)
@given(draw_small_survey())
def test_stated_epsilon_is_at_least_exact_worst_case(survey_case):
    questions, scores, instrument = survey_case
    assume(np.prod([item.options for item in instrument.design.items]) <= 450)
    oracle = EpsilonOracle(*survey_case)
    accountant = instrument.guarantees
    protected_names = {question["name"] for question in questions if not question.get("background")}
    exclusive_labels = {
        checkbox for question in questions for checkbox in question.get("exclusive", ())
    }

    assert oracle.compute_max_epsilon(protected_names) <= instrument.design.epsilon + 1e-9
    for name, (first_variable, *other_checkboxes) in instrument.by_source.items():
        if first_variable.parts:
            part_names = {part[0] for part in scores[0]["sum"]}
            varying_names = part_names.union(
                *(collect_ancestor_names(questions, part) for part in part_names)
            )
            # A checkbox outside the score is a separate answer, so it is held constant.
            is_whole_question = "c.2" not in scores[0]["sum"] or "y" in exclusive_labels

            def has_same_uncounted_checkbox(left, right, is_whole_question=is_whole_question):
                return (
                    is_whole_question
                    or DECLINED_LABEL in (left["c"], right["c"])
                    or ("x" in left["c"]) == ("x" in right["c"])
                )

            assert (
                oracle.compute_max_epsilon(varying_names, has_same_uncounted_checkbox)
                <= accountant.compute_source_epsilon(name) + 1e-9
            )
            continue
        assert oracle.compute_max_epsilon({name}) <= accountant.compute_source_epsilon(name) + 1e-9
        assert (
            oracle.compute_max_epsilon(collect_ancestor_names(questions, name))
            <= accountant.compute_routing_epsilon(first_variable) + 1e-9
        )
        for checkbox in (
            [first_variable, *other_checkboxes] if first_variable.checkbox_label else ()
        ):

            def differs_only_in_checkbox(left, right, label=checkbox.checkbox_label):
                selections = left["c"], right["c"]
                if {DECLINED_LABEL, NOT_APPLICABLE_LABEL} & {*selections}:
                    return False
                changed_labels = {*selections[0]} ^ {*selections[1]}
                return label in changed_labels and (
                    label in exclusive_labels or changed_labels - exclusive_labels == {label}
                )

            assert (
                oracle.compute_max_epsilon({name}, differs_only_in_checkbox)
                <= accountant.compute_answer_epsilon(checkbox) + 1e-9
            )


@given(draw_small_survey())
def test_encode_true_options_matches_answer_oracle(survey_case):
    questions, scores, instrument = survey_case
    answer_sets = list_answer_combinations(questions)

    def encode_answer(variable, answer):
        if answer == DECLINED_LABEL:
            return np.nan
        return (
            float(variable.checkbox_label in answer)
            if variable.checkbox_label
            else variable.answer_labels.index(answer)
        )

    answers = {
        variable.name: np.array(
            [
                encode_answer(variable, answer_set[variable.source_name])
                for answer_set in answer_sets
            ],
            float,
        )
        for variable in instrument.all_variables
        if not variable.parts
    }
    actual = encode_true_options(instrument, answers, np.random.default_rng(0))
    expected = [
        get_option_indices(instrument, compute_true_labels(questions, scores, answer_set))
        for answer_set in answer_sets
    ]
    assert list(map(tuple, actual.tolist())) == expected


@pytest.mark.parametrize(("send", "part_multiple", "score_multiple"), [(False, 1, 1), (True, 2, 4)])
def test_score_epsilon_includes_parts_only_if_they_are_sent(send, part_multiple, score_multiple):
    questions = [make_yes_no(name, send=send) for name in "abc"]
    scores = [make_score(*"abc")]
    instrument = make_instrument(*questions, scores=scores)
    oracle = EpsilonOracle(questions, scores, instrument)
    assert oracle.compute_max_epsilon({"a"}) == pytest.approx(part_multiple * LN3)
    assert oracle.compute_max_epsilon({*"abc"}) == pytest.approx(score_multiple * LN3)
    assert list(map(instrument.guarantees.compute_source_epsilon, ["a", "total"])) == pytest.approx(
        [part_multiple * LN3, score_multiple * LN3]
    )


def test_checkbox_epsilon_includes_checkboxes_that_it_clears():
    questions = [make_choice("c", "xyn", type="checkboxes", exclusive=["n"])]
    instrument = make_instrument(*questions)
    oracle = EpsilonOracle(questions, [], instrument)
    stated_epsilons = list(map(instrument.guarantees.compute_answer_epsilon, instrument.variables))
    assert stated_epsilons == pytest.approx([2 * LN3, 2 * LN3, 3 * LN3])
    epsilon_without_y = oracle.compute_max_epsilon(
        {"c"}, lambda left, right: "y" not in left["c"] + right["c"]
    )
    assert [epsilon_without_y, oracle.compute_max_epsilon({"c"})] == pytest.approx(
        [2 * LN3, 3 * LN3]
    )


def test_eligibility_question_epsilon_equals_that_of_its_follow_up():
    questions = [
        make_choice("e", "pqr", continue_if=["p", "q"]),
        make_yes_no("a", show_if={"e": ["p"]}),
    ]
    instrument = make_instrument(*questions)
    assert EpsilonOracle(questions, [], instrument).compute_max_epsilon({"e"}) == pytest.approx(LN3)
    assert instrument.guarantees.compute_source_epsilon("e") == pytest.approx(LN3)


def test_declined_row_of_estimates_states_epsilon_of_all_checkboxes():
    questions = [make_choice("c", "wxyz", type="checkboxes", optional=True)]
    instrument = make_instrument(*questions)
    table = survey.estimates(survey.simulate(instrument, 9)).query("base == 'everyone'")
    epsilons_by_option = dict(zip(table.option, table.epsilon, strict=True))
    assert epsilons_by_option["w"] == pytest.approx(LN3)
    assert epsilons_by_option[DECLINED_LABEL] == pytest.approx(
        EpsilonOracle(questions, [], instrument).compute_max_epsilon({"c"})
    )
    assert epsilons_by_option[DECLINED_LABEL] == pytest.approx(4 * LN3)
