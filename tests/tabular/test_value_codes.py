import numpy as np
import pandas as pd
import pytest

from survey.analysis.external.prevalence import estimate
from survey.analysis.regression.from_table import regress
from survey.errors import SurveyError
from survey.tabular.reader import parse_table


def build_answers(yes_value, no_value, *other_values):
    return pd.DataFrame({"y": [yes_value] * 40 + [no_value] * 60 + list(other_values)})


@pytest.mark.parametrize(
    ("data", "codes"),
    [
        (build_answers(1, 2, -99), {"yes": 1, "no": 2, "missing": -99}),
        (build_answers("2,0", "1.0", "−99"), {"yes": "2", "no": "1", "missing": "-99"}),
        (build_answers(1, 2, -99, -98), {"yes": "1", "no": "2", "missing": ["−99", -98.0]}),
        (build_answers(" JA", "nein", "NA"), {"yes": ["Ja", "ja"], "no": "Nein"}),
        (build_answers(2, 1), {"yes": 2}),
        (build_answers(0, 1), {"yes": 0}),
        (build_answers("Ja", "Nein", "?"), {"no": "Nein"}),
        (build_answers("+", "-"), {"yes": "+", "no": "-"}),
        (build_answers("yes", "no", 9), {"missing": 9}),
        (
            build_answers("Ja", "Nein", "k. A.").astype("category"),
            {"yes": "Ja", "missing": "k. a."},
        ),
    ],
)
def test_codes_give_the_same_estimate_as_ones_and_zeros(data, codes):
    original_data = data.copy()
    yes_row = estimate(data, "y", "warner:0.75", **codes).iloc[1]
    assert yes_row.n == 100
    assert yes_row.estimate == pytest.approx(0.3)
    assert data.equals(original_data)
    assert not data.attrs


def test_inferred_meaning_is_reported_in_notes():
    notes = estimate(build_answers("2", "1", "1.0"), "y", "warner:0.75", yes=2).notes
    assert notes[1] == "In “y”, “1” means no, and “2” means yes."


@pytest.mark.parametrize(
    ("data", "codes", "message"),
    [
        (build_answers(1, 2, -99), {"yes": 1}, "Row 40.*“2” is not an answer"),
        (build_answers(1, 2, 0), {"yes": 1, "no": 2}, "“0” is not an answer"),
        (build_answers("Ja", "Ja"), {"yes": "Jaa"}, "“Ja” is not an answer"),
        (build_answers(1, 2), {"yes": 1, "no": "1.0"}, "both yes and no"),
        (build_answers(1, 2), {"no": 2, "missing": 2}, "both no and missing"),
        (build_answers(1, None), {"no": ""}, "empty cell is missing"),
        (pd.DataFrame({"y": range(2000)}), {}, "2,000 different values"),
    ],
)
def test_incomplete_or_conflicting_codes_are_rejected(data, codes, message):
    with pytest.raises(SurveyError, match=message):
        estimate(data, "y", "warner:0.75", **codes)


def test_unknown_value_error_lists_line_values_and_options():
    with pytest.raises(SurveyError, match=r"Line 3.*“-99”, “1”, “2”.*--yes, --no and --missing"):
        estimate(parse_table(b"y\n1\n2\n-99\n", "data.csv"), "y", "warner:0.75")


def test_missing_code_applies_to_groups_weights_and_probabilities():
    data = build_answers(1, 0).assign(g=[1, -99] * 50, w=[-99] + [1] * 99, p=[0.75] * 99 + [-99])
    shares = estimate(data, "y", "warner:p", by="g", weight="w", missing=-99)
    group_sizes = dict(zip(shares.group, shares.n, strict=True))
    assert group_sizes == {"": 98, "1": 49, "(missing)": 49}


def test_regression_with_codes_equals_regression_on_ones_and_zeros():
    rng = np.random.default_rng(0)
    binary_data = pd.DataFrame(
        {name: rng.integers(2, size=400) for name in ("y", "noisy", "exact")}
    )
    binary_data["age"] = np.where(np.arange(400) < 10, np.nan, rng.integers(18, 80, size=400))
    coded_data = binary_data.assign(
        y=2 - binary_data.y, noisy=2 - binary_data.noisy, age=binary_data.age.fillna(-99)
    )
    model_arguments = {"formula": "y ~ age + noisy + exact", "design": "warner:0.9"}
    model_arguments["noisy"] = {"noisy": "warner:0.95"}
    result = regress(coded_data, **model_arguments, yes=1, no=2, missing=-99)
    assert result.equals(regress(binary_data, **model_arguments))
    assert result.n[0] == 390
    assert "Design of “noisy”" in result.notes[2]
