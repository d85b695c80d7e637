"""Add one simulated firm to the demo twice: under the local model, and with a trustee."""

import secrets
from collections.abc import Mapping

import numpy as np

from survey.analysis.planning.answer_encoding import encode_true_options
from survey.analysis.planning.simulated_counts import simulate_strata
from survey.common.array_types import FloatArray
from survey.common.hpke import SurveyKeyPair, generate_private_key
from survey.common.resource_paths import EXAMPLES_DIRECTORY
from survey.questionnaire.files import read_survey_file
from survey.questionnaire.instrument.strata import resolve_stratifiers
from survey.questionnaire.models.parsing import parse_survey
from survey.questionnaire.models.survey import Survey
from survey.services import lifecycle
from survey.services.results import report_loader
from survey.storage.database import Database
from survey.storage.repositories import count_requests, report_batches
from survey.storage.repositories.count_requests import CountRequest
from survey.storage.repositories.studies import Study

LOCAL_SLUG, TRUSTEE_SLUG = "firm-local", "firm-trustee"
DEPARTMENT_SIZE = 50
# In the order of the options of `department`.
BULLIED_SHARES = (0.08, 0.4, 0.08, 0.08, 0.08, 0.08)
STAFF_COUNT = DEPARTMENT_SIZE * len(BULLIED_SHARES)
MANAGER_PROBABILITY, TOLD_PROBABILITY = 0.15, 0.3
# For those who were not bullied and those who were: the binomial parameter of each strain answer.
STRAIN_PROBABILITIES = (0.25, 0.45)


def create_firm_studies(database: Database) -> dict[str, FloatArray]:
    """Create both studies from the same answers, and return their true shares by edition.

    Both are closed and at their cap. The trustee's private key is discarded, so nobody could count
    a further report.
    """
    example, _ = read_survey_file(EXAMPLES_DIRECTORY / "staff-waves.toml")
    rng = np.random.default_rng(secrets.randbits(64))
    answers = _sample_answers(example, rng)
    true_shares_by_edition = {}
    for survey in _build_surveys(example):
        lifecycle.create_study(database, survey, simulated=True)
        study = lifecycle.open_study(database, survey.slug)
        true_shares_by_edition[study.edition] = _store_reports(database, study, answers, rng)
    return true_shares_by_edition


def _build_surveys(example: Survey) -> list[Survey]:
    """Return one wave of `example` without its trustee, and one with a throwaway trustee key."""
    data = example.to_data()
    data["cap"] = STAFF_COUNT
    for key in ("audiences", "audience_labels", "waves"):
        del data[key]
    public_key = SurveyKeyPair(generate_private_key()).public_key.hex()
    trustee = data.pop("trustee") | {"public_key": public_key}
    return [
        parse_survey(data | {"slug": LOCAL_SLUG, "title": "A firm without a trustee (demo)"}),
        parse_survey(
            data
            | {"slug": TRUSTEE_SLUG, "title": "A firm with a trustee (demo)", "trustee": trustee}
        ),
    ]


def _sample_answers(example: Survey, rng: np.random.Generator) -> dict[str, FloatArray]:
    """Return everyone's true answers. Each department has exactly its share of BULLIED_SHARES."""
    departments, ranks = np.divmod(np.arange(STAFF_COUNT), DEPARTMENT_SIZE)
    is_bullied = ranks < np.round(DEPARTMENT_SIZE * np.take(BULLIED_SHARES, departments))
    strain_probabilities = np.take(STRAIN_PROBABILITIES, is_bullied)
    max_strain_option = len(example.grids[0].options) - 1
    answers = {
        "department": departments,
        "manages": rng.random(STAFF_COUNT) < MANAGER_PROBABILITY,
        "bullied": is_bullied,
        "told": rng.random(STAFF_COUNT) < TOLD_PROBABILITY,
    } | {
        name: rng.binomial(max_strain_option, strain_probabilities)
        for name in example.scores[0].question_names
    }
    return {name: values.astype(float) for name, values in answers.items()}


def _store_reports(
    database: Database, study: Study, answers: Mapping[str, FloatArray], rng: np.random.Generator
) -> FloatArray:
    """Store the randomized `answers` and any trustee's count, and close `study`.

    Return the true share of each option.
    """
    instrument, noise_model = study.instrument, study.instrument.noise_model
    true_options = encode_true_options(instrument, answers, rng)
    rows = np.packbits(noise_model.sample_reports(true_options, rng), axis=1)
    with lifecycle.lock_study(database, study.slug) as (connection, study):
        if noise_model.counted_items:
            entry_options = np.column_stack(
                [noise.sample_options(true_options, rng) for noise in noise_model.counted_items]
            )
            item_indices = resolve_stratifiers(instrument, None)
            strata = tuple(simulate_strata(instrument, "", rows, entry_options, item_indices, rng))
            request = CountRequest(secrets.token_hex(32), 1, "counted", study.survey.title, strata)
            count_requests.save_request(connection, study.id, request, ())
        report_loader.sort_rows(rows)
        report_batches.append_batches(connection, study, {"": rows.tobytes()})
        lifecycle.stop_collection(connection, lifecycle.require_study(connection, study.slug))
    true_counts = [
        np.bincount(true_options[:, index], minlength=item.option_count)
        for index, item in enumerate(noise_model.items)
    ]
    return np.concatenate(true_counts) / STAFF_COUNT
