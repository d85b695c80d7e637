"""Import of XLSForm calculations as scores."""

import pytest

from survey.questionnaire.instrument.instrument import Instrument
from tests.questionnaire.xlsform.factories import (
    CHOICES_SHEET,
    PARENT_ROWS,
    import_rows,
    make_calculate_row,
    make_question_row,
)


@pytest.mark.parametrize(
    ("calculation", "expected_terms", "expected_threshold"),
    [
        ("${drinks} + coalesce(${days}, 0)", ["drinks", "days"], None),
        ("count-selected(${pets})", ["pets"], None),
        (
            "if(${smokes} = 'yes', 1, 0) + int(selected(${pets}, 'dog'))",
            ["smokes[Yes]", "pets[Dog]"],
            None,
        ),
        ("if(number(${drinks}) + ${days} >= 10, 1, 0)", ["drinks", "days"], 10),
        ("${subtotal} > 9", ["drinks", "days"], 10),
        (
            "if(${drinks} >= 2, 1, 0) + ${days}",
            ["drinks[Sometimes]", "drinks[Always]", "days"],
            None,
        ),
    ],
)
def test_sum_calculation_is_imported_as_score(calculation, expected_terms, expected_threshold):
    days_row = make_question_row("integer", "days", constraint=". >= 0 and . <= 20")
    rows = [
        *PARENT_ROWS,
        days_row,
        make_calculate_row("subtotal", "${drinks} + ${days}"),
        make_calculate_row("t", calculation),
    ]
    survey, notes = import_rows(*rows)
    assert list(survey.scores[-1].sum) == expected_terms
    assert survey.scores[-1].at_least == expected_threshold
    assert survey.get_question("drinks").values == (1, 2, 3)
    assert "it becomes a score" in " ".join(notes)


@pytest.mark.parametrize(
    "calculation",
    [
        "${drinks} * 2 + ${drinks}",
        "${drinks} + ${drinks}",
        "${drinks} + ${smokes}",
        "${drinks} + 1",
        "if(${smokes} = 'yes', 1, 0)",
        "count-selected(${pets}) < 2",
        "count-selected(${pets}) >= 9",
    ],
)
def test_unsupported_calculation_is_skipped_without_changing_questions(calculation):
    survey, (note,) = import_rows(*PARENT_ROWS, make_calculate_row("t", calculation))
    assert survey == import_rows(*PARENT_ROWS)[0]
    assert "Left out" in note


def test_sum_scores_code_zero_excludes_missing_values_and_skips_alias():
    codes_and_labels = [
        ("0", "Not applicable"),
        ("1", "Rarely"),
        ("2", "Often"),
        ("-88", "Skipped"),
        ("3", "Don't know"),
    ]
    choices = [CHOICES_SHEET[0], *(["how", *choice] for choice in codes_and_labels)]
    rows = [make_question_row("select_one how", "a"), make_question_row("select_one how", "b")]
    survey, notes = import_rows(
        *rows,
        make_calculate_row("t", "${a} + ${b}"),
        make_calculate_row("u", "${t}"),
        choices=choices,
    )
    first_variable, _, score_variable = Instrument.compile(survey).variables
    assert first_variable.values == (0, 1, 2, None, None)
    assert score_variable.bounds == (0, 4)
    assert "is unknown, and not 0" in " ".join(notes)
