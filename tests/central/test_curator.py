import pandas as pd
import pytest

from survey.central import Curator
from survey.errors import SurveyError

# Makes the noise negligible, so that tests can compare with exact values.
LARGE_EPSILON = 1e5
BOUNDS = (0, 100)
STAFF = pd.DataFrame(
    {"pay": [10, 30, 500, -4, "ask HR", None], "team": ["a", "B", "b", "b ", "secret", None]}
)


def create_curator(table=STAFF, **options):
    return Curator(table, "staff", **options)


@pytest.mark.parametrize(
    ("statistic", "column", "options", "expected"),
    [
        ("mean", "pay", {"bounds": BOUNDS}, [35]),
        ("mean", "pay", {"bounds": BOUNDS, "fill": 20}, [30]),
        ("sum", "pay", {"bounds": BOUNDS}, [140]),
        ("sum", "pay", {"bounds": (20, 100)}, [210]),
        ("missing", "pay", {}, [2]),
        ("count", "team", {"equals": "b"}, [3]),
        ("histogram", "team", {"categories": ["a", "b", "c"]}, [1, 3, 0, 2]),
        ("most_common", "team", {"categories": ["a", "b"]}, ["b"]),
    ],
)
def test_statistic_has_expected_value_and_repeats_exactly(statistic, column, options, expected):
    release_statistic = getattr(create_curator(budget=LARGE_EPSILON), statistic)
    first, repeated = (
        release_statistic(column, epsilon=LARGE_EPSILON, **options) for _ in range(2)
    )
    assert first["value"].tolist() == pytest.approx(expected, abs=0.05)
    pd.testing.assert_frame_equal(repeated, first.assign(repeat=True), check_exact=True)


def test_noise_scales_match_row_replacement_sensitivity():
    curator = create_curator()
    teams = ["a", "b"]
    results = [
        curator.sum("pay", bounds=(-20, 100), epsilon=0.5),
        curator.count("team", equals="a", epsilon=0.5),
        curator.histogram("team", categories=teams, epsilon=0.5),
        curator.most_common("team", categories=teams, epsilon=0.5),
    ]
    assert [result["scale"][0] for result in results] == pytest.approx([240, 2, 4, 4])
    assert results[-1]["budget_left"][0] == 6


def test_equivalent_query_on_reordered_rows_is_a_repeat():
    first = create_curator().mean("pay", bounds=BOUNDS, epsilon=1)
    second = create_curator(STAFF.iloc[::-1]).mean("Pay", bounds=(0.0, 100.0), epsilon=1.0)
    pd.testing.assert_frame_equal(second, first.assign(repeat=True), check_exact=True)


@pytest.mark.parametrize(
    ("row_index", "column", "cell"),
    [(0, "pay", 11), (2, "pay", 600), (4, "pay", None), (0, "team", "c")],
    ids=["value", "clamped value", "missing value", "other column"],
)
def test_any_changed_cell_is_charged_to_the_same_budget(row_index, column, cell):
    table = STAFF.copy()
    curator = create_curator(table)
    first = curator.sum("pay", bounds=BOUNDS, epsilon=1).iloc[0]
    table.loc[row_index, column] = cell
    changed = curator.sum("pay", bounds=BOUNDS, epsilon=1).iloc[0]
    assert (changed["repeat"], changed["budget_left"]) == (False, 6)
    original = create_curator().sum("pay", bounds=BOUNDS, epsilon=1).iloc[0]
    assert (original["repeat"], original["value"]) == (True, first["value"])


def test_changed_table_is_rejected_when_the_budget_is_exhausted():
    create_curator(budget=1).missing("pay", epsilon=1)
    with pytest.raises(SurveyError, match="unchanged table"):
        create_curator(STAFF.assign(pay=0)).missing("pay", epsilon=1)


def test_fill_and_all_rows_are_part_of_the_query():
    create_curator().mean("pay", bounds=BOUNDS, epsilon=1)
    assert not create_curator().mean("pay", bounds=BOUNDS, epsilon=1, fill=50)["repeat"][0]
    assert not create_curator(all_rows=True).mean("pay", bounds=BOUNDS, epsilon=1)["repeat"][0]


def test_fresh_result_is_charged_and_then_repeated():
    first, fresh, repeated = (
        create_curator(fresh=fresh).sum("pay", bounds=BOUNDS, epsilon=1).iloc[0]
        for fresh in (False, True, False)
    )
    assert first["value"] != fresh["value"] == repeated["value"]
    assert repeated["budget_left"] == 6


def test_budget_can_be_spent_exactly_but_not_exceeded():
    for team in "abc":
        create_curator(budget=0.3).count("team", equals=team, epsilon=0.1)
    with pytest.raises(SurveyError, match="Nothing was released"):
        create_curator().count("team", equals="d", epsilon=1e-6)
    assert create_curator().count("team", equals="a", epsilon=0.1)["repeat"][0]
    assert Curator(STAFF, "other").missing("pay", epsilon=1)["budget_left"][0] == 7


def test_budget_can_be_lowered_but_not_raised():
    create_curator().missing("pay", epsilon=1)
    assert create_curator(budget=2).missing("pay", epsilon=1)["budget_left"][0] == 1
    for budget in (3, 0.5):
        with pytest.raises(SurveyError, match="can't be raised"):
            create_curator(budget=budget).missing("pay", epsilon=1)


def test_unnamed_or_empty_table_is_rejected():
    with pytest.raises(SurveyError, match="a name"):
        Curator(STAFF)
    with pytest.raises(SurveyError, match="no rows"):
        create_curator(STAFF.iloc[:0])
