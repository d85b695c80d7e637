"""Survey factories and URL paths for tests of the researcher pages."""

import re

import numpy as np

import survey
from tests.harness.factories import (
    create_batches,
    create_open_study,
    make_choice,
    make_reports,
    make_yes_no,
)

SURVEY_PATH = "/surveys/habits"
FACULTY_QUESTION_PATH = f"{SURVEY_PATH}/questions/faculty"
CAMPUS_QUESTIONS = (
    make_choice(background=True),
    make_yes_no(),
    make_yes_no("daily", show_if={"smokes": ["Yes"]}),
)
FACULTY_TRANSLATIONS = {"es": {"text": "¿Facultad?", "options": ["Artes", "Derecho", "Ciencias"]}}


def submit_confirmation(page):
    """Submit `page` again, confirming the warning that it shows."""
    return page.submit({"confirmed": re.search(r'name="confirmed" value="(\w+)"', page.text)[1]})


def create_campus_reports(database, report_count=6000, **overrides):
    """Open a survey of CAMPUS_QUESTIONS, and store reports in which smoking varies by faculty."""
    study = create_open_study(database, *CAMPUS_QUESTIONS, **overrides)
    rng = np.random.default_rng(0)
    faculty = rng.integers(3, size=report_count)
    smokes = rng.random(report_count) < np.array([0.1, 0.3, 0.7])[faculty]
    reports = make_reports(
        study.instrument, rng, faculty=faculty, smokes=smokes, daily=rng.random(report_count) < 0.5
    )
    create_batches(database, reports)
    return reports


def create_simulated_reports(database, report_count, *questions, **overrides):
    """Open a survey of `questions` with two audiences, and store simulated reports."""
    study = create_open_study(database, *questions, **{"audiences": ["North", "South"]} | overrides)
    reports = survey.simulate(study.instrument, report_count, prevalence=0.4)
    create_batches(database, reports)
    return reports
