import math

import pytest

from survey.errors import SurveyError
from survey.privacy.design import Design
from survey.questionnaire.instrument.design_json import build_design_json
from tests.harness import answer_oracle
from tests.harness.factories import make_choice, make_instrument, make_number, make_yes_no
from tests.harness.trustee import TRUSTEE, TRUSTEE_PUBLIC_KEY

LN3 = math.log(3)
IF_SMOKES = {"show_if": {"smokes": ["Yes"]}}


def test_follow_up_shares_its_parents_item_and_epsilon():
    instrument = make_instrument(make_yes_no(), make_choice("why", **IF_SMOKES), trustee=TRUSTEE)
    [item] = build_design_json(instrument)["items"]
    assert item["paths"] == [[0, 3], [1, 0], [1, 1], [1, 2]]
    assert item["dummies"] == {"decay": pytest.approx(LN3 / 2), "center": 26}
    assert item["epsilon"] == pytest.approx(math.log(49 * 3))
    assert instrument.guarantees.compute_source_epsilon("smokes") == pytest.approx(LN3)
    assert instrument.local_guarantees.compute_source_epsilon("smokes") == item["epsilon"]


def test_item_takes_the_smallest_epsilon_of_its_questions():
    follow_up = make_yes_no("daily", epsilon=0.5, **IF_SMOKES)
    [item] = make_instrument(make_yes_no(), follow_up, trustee=TRUSTEE).design.counted_items
    assert item.epsilon == pytest.approx(0.5)


@pytest.mark.parametrize(
    "questions",
    [
        [make_yes_no(optional=True), make_choice("why", optional=True, **IF_SMOKES)],
        [make_yes_no(send=False), make_yes_no("a", **IF_SMOKES), make_choice("b", **IF_SMOKES)],
        [
            make_choice("drugs", ["A", "B", "None"], type="checkboxes", exclusive=["None"]),
            make_yes_no("often", show_if={"drugs": ["A", "B"]}),
            make_choice("why", type="checkboxes", optional=True, show_if={"often": ["Yes"]}),
        ],
        [
            make_choice(background=True),
            make_yes_no(show_if={"faculty": ["Law"]}),
            make_yes_no("daily", **IF_SMOKES),
        ],
    ],
)
def test_paths_include_every_combination_that_the_form_can_produce(questions):
    instrument = make_instrument(*questions, trustee=TRUSTEE)
    [item] = instrument.design.counted_items
    variables = [instrument.variables[index] for index in item.variable_indices]
    paths = {
        tuple(v.labels[option] for v, option in zip(variables, path, strict=True))
        for path in item.paths
    }
    possible_paths = set()
    for answers in answer_oracle.list_answer_combinations(questions):
        labels = answer_oracle.compute_true_labels(questions, [], answers)
        possible_paths.add(tuple(labels[variable.index] for variable in variables))
    assert possible_paths <= paths
    # Only "no box ticked, not even the exclusive one" may be a path that the form can't produce.
    assert len(paths - possible_paths) <= 1


def test_over_64_paths_stay_separate_items_whose_epsilons_add():
    follow_ups = [make_choice(name, **IF_SMOKES) for name in "abcd"]
    instrument = make_instrument(make_yes_no(), *follow_ups, trustee=TRUSTEE)
    assert [item.option_count for item in instrument.design.counted_items] == [2, 4, 4, 4, 4]
    assert instrument.guarantees.compute_source_epsilon("smokes") == pytest.approx(5 * LN3)


def test_follow_ups_of_a_background_question_are_separate_items():
    questions = [make_yes_no(background=True), *(make_yes_no(n, **IF_SMOKES) for n in "ab")]
    assert len(make_instrument(*questions, trustee=TRUSTEE).design.counted_items) == 2


def test_local_epsilon_is_not_capped_by_the_budget():
    questions = [make_yes_no(f"q{index}") for index in range(20)]
    design = make_instrument(*questions, trustee=TRUSTEE | {"local_epsilon": 5}).design
    assert design.step is None
    assert design.compute_epsilon(range(20), local=True) == pytest.approx(100)


def test_design_survives_its_published_form():
    questions = [make_choice(background=True), make_yes_no(), make_number(**IF_SMOKES)]
    instrument = make_instrument(*questions, trustee=TRUSTEE)
    assert Design.from_json(build_design_json(instrument)) == instrument.design
    assert instrument.variables[2].values == (0, 15, 30, 45, 60)


def test_public_key_ignores_case_and_line_breaks():
    pasted_key = f" {TRUSTEE_PUBLIC_KEY[:70].upper()}\n{TRUSTEE_PUBLIC_KEY[70:]} "
    survey = make_instrument(trustee=TRUSTEE | {"public_key": pasted_key}).survey
    assert survey.trustee.public_key == TRUSTEE_PUBLIC_KEY


@pytest.mark.parametrize(
    ("public_key", "message"),
    [(TRUSTEE_PUBLIC_KEY[:-2], "130 characters"), ("04" + "1" * 128, "has a mistake")],
)
def test_invalid_public_key_is_rejected(public_key, message):
    with pytest.raises(SurveyError, match=message):
        make_instrument(trustee=TRUSTEE | {"public_key": public_key})


def test_boxes_of_a_background_ancestor_do_not_prevent_merging():
    boxes = make_choice("sites", list("ABCDEFGHIJKLMNOP"), type="checkboxes", background=True)
    questions = [boxes, make_yes_no(show_if={"sites": ["B"]}), make_yes_no("daily", **IF_SMOKES)]
    [item] = make_instrument(*questions, trustee=TRUSTEE).design.counted_items
    assert item.option_count == 4
