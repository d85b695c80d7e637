"""Estimates from simulated counts. Seeds are fixed, so no test fails by chance."""

from dataclasses import replace

import numpy as np
import pytest

import survey
from survey.analysis.planning.simulated_counts import simulate_strata
from survey.analysis.planning.simulation import simulate_survey
from survey.analysis.reports import Reports
from survey.errors import SurveyError
from tests.harness.factories import make_choice, make_instrument, make_number, make_yes_no
from tests.harness.trustee import TRUSTEE

QUESTIONS = [
    make_choice(background=True),
    make_yes_no("remote", background=True),
    make_yes_no(),
    make_choice("why", show_if={"smokes": ["Yes"]}),
    make_number(),
]
SHARES = {"faculty": [0.5, 0.3, 0.2], "smokes": [0.7, 0.3], "why": [0.6, 0.3, 0.1], "days": [0.3]}


def simulate(respondent_count=400, seed=0, **overrides):
    instrument = make_instrument(*QUESTIONS, trustee=TRUSTEE, **overrides)
    return simulate_survey(
        instrument, respondent_count, true_shares=SHARES, seed=seed, stratifiers=["faculty"]
    ).reports


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"where": {"faculty": "Law"}},
        {"weights": {"faculty": {"Arts": 1, "Law": 1, "Science": 1}}},
    ],
)
def test_estimates_are_unbiased_and_standard_errors_match_their_spread(options):
    truth = {("smokes", "Yes", "everyone"): 0.3, ("why", "Arts", "everyone"): 0.18}
    truth["days", "", "everyone"] = 18
    run_count = 60
    tables = [
        survey.estimates(simulate(seed=seed), **options)
        .drop_duplicates(["question", "option", "base"])
        .set_index(["question", "option", "base"])
        .loc[list(truth)]
        for seed in range(run_count)
    ]
    errors = np.array([table["unbiased"] for table in tables]) - list(truth.values())
    z_scores = errors / np.array([table["std_error"] for table in tables])
    assert np.abs(z_scores.mean(axis=0)).max() < 4 / run_count**0.5
    assert z_scores.std(axis=0) == pytest.approx(1, abs=0.3)


def test_follow_up_shares_add_up_to_their_parents():
    table = survey.estimates(simulate(40)).query("base == 'everyone'")
    shares = table.set_index(["question", "option"])["estimate"]
    assert shares["why", "Does not apply"] == pytest.approx(shares["smokes", "No"])
    assert set(table.query("question == 'smokes'")["method"]) == {"score (approximate)"}
    assert set(table.query("question == 'faculty'")["method"]) == {"Feldman-Cousins"}


def test_question_outside_the_strata_is_rejected_for_protected_results_only():
    reports = simulate()
    with pytest.raises(SurveyError, match="was not split by “remote”"):
        survey.estimates(reports, by="remote")
    assert survey.estimates(reports, by="remote", questions=["faculty"])["estimate"].notna().all()
    with pytest.raises(SurveyError, match="counts “smokes” apart"):
        survey.crosstab(reports, "smokes", "why")


def test_uncounted_reports_have_background_results_and_a_note():
    table = survey.estimates(replace(simulate(), strata=()), by="remote")
    is_background = table["question"].isin(["faculty", "remote"])
    assert table["estimate"].notna().tolist() == is_background.tolist()
    assert (table.loc[~is_background, "n"] == 0).all()
    assert "400 reports wait to be counted" in table.notes[1]
    assert survey.diagnostics(simulate()).empty


def test_results_lead_with_the_latest_counted_wave():
    reports = simulate(audiences=["May", "June"], waves=True)
    strata = tuple(stratum for stratum in reports.strata if stratum.audience == "May")
    table = survey.estimates(replace(reports, strata=strata))
    assert table["estimate"].notna().all()
    assert any("for the wave “May”" in note for note in table.notes)


def test_weights_of_a_partial_count_are_fitted_to_the_counted_reports():
    instrument = make_instrument(*QUESTIONS[:3], trustee=TRUSTEE, audiences=["North", "South"])
    rng = np.random.default_rng(1)
    packed, strata = {}, []
    # Only Law smokes. North, which alone is counted, is 80% Law, and South is 20%.
    for audience, law_share in [("North", 0.8), ("South", 0.2)]:
        is_law = (rng.random(5000) < law_share).astype(np.int64)
        options = np.column_stack([is_law, is_law, is_law])
        packed[audience] = np.packbits(instrument.noise_model.sample_reports(options, rng), axis=1)
        entries = instrument.noise_model.counted_items[0].sample_options(options, rng)[:, None]
        if audience == "North":
            strata += simulate_strata(instrument, audience, packed[audience], entries, [0], rng)
    reports = Reports(instrument, packed, strata=tuple(strata))

    def estimate_smokers(weights):
        table = survey.estimates(reports, weights=weights, questions=["smokes"])
        return table.query("option == 'Yes'")["estimate"].iloc[0], table.notes

    share, _ = estimate_smokers({"faculty": {"Arts": 1, "Law": 1, "Science": 0}})
    assert share == pytest.approx(0.5, abs=0.03)
    share, notes = estimate_smokers({"audience": {"North": 1, "South": 1}})
    assert np.isnan(share)
    assert any("no weighted figures yet" in note for note in notes)
