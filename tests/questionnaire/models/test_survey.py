import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from survey.common.resource_paths import EXAMPLES_DIRECTORY
from survey.errors import SurveyError
from survey.questionnaire.files import format_survey_toml, parse_survey_file
from survey.questionnaire.instrument.design_json import build_design_json
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.models.parsing import parse_survey
from survey.questionnaire.models.questions import ScaleQuestion
from survey.questionnaire.models.survey import Survey
from tests.harness.factories import (
    make_choice,
    make_instrument,
    make_number,
    make_survey,
    make_yes_no,
)

JSON_LIKE_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("question", "expected_message"),
    [
        (make_yes_no("second", epsilon=8.1), "epsilon: It must be less than or equal to 8"),
        (make_yes_no("second", epsilon=True), "epsilon: Give a number"),
        (make_yes_no("second", type="text"), "type: Choose one of yes_no, choice"),
        (make_yes_no("second", text=" "), "text: This can't be empty"),
        (make_yes_no("second", optionl=True), "perhaps you mean “optional”"),
        (make_yes_no("second", budget=3), "move it above the first question"),
        (make_choice("second", ["Only"]), "options: List at least 2"),
        (make_choice("second", ["Law", "law"]), "“Law” is listed twice"),
        (make_choice("second", ["A", "Prefer not to say"], optional=True), "is added for you"),
        (make_number("second", min=5, max=5), "max: It must be more than the lowest"),
        (make_number("second", max=math.inf), "max: It must be a finite number"),
        (make_choice("second", ["1", "1.0"], type="scale"), "the same number"),
        (make_yes_no("second", type="scale"), "A scale needs 2 to 250 points"),
        (make_yes_no("second", show_if={"later": ["Yes"]}), "must come first"),
        (
            make_yes_no("second", show_if={"smokes": ["Maybe"]}),
            "“Maybe” is not an answer to “smokes”",
        ),
        (make_choice("second", translations={"es": {"options": ["a"]}}), "has 1 options"),
    ],
)
def test_invalid_question_raises_single_error_that_names_question(question, expected_message):
    with pytest.raises(SurveyError) as exc_info:
        make_survey(make_yes_no(), question)
    assert str(exc_info.value).startswith("Question 2 “second”")
    assert expected_message in str(exc_info.value)
    assert "\n" not in str(exc_info.value)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"slug": "My Survey"}, "lower-case letters"),
        ({"timezone": "../etc"}, "is not a time zone"),
        ({"closes_at": "2031-03-01"}, "a date and a time of day"),
        ({"opens_at": "2031-03-02T09:00", "closes_at": "2031-03-01T09:00"}, "later than"),
        ({"completion_url": "javascript:alert(1)"}, "starting with https://"),
        ({"invitation_only": True, "shared_device": True}, "an invitation is for one"),
    ],
)
def test_invalid_setting_raises_error_that_names_field(settings, expected_message):
    with pytest.raises(SurveyError, match=expected_message) as exc_info:
        make_survey(**settings)
    assert str(exc_info.value).startswith(list(settings)[-1])


def test_item_and_option_limit_errors_state_the_limit():
    checkbox_questions = [
        make_choice(f"q{index}", map(str, range(200)), type="checkboxes") for index in range(2)
    ]
    with pytest.raises(SurveyError, match="400 items, and the limit is 300"):
        make_instrument(*checkbox_questions)
    with pytest.raises(SurveyError, match="the limit is 5,000"):
        make_instrument(*(make_choice(f"q{index}", map(str, range(250))) for index in range(21)))


def test_type_and_answer_spelling_variants_give_same_fingerprint():
    canonical = make_instrument(make_yes_no(), make_number(show_if={"smokes": ["Yes"]}))
    for answer in ("yes", True, ["YES"]):
        variant = make_instrument(
            make_yes_no(type="Yes/No"), make_number(type="NUMBER", show_if={"smokes": answer})
        )
        assert variant.fingerprint == canonical.fingerprint


@pytest.mark.parametrize(
    ("scale_fields", "expected_values"),
    [
        ({"min": 0, "max": 2}, (0, 1, 2)),
        ({"options": ["Low", "High"]}, (1, 2)),
        ({"options": ["Low", "High"], "min": 0}, (0, 1)),
        ({"options": [-2, 0, 5]}, (-2, 0, 5)),
        ({"options": ["Low", "High", "Don't know"]}, (1, 2, None)),
        ({"options": ["N/A", "Low", "High", "Refused", "DK"], "min": 0}, (None, 0, 1, None, None)),
        ({"options": ["Low", "Don't know", "High"]}, (1, 2, 3)),
        ({"options": [0, 5, "Not applicable"]}, (0, 5, None)),
        ({"options": ["Low", "High", "Don't know"], "unscored": []}, (1, 2, 3)),
        ({"options": ["Low", "High", "Don't know"], "min": 1, "max": 3}, (1, 2, None)),
        ({"options": ["Low", "Other", "High"], "unscored": ["other"]}, (1, None, 2)),
        ({"options": ["Good", "Bad", "Don't know"], "values": [2, 1]}, (2, 1, None)),
        ({"options": ["Good", "Bad", "Don't know"], "values": [2, 1, -99]}, (2, 1, None)),
        ({"min": 1, "max": 4, "values": [0, 0, 1, 1]}, (0, 0, 1, 1)),
        *(
            ({"options": ["Nada", "Nunca", "None", "No", label]}, (1, 2, 3, 4, None))
            for label in (
                "No lo sé",
                "NS/NC",
                "Je ne sais pas",
                "Sans objet",
                "Weiß nicht",
                "Não se aplica",
                "لا أعرف",
            )
        ),
    ],
)
def test_scale_options_compile_to_expected_values(scale_fields, expected_values):
    assert (
        make_instrument(make_yes_no(type="scale", **scale_fields)).variables[0].values
        == expected_values
    )


def test_rounding_grid_endpoints_equal_min_and_max():
    (variable,) = make_instrument(make_number(min=0.1, max=0.7, epsilon=3)).variables
    assert len(variable.values) == 4
    assert variable.values[0] == 0.1
    assert variable.values[-1] == 0.7


def test_nonresponse_options_follow_answers_in_fixed_order():
    follow_up = make_choice(optional=True, show_if={"smokes": ["Yes"]})
    labels = build_design_json(make_instrument(make_yes_no(), follow_up))["items"][1]["labels"]
    assert labels == ("Arts", "Law", "Science", "Prefer not to say", "Does not apply")


def test_question_epsilon_is_sum_over_affected_items():
    questions = [
        make_yes_no("a", epsilon=1),
        make_choice("b", ["x", "y"], type="checkboxes", epsilon=0.5, show_if={"a": ["Yes"]}),
        make_yes_no("c", epsilon=0.25, show_if={"b": ["y"], "a": ["Yes"]}),
        make_yes_no("d", epsilon=2),
    ]
    instrument = make_instrument(*questions)
    accountant = instrument.guarantees
    assert list(map(accountant.compute_source_epsilon, "abcd")) == [2.25, 1.25, 0.25, 2]
    assert list(map(accountant.compute_answer_epsilon, instrument.by_source["b"])) == [0.5, 0.75]
    assert make_instrument(*questions, budget=2).guarantees.compute_source_epsilon("a") == 2


def test_fingerprint_ignores_wording_but_changes_with_range_epsilon_and_optional():
    base_fingerprint = make_instrument(make_choice(), make_number()).fingerprint
    reworded = make_instrument(
        make_choice(options="abc", text="Other"), make_number(), title="Other"
    )
    assert reworded.fingerprint == base_fingerprint
    for changed_question in (
        make_number(max=61),
        make_number(epsilon=1),
        make_number(optional=True),
    ):
        assert make_instrument(make_choice(), changed_question).fingerprint != base_fingerprint


@pytest.mark.parametrize(
    "path", sorted(EXAMPLES_DIRECTORY.glob("*.toml")), ids=lambda path: path.name
)
def test_example_survey_round_trips_through_toml(path):
    survey, _ = parse_survey_file(path.read_bytes(), path.name)
    assert parse_survey_file(format_survey_toml(survey).encode(), path.name)[0] == survey


@given(st.text(min_size=1, max_size=30).filter(lambda text: text.strip() and text.isprintable()))
def test_arbitrary_text_round_trips_through_toml(text):
    question = make_choice(
        text=f'[{text}]\n"""', options=[text, "=1+1 and more"], translations={"es": {"text": text}}
    )
    survey = make_survey(question, title=text, closes_at="2031-01-02T03:04")
    assert parse_survey_file(format_survey_toml(survey).encode(), "x.toml")[0] == survey


@given(
    st.sampled_from([*Survey.model_fields, *ScaleQuestion.model_fields]),
    JSON_LIKE_VALUES,
    st.booleans(),
)
def test_arbitrary_field_value_compiles_or_raises_survey_error(field, value, in_question):
    data = make_survey(make_yes_no(), make_yes_no("mood", type="scale", max=3)).to_data()
    (data["questions"][1] if in_question else data)[field] = value
    with contextlib.suppress(SurveyError):
        assert Instrument.compile(parse_survey(data)).fingerprint


@given(st.binary(max_size=40), st.integers(0, 400))
def test_corrupted_file_parses_or_raises_survey_error(inserted_bytes, offset):
    content = (EXAMPLES_DIRECTORY / "wellbeing.toml").read_bytes()
    with contextlib.suppress(SurveyError):
        assert parse_survey_file(content[:offset] + inserted_bytes + content[offset:], "x.toml")[
            0
        ].questions
