"""Small surveys and reports for tests."""

import json
import secrets

import numpy as np

from survey.analysis.planning.answer_encoding import encode_true_options
from survey.analysis.reports import Reports
from survey.common.ip_concentration import IpConcentrationCounter
from survey.privacy.sampler import randomize_answers
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.models.parsing import parse_survey
from survey.services import lifecycle
from survey.services.ingestion import direct_reports
from survey.storage.repositories import report_batches


def make_yes_no(name="smokes", **overrides):
    return {"name": name, "type": "yes_no", "text": f"{name.title()}?", **overrides}


def make_choice(name="faculty", options=("Arts", "Law", "Science"), **overrides):
    return make_yes_no(name, options=list(options), **{"type": "choice"} | overrides)


def make_number(name="days", **overrides):
    return make_yes_no(name, **{"type": "number", "min": 0, "max": 60} | overrides)


def make_score(*parts, name="total", **overrides):
    """Return a score definition. By default it is Yes when `parts` sum to at least 1."""
    threshold = {} if "bands" in overrides else {"at_least": 1}
    return {"name": name, "text": name.title(), "sum": list(parts), **threshold, **overrides}


def make_survey(*questions, **overrides):
    questions = list(questions) or [make_yes_no(), make_choice()]
    return parse_survey({"slug": "habits", "title": "Habits", "questions": questions, **overrides})


def make_instrument(*questions, **overrides):
    return Instrument.compile(make_survey(*questions, **overrides))


def make_reports(instrument, rng, audience="", **answers):
    """Randomize `answers` into Reports. Each is an array of option indexes, or of numbers."""
    true_options = encode_true_options(
        instrument, {name: 1.0 * values for name, values in answers.items()}, rng
    )
    packed = np.packbits(randomize_answers(instrument.design, true_options, rng), axis=1)
    return Reports(instrument, {audience: packed})


def create_batches(database, reports):
    with lifecycle.lock_study(database, reports.instrument.survey.slug) as (connection, study):
        packed = {name: rows.tobytes() for name, rows in reports.packed.items() if len(rows)}
        report_batches.append_batches(connection, study, packed)


def create_open_study(database, *questions, owner=None, **overrides):
    return lifecycle.open_study(
        database, lifecycle.create_study(database, make_survey(*questions, **overrides), owner).slug
    )


def make_report_body(study, items=None, **overrides):
    """Return a valid request body with a new key. By default items report their first options."""
    default_items = [list(range(item.size)) for item in study.instrument.design.items]
    fingerprint = study.instrument.fingerprint
    return {
        "key": secrets.token_hex(16),
        "fingerprint": fingerprint,
        "items": items or default_items,
        **overrides,
    }


def ingest_reports(database, slug, bodies, ip_address=None, ip_counter=None):
    """Store `bodies` in one transaction, as the route does. By default, addresses are distinct."""
    incoming_reports = [
        direct_reports.IncomingReport(
            direct_reports.ReportRequestBody.from_json(json.dumps(body)), ip_address or body["key"]
        )
        for body in bodies
    ]
    return direct_reports.ingest_reports(
        database, ip_counter or IpConcentrationCounter(), slug, incoming_reports
    )


def ingest_and_list_rejection_codes(database, *bodies):
    """Ingest `bodies`, and return the rejection code of each, or None if it was accepted."""
    return [
        rejection and rejection.code for rejection in ingest_reports(database, "habits", bodies)
    ]


SMOKER_CONDITION = {"smokes": ["Yes"]}
ALL_TYPES_INSTRUMENT = make_instrument(
    make_yes_no(optional=True),
    make_choice(options="abcdefg", show_if=SMOKER_CONDITION),
    make_yes_no("mood", type="scale", min=0, max=6),
    make_choice("uses", ["Vape", "Pipe"], type="checkboxes", optional=True),
    make_number(show_if=SMOKER_CONDITION, epsilon=2),
    make_number("age", min=18, max=90, epsilon=3),
    audiences=['Nord, "Süd"', "=West", "NA"],
)
