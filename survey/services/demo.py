"""Populate a temporary database with a short campus survey and simulated reports."""

import secrets

import numpy as np

from survey.analysis.planning.simulation import simulate_survey
from survey.analysis.reports import Reports
from survey.common.array_types import FloatArray
from survey.common.resource_paths import EXAMPLES_DIRECTORY
from survey.questionnaire.files import read_survey_file
from survey.questionnaire.models.parsing import parse_survey
from survey.questionnaire.models.survey import Survey
from survey.services import lifecycle
from survey.services.accounts import authentication
from survey.services.results import report_loader
from survey.storage.database import Database
from survey.storage.repositories import report_batches
from survey.storage.repositories.studies import Study

DEMO_SLUG = "demo"
DEMO_QUESTION_NAMES = {"enrolled", "gender", "faculty", "safe_night", "belong", "witnessed"}
DEMO_INTRO = "How safe and how welcome do you feel here? This takes about **two minutes**."
FACULTY_SHARES = [0.3, 0.15, 0.2, 0.35]
BELONGING_SHARES = [0.04, 0.1, 0.21, 0.43, 0.22]
# For each gender: respondent count, probability of each kind of misconduct, `safe_night` shares.
SIMULATION_PARAMETERS_BY_GENDER = (
    (1650, 0.055, [0.14, 0.3, 0.24, 0.24, 0.08]),
    (1250, 0.018, [0.02, 0.07, 0.16, 0.43, 0.32]),
    (300, 0.07, [0.16, 0.3, 0.26, 0.2, 0.08]),
)


def create_demo_study(database: Database) -> tuple[Study, FloatArray]:
    """Create the demo study with new random reports. Return it and the true shares."""
    authentication.create_account(database, "demo")
    lifecycle.create_study(database, _build_demo_survey(), simulated=True)
    study = lifecycle.open_study(database, DEMO_SLUG)
    simulations = []
    for gender_shares, (respondent_count, misconduct_probability, safety_shares) in zip(
        np.eye(len(SIMULATION_PARAMETERS_BY_GENDER)).tolist(),
        SIMULATION_PARAMETERS_BY_GENDER,
        strict=True,
    ):
        shares = {"gender": gender_shares, "faculty": FACULTY_SHARES, "witnessed": [0.69, 0.31]}
        shares |= {"safe_night": safety_shares, "belong": BELONGING_SHARES}
        simulations.append(
            simulate_survey(
                study.instrument,
                respondent_count,
                misconduct_probability,
                shares,
                secrets.randbits(64),
            )
        )
    all_reports = np.vstack([simulation.reports.packed[""] for simulation in simulations])
    rows = report_loader.sort_reports(Reports(study.instrument, {"": all_reports})).packed[""]
    with lifecycle.lock_study(database, DEMO_SLUG) as (connection, study):
        report_batches.append_batches(connection, study, {"": rows.tobytes()})
    respondent_counts = [
        respondent_count for respondent_count, _, _ in SIMULATION_PARAMETERS_BY_GENDER
    ]
    return study, np.average(
        [simulation.true_shares for simulation in simulations], axis=0, weights=respondent_counts
    )


def _build_demo_survey() -> Survey:
    campus, _ = read_survey_file(EXAMPLES_DIRECTORY / "campus.toml")
    data = campus.to_data()
    question_names = DEMO_QUESTION_NAMES | set(campus.scores[0].question_names)
    for grid in data["grids"]:
        grid["optional"] = False
    return parse_survey(
        data
        | {
            "slug": DEMO_SLUG,
            "title": f"{campus.title} (demo)",
            "intro": DEMO_INTRO,
            "questions": [
                question for question in data["questions"] if question["name"] in question_names
            ],
            "results": {"findings": ["any_misconduct", "safe_night"], "breakdowns": ["gender"]},
        }
    )
