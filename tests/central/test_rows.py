import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from survey.central import Curator
from survey.central.rows import find_summary_rows, hash_table, is_summary_row

COLUMNS = ["name", "team", "pay"]
PERSON_ROWS = [["Ada", "a", 10], ["Sum", "b", 30], ["Cy", "b", None]]
SUMMARY_ROWS = [
    ["Total", None, 40],
    [" TOTALS: ", "a", 40],
    [None, "total", 40],
    ["Grand  Total", "all", 40],
    ["SUM", "-", "40"],
    ["a", "Sub-total", 10],
    ["a Total", None, 10],
    ["Total (EUR)", 3, 40],
    [None, None, "(EUR)"],
    ["Source: payroll", None, None],
]
EPSILON = 1e5


def create_curator(table):
    return Curator(table, "staff", budget=1e6)


@pytest.mark.parametrize(
    ("statistic", "column", "options", "expected"),
    [
        ("mean", "pay", {"bounds": (0, 100)}, [20]),
        ("mean", "pay", {"bounds": (0, 100), "fill": 80}, [40]),
        ("sum", "pay", {"bounds": (0, 100)}, [40]),
        ("sum", "pay", {"bounds": (0, 100), "fill": 80}, [120]),
        ("sum", "pay", {"bounds": (1, 100)}, [41 + len(SUMMARY_ROWS)]),
        ("missing", "pay", {}, [1]),
        ("count", "team", {"equals": "a"}, [1]),
        ("histogram", "team", {"categories": ["a", "b"]}, [1, 2, 0]),
        ("most_common", "team", {"categories": ["b", ""]}, ["b"]),
    ],
)
def test_summary_rows_are_excluded_from_every_statistic(statistic, column, options, expected):
    rows = [*SUMMARY_ROWS[6:], *PERSON_ROWS, *SUMMARY_ROWS[:6]]
    curator = create_curator(pd.DataFrame(rows, columns=COLUMNS))
    result = getattr(curator, statistic)(column, epsilon=EPSILON, **options)
    assert result["value"].tolist() == pytest.approx(expected, abs=0.05)
    assert result["n"][0] == len(rows)


@pytest.mark.parametrize(
    "row",
    [
        ["Sum", "Law", 10],
        ["Total knee replacement", 10],
        ["Average", 10],
        ["Average", 10, None],
        [7, "Total", 10],
        ["Ada", "EUR", 10],
        ["Summer", "", 10],
        ["", ""],
    ],
    ids=str,
)
def test_similar_person_rows_are_included(row):
    assert not is_summary_row(row)


def test_total_label_in_the_index_is_recognized():
    table = pd.DataFrame({"pay": [10, 30]})
    table.loc["Total"] = table.sum()
    assert find_summary_rows(table).tolist() == [False, False, True]
    assert hash_table(table) != hash_table(table.reset_index(drop=True))


def test_listed_category_is_counted_even_if_it_is_a_total_label():
    table = pd.DataFrame({"disability": ["Total", "total", "Partial", "Grand total"]})
    result = create_curator(table).histogram(
        "disability", categories=["Total", "Partial"], epsilon=EPSILON
    )
    assert result["value"].tolist() == [2, 1, 0]


ANY_CELL = st.one_of(st.none(), st.floats(), st.text(max_size=5), st.sampled_from(["Total", "Sum"]))


@given(
    st.lists(ANY_CELL, min_size=3, max_size=3), st.integers(0, len(PERSON_ROWS) + len(SUMMARY_ROWS))
)
def test_one_row_never_changes_the_classification_of_another(row, row_index):
    rows = [*PERSON_ROWS, *SUMMARY_ROWS]
    rows.insert(row_index, row)
    mask = find_summary_rows(pd.DataFrame(rows)).tolist()
    del mask[row_index]
    assert mask == [False] * len(PERSON_ROWS) + [True] * len(SUMMARY_ROWS)


def test_duplicate_labels_and_extension_dtypes_are_supported():
    table = pd.DataFrame(
        {
            "team": pd.Categorical(["a", None, "Total"]),
            "pay": pd.array([10, None, 10], dtype="Int64"),
            "start": pd.to_datetime(["2025-01-01", None, None]),
        }
    ).set_axis([0, 0, 0])
    table = pd.concat([table, table["start"]], axis="columns")
    result = create_curator(table).sum("pay", bounds=(0, 100), epsilon=EPSILON)
    assert result["value"][0] == pytest.approx(10, abs=0.05)
