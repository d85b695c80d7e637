import pytest

from survey.questionnaire.editing.post_launch_edits import apply_post_launch_edit
from survey.questionnaire.editing.rename_references import ReferenceRenamer
from survey.questionnaire.models.questions import QUESTION_TYPES
from tests.harness.factories import make_choice, make_instrument, make_survey, make_yes_no


@pytest.mark.parametrize("type_name", QUESTION_TYPES)
def test_example_fields_of_each_type_compile_and_every_option_is_laid_out_once(type_name):
    data = {"name": "q", "type": type_name, "text": "?", **QUESTION_TYPES[type_name].example_fields}
    [question] = make_instrument(data).survey.questions
    layout = question.arrange_options(question)
    assert sorted([*layout.indices, *layout.trailing_indices]) == list(range(len(question.labels)))


@pytest.mark.parametrize("label", ["Law school", "LAW SCHOOL", "law  school", "Law\u00a0school"])
def test_show_if_and_renamer_ignore_label_case_and_whitespace(label):
    faculty = make_choice("faculty", ["Arts", "Law school"])
    instrument = make_instrument(faculty, make_yes_no("sued", show_if={"faculty": [label]}))
    assert instrument.by_source["sued"][0].conditions == (((0, 1),),)
    renamer = ReferenceRenamer.from_new_labels(instrument.survey.questions[0], ["Arts", "Law"])
    assert renamer.rename_label(label) == "Law"


def test_labels_that_differ_only_in_unicode_variant_stay_distinct():
    [question] = make_instrument(make_choice("unit", ["m2", "m²"])).survey.questions
    assert [question.get_answer_index(label) for label in ("M2", "M²")] == [0, 1]


def test_rewording_to_a_unicode_variant_of_another_option_is_not_a_move():
    instrument = make_instrument(make_choice("unit", ["m2", "Other"]))
    reworded = make_survey(make_choice("unit", ["m2", "m²"]))
    assert apply_post_launch_edit(instrument, reworded).variables[0].labels == ("m2", "m²")
