import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from survey.central.column_parsing import coerce_to_numbers, count_by_category, validate_categories
from survey.errors import SurveyError

ANY_CELL = st.one_of(st.none(), st.floats(), st.text("0123456789.,-−e%$()é٣\0\n "))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(ANY_CELL)
@example("1.234,5")
@example("1e999")
def test_any_cell_is_accepted_and_parsed_independently(cell):
    cells = pd.Series(["1,234", "1.234", "2", cell], dtype=object)
    values = coerce_to_numbers(cells, ".")
    assert values[:3].tolist() == [1234, 1.234, 2]
    assert not np.isinf(values[3])
    assert sum(count_by_category(cells, ["1,234", "2", ""])) in (2, 3)


@pytest.mark.parametrize("last_cell", [3, None, 2.5, "unknown"])
def test_category_counts_do_not_depend_on_column_dtype(last_cell):
    assert count_by_category(pd.Series([1, 2, 2, last_cell]), ["1", "2"]) == [1, 2]


def test_missing_categorical_value_matches_the_empty_category():
    assert count_by_category(pd.Series(["a", None], dtype="category"), ["A", ""]) == [1, 1]


@pytest.mark.parametrize("categories", [["Law", "law "], [1, "1.0"], ["a", "(other)"], ["a"], "ab"])
def test_duplicate_or_malformed_categories_are_rejected(categories):
    with pytest.raises(SurveyError, match="categor"):
        validate_categories(categories)
