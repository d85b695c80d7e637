"""Conversion of `relevant` expressions into `show_if` conditions."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from survey.errors import SurveyError
from tests.questionnaire.xlsform.factories import PARENT_ROWS, import_rows, make_question_row

# Pairs of an XPath expression and its Python equivalent.
ATOMIC_CONDITIONS = [
    ("${smokes} = 'yes'", "smokes == 'Yes'"),
    ("${drinks} != 2", "drinks != 'Sometimes'"),
    ("${drinks} < 3", "drinks != 'Always'"),
    ("selected(${pets}, 'cat')", "'Cat' in pets"),
    ("selected(${pets}, 'dog')", "'Dog' in pets"),
    ("${pets} = 'cat'", "pets == {'Cat'}"),
    ("${pets} != ''", "bool(pets)"),
]
CONDITION_STRATEGY = st.recursive(
    st.sampled_from(ATOMIC_CONDITIONS),
    lambda operands: (
        operands.map(lambda pair: [f"(not({expression}))" for expression in pair])
        | st.builds(
            lambda left, boolean_operator, right: [
                f"({left[index]} {boolean_operator} {right[index]})" for index in (0, 1)
            ],
            operands,
            st.sampled_from(["and", "or"]),
            operands,
        )
    ),
    max_leaves=6,
)


def import_follow_up(relevant, *preceding_rows):
    """Import a question with `relevant`, and return it (None if skipped) and its import notes."""
    survey, notes = import_rows(
        *PARENT_ROWS, *preceding_rows, make_question_row("select_one yn", "last", relevant=relevant)
    )
    follow_ups = [question for question in survey.questions if question.name == "last"]
    return follow_ups[0] if follow_ups else None, [note for note in notes if "“last”" in note]


@pytest.mark.parametrize(
    ("relevant", "expected_show_if"),
    [
        ("${smokes} = ‘yes’", {"smokes": ("Yes",)}),
        ("../smokes != 'yes'", {"smokes": ("No",)}),
        ("not(selected(${drinks}, '1'))", {"drinks": ("Sometimes", "Always")}),
        ("2 <= ${drinks} and ${drinks} != 3", {"drinks": ("Sometimes",)}),
        ("selected(${pets}, 'cat') or selected(${pets}, 'dog')", {"pets": ("Cat", "Dog")}),
        ("not(${smokes}='no' or ${drinks}>1)", {"smokes": ("Yes",), "drinks": ("Never",)}),
        ("${smoker}", {"smokes": ("Yes",)}),
        ("${sober} = 0", {"drinks": ("Sometimes", "Always")}),
    ],
)
def test_supported_conditions_are_converted_exactly(relevant, expected_show_if):
    question, notes = import_follow_up(
        relevant,
        make_question_row("calculate", "smoker", calculation="${smokes} = 'yes'"),
        make_question_row("calculate", "sober", calculation="if(${drinks} = 1, 1, 0)"),
    )
    assert question.show_if == expected_show_if
    assert not question.optional
    assert notes == []


@pytest.mark.parametrize(
    ("relevant", "expected_show_if"),
    [
        ("${smokes} = 'yes' and ${age} > 17", {"smokes": ("Yes",)}),
        ("${smokes} = 'yes' or ${drinks} = 3", {}),
        ("not(selected(${pets}, 'cat'))", {}),
        ("${pets} = 'cat'", {"pets": ("Cat",)}),
        ("${smokes} = = 'yes'", {}),
        pytest.param("(" * 1500 + "1" + ")" * 1500, {}, id="deep"),
    ],
)
def test_unsupported_conditions_are_widened_with_import_note(relevant, expected_show_if):
    question, [note] = import_follow_up(relevant)
    assert question.show_if == expected_show_if
    assert question.optional
    assert "can't be kept" in note


@settings(max_examples=200, derandomize=True, deadline=None)
@given(CONDITION_STRATEGY)
def test_show_if_equals_relevant_or_is_wider_with_import_note(condition):
    question, notes = import_follow_up(condition[0])
    oracle = compile(condition[1], "condition", "eval")
    for smokes, drinks, pets in itertools.product(
        ["No", "Yes"],
        ["Never", "Sometimes", "Always"],
        [set(), {"Cat"}, {"Dog"}, {"Fish"}, {"Cat", "Dog"}, {"Cat", "Fish"}],
    ):
        is_relevant = eval(oracle, {"smokes": smokes, "drinks": drinks, "pets": pets})
        answers = {"smokes": {smokes}, "drinks": {drinks}, "pets": pets}
        is_shown = bool(question) and all(
            answers[name] & set(labels) for name, labels in question.show_if.items()
        )
        assert is_shown >= is_relevant if notes else is_shown == is_relevant


@pytest.mark.parametrize("cells", [{"required": ""}, {"relevant": "${smokes} = 'yes'"}])
def test_excluding_nonrespondents_from_condition_adds_import_note(cells):
    question, [note] = import_follow_up(
        "${quit} != 'yes'", make_question_row("select_one yn", "quit", **cells)
    )
    assert question.show_if == {"quit": ("No",)}
    assert "no answer to “quit”" in note


def test_questions_inherit_group_conditions():
    survey, notes = import_rows(
        *PARENT_ROWS,
        {"type": "begin group", "relevant": "${smokes} = 'yes'"},
        make_question_row("select_one yn", "daily"),
        {"type": "begin_repeat", "relevant": "${daily} != 'yes'"},
        make_question_row("select_one yn", "inner"),
        {"type": "end_repeat"},
        {"type": "end group"},
        make_question_row("select_one yn", "after"),
    )
    assert [question.show_if for question in survey.questions[3:]] == [
        {"smokes": ("Yes",)},
        {"smokes": ("Yes",), "daily": ("No",)},
        {},
    ]
    [note] = notes
    assert note.startswith("Sheet survey, row 7. Changed: its questions are asked once")


def test_conditions_over_comparison_limit_are_rejected(monkeypatch):
    monkeypatch.setattr("survey.questionnaire.xlsform.xpath.relevance.MAX_CHOICE_COMPARISONS", 10)
    with pytest.raises(SurveyError, match="Simplify the relevant column"):
        import_follow_up(" or ".join(["${drinks} = 1"] * 4))
