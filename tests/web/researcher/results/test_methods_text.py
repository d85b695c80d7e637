"""The methods paragraph and the captions describe only the methods behind the displayed figures."""

import pytest

from tests.harness.factories import create_open_study, make_choice, make_number, make_yes_no
from tests.harness.flask_client import extract_page_text
from tests.web.researcher.factories import CAMPUS_QUESTIONS, SURVEY_PATH, create_simulated_reports

METHOD_PHRASES = {
    "debiasing": "(r − b) / (a − b)",
    "checkboxes": "treating each checkbox",
    "joint": "estimated jointly",
    "mean": "A mean is",
    "ratio": "is a ratio",
    "margins": "population's margins",
    "background": "unbiased estimate of its true weight",
    "exact": "Feldman and Cousins",
    "exact sequence": "mixture of binomial",
    "approximate": "approximate score intervals",
    "approximate sequence": "approximate confidence sequences",
    "comparisons": "Bonferroni",
}
EXTRA_QUESTIONS = make_yes_no("drinks"), make_number(), make_choice("uses", type="checkboxes")
FILTER = {"where": {"faculty": ["Arts", "Law"]}}
WEIGHTS = {"weights": {"audience": {"North": 1, "South": 3}}}


def find_methods(owner, query=""):
    paragraph = extract_page_text(owner.get(f"{SURVEY_PATH}/report?{query}")).partition(
        "We collected"
    )[2]
    assert paragraph
    return {name for name, phrase in METHOD_PHRASES.items() if phrase in paragraph}


@pytest.mark.parametrize(
    ("finding", "saved_results", "query", "expected"),
    [
        ("drinks", {}, "", {"debiasing", "exact"}),
        ("drinks", {}, "anytime=1", {"debiasing", "exact sequence"}),
        ("drinks", FILTER, "", {"debiasing", "background", "approximate"}),
        ("drinks", FILTER, "anytime=1", {"debiasing", "background", "approximate sequence"}),
        ("drinks", {}, "where=audience=North", {"debiasing", "exact"}),
        ("drinks", WEIGHTS, "", {"debiasing", "margins", "approximate"}),
        ("drinks", {"breakdowns": ["audience"]}, "", {"debiasing", "exact", "comparisons"}),
        (
            "drinks",
            {"breakdowns": ["faculty"]},
            "",
            {"debiasing", "exact", "approximate", "background", "comparisons"},
        ),
        ("uses", {}, "", {"debiasing", "checkboxes", "exact"}),
        ("days", {}, "", {"mean", "approximate"}),
        ("daily", {}, "", {"joint", "ratio", "approximate"}),
    ],
)
def test_methods_paragraph_lists_only_methods_used(
    owner, database, finding, saved_results, query, expected
):
    create_simulated_reports(
        database,
        1500,
        *CAMPUS_QUESTIONS,
        *EXTRA_QUESTIONS,
        results={"findings": [finding]} | saved_results,
    )
    assert find_methods(owner, query) == expected


def test_methods_paragraph_lists_no_method_without_reports(owner, database):
    create_open_study(database)
    assert find_methods(owner) == set()


@pytest.mark.parametrize("page", ["", "report", "charts/smokes.svg"])
def test_captions_mark_filtered_intervals_as_approximate(owner, database, page):
    create_simulated_reports(database, 500, make_choice(background=True), make_yes_no())
    assert "approximate" not in extract_page_text(owner.get(f"{SURVEY_PATH}/{page}"))
    filtered_text = extract_page_text(owner.get(f"{SURVEY_PATH}/{page}?where=faculty=Law"))
    assert "Share of everyone counted (approximate intervals)" in filtered_text
