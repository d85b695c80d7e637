"""Survey file limits: a small file must not cause excessive memory or CPU use in parsing."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from survey.errors import SurveyError
from survey.questionnaire.files import format_survey_toml, parse_survey_file
from tests.harness.factories import make_choice, make_survey, make_yes_no

LONG_DOTTED_KEY = "a." * 5000 + "a"


@pytest.mark.parametrize(
    "text",
    [
        f"{LONG_DOTTED_KEY} = 1",
        f"[{LONG_DOTTED_KEY}]",
        f"[[{LONG_DOTTED_KEY}]]",
        f"x = {{ {LONG_DOTTED_KEY} = 1 }}",
        '"=" . ' * 5000 + "a = 1",
        "'#'." * 5000 + "a = 1",
        f'x = {{ y = """a"""", {LONG_DOTTED_KEY} = 1 }}',
        f"x = {{ y = '\\', {LONG_DOTTED_KEY} = 1 }}",
        "".join(f"[t{number}.a.a.a.a.a]\n" for number in range(40_000)),
    ],
    ids=lambda text: text[:12],
)
def test_toml_over_complexity_limits_is_rejected_with_bounded_memory(text):
    tracemalloc.start()
    try:
        with pytest.raises(SurveyError, match=r"line 2: a key can have|keys and values"):
            parse_survey_file(f"# A comment's quote\n{text}".encode(), "a.toml")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@given(st.lists(st.sampled_from(['"', "'", "\\", "\n", "#", '"""', "a." * 20]), max_size=12))
def test_dots_in_strings_do_not_count_as_key_parts(fragments):
    survey = make_survey(make_yes_no(text="Why" + "".join(fragments)))
    assert parse_survey_file(format_survey_toml(survey).encode(), "a.toml")[0] == survey


def test_maximum_size_survey_round_trips_within_token_limit():
    options = [str(number) for number in range(16)]
    translation = {"text": "a", "hint": "b", "options": options}
    translations = {f"x{letter}": translation for letter in "abcdefghijklmnopqrs"}
    survey = make_survey(
        *(make_choice(f"q{index}", options, translations=translations) for index in range(300))
    )
    assert parse_survey_file(format_survey_toml(survey).encode(), "a.toml")[0] == survey


def test_overlong_key_is_rejected_before_model_validation():
    text = f"[translations.{'k' * 40_000}]\n" + "".join(f"k{index}=1\n" for index in range(100))
    with pytest.raises(SurveyError, match=r"^a\.toml: a key can have at most 100 characters"):
        parse_survey_file(text.encode(), "a.toml")
