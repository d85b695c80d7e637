"""Verify a live form: fetch it, render it again with this release, and compare the bytes."""

import json
import math
import re
import urllib.request
from collections.abc import Iterator
from email.message import Message
from http.client import HTTPException
from itertools import zip_longest
from urllib.parse import urljoin, urlsplit

import pandas as pd
from pydantic import TypeAdapter
from werkzeug.urls import iri_to_uri

from survey.errors import SurveyError
from survey.privacy.design import MAX_BUDGET, Design
from survey.privacy.design_optimizer import MAX_GRID_STEPS
from survey.privacy.dummies import TRUSTEE_DELTA
from survey.privacy.items import MAX_EPSILON
from survey.questionnaire.instrument.compiler import compile_variables
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.models.parsing import parse_survey
from survey.questionnaire.models.survey import Survey
from survey.questionnaire.models.validators import MAX_OPTIONS_PER_QUESTION
from survey.services import urls
from survey.web import trustee_verification
from survey.web.base_app import create_base_app
from survey.web.respondent import assets
from survey.web.respondent.form_renderer import FormSource, build_manifest_url, render_form
from survey.web.respondent.manifest import MANIFEST_NAME, render_manifest
from survey.web.respondent.privacy import build_privacy_statements
from survey.web.respondent.privacy.statements import PrivacyStatements, describe_posterior_bound
from survey.web.respondent.privacy.trustee_statements import TrusteeStatements
from survey.web.respondent.security_headers import build_form_headers

MAX_PAGE_BYTES = 10_000_000
LOGO_PATTERN = re.compile(rb'<img id="logo" src="([^"]*)"')
CONFIG_PATTERN = re.compile(rb'<script type="application/json" id="config">(.*?)</script>')


class FormVerificationError(SurveyError):
    """The fetched form differs from what this release would serve."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"This page FAILS: {reason}. It is altered, or from another release.")


def verify_form(url: str) -> pd.DataFrame:
    """Verify the form at `url`, and return each question's ε and posterior bound.

    The table's `attrs["notes"]` lists the conditions of the result. Raise FormVerificationError if
    the page, its headers or its resources fail a check.
    """
    page, headers, url = _fetch_url(url)
    source, instrument = _parse_form_page(page, url)
    survey, design = instrument.survey, instrument.design
    if survey.trustee:
        if reason := trustee_verification.find_key_error(
            bytes.fromhex(survey.trustee.public_key), bytes.fromhex(source.public_key)
        ) or trustee_verification.find_trustee_design_error(survey, design):
            raise FormVerificationError(reason)
    elif not _is_design_sound(instrument):
        raise FormVerificationError("its design does not guarantee the stated privacy")
    with create_base_app(__name__).app_context():
        expected_page = render_form(source, design, instrument.fingerprint, survey.logo).encode()
    if page != expected_page:
        byte_pairs = enumerate(zip_longest(page, expected_page))
        mismatch_index = next(
            index
            for index, (served_byte, expected_byte) in byte_pairs
            if served_byte != expected_byte
        )
        excerpt = page[max(mismatch_index - 30, 0) : mismatch_index + 50].decode(errors="replace")
        raise FormVerificationError(f"its HTML differs from the expected page near {excerpt!r}")
    _check_headers(
        headers, build_form_headers(survey, shared_device=source.variant.mode == "shared")
    )
    for name, path, expected_content in _list_resources(source, survey):
        resource_url = urljoin(url, path)
        content, _, final_url = _fetch_url(resource_url)
        # A redirected module resolves its imports against the new URL, where no integrity hash
        # covers them.
        if final_url != resource_url:
            raise FormVerificationError(f"{name} is redirected")
        if content != expected_content:
            raise FormVerificationError(f"{name} differs from this release's")
    external_origin = survey.collection_mode.external_origin
    if external_origin and urlsplit(external_origin).netloc == urlsplit(url).netloc:
        raise FormVerificationError(
            "its relay has the same host as the site that stores the reports"
        )

    statements = build_privacy_statements(instrument, source.wave_count)
    table = _build_odds_table(statements, design, all_waves=False)
    if source.wave_count > 1:
        table = _join_odds(
            table, _build_odds_table(statements, design, all_waves=True), "_all_waves"
        )
    table.attrs["notes"] = _list_notes(source, instrument, statements)
    return table


def _list_resources(source: FormSource, survey: Survey) -> Iterator[tuple[str, str, bytes]]:
    """Yield the name, URL path and expected content of each file that can affect the form."""
    variant, form_url = source.variant, urls.build_form_url(source.root, survey)
    is_shared_device = variant.mode == "shared"
    for name in ("page.css", *assets.list_form_scripts(survey, shared_device=is_shared_device)):
        yield name, assets.build_asset_url(source.root, name), assets.ASSETS[name].content
    # An installed worker intercepts every link of this survey, even after `shared_device` is off.
    yield (
        assets.SERVICE_WORKER_SCRIPT,
        f"{form_url}/{assets.SERVICE_WORKER_SCRIPT}",
        assets.ASSETS[assets.SERVICE_WORKER_SCRIPT].content,
    )
    if is_shared_device:
        # Its `start_url` decides which page the installed app opens.
        manifest = render_manifest(survey, source.root, variant.language, variant.query_string)
        yield MANIFEST_NAME, build_manifest_url(form_url, variant), manifest


def _build_odds_table(
    statements: PrivacyStatements, design: Design, *, all_waves: bool, local: bool = False
) -> pd.DataFrame:
    rows = [
        (
            f"{row.name} ({row.aspect})" if row.aspect else row.name,
            row.epsilon,
            row.posterior_bound_text,
        )
        for row in statements.iter_table_rows(all_waves=all_waves, local=local)
    ]
    if design.protected_indices:
        epsilon = statements.compute_report_epsilon(all_waves=all_waves, local=local)
        rows.append(("(whole report)", epsilon, describe_posterior_bound(epsilon)))
    table = pd.DataFrame(rows, columns=["question", "epsilon", "someone_could_become"])
    if local or not statements.trustee:
        return table
    local_table = _build_odds_table(statements, design, all_waves=all_waves, local=True)
    return _join_odds(table, local_table, "_if_colluding")


def _join_odds(table: pd.DataFrame, other_table: pd.DataFrame, suffix: str) -> pd.DataFrame:
    return table.join(other_table.drop(columns="question").add_suffix(suffix))


def _fetch_url(url: str) -> tuple[bytes, Message, str]:
    """Return the body, headers and final URL after redirects of a GET request for `url`."""
    if not re.match("https?://", url):
        raise SurveyError(
            "Give the form's whole link, starting with https://, or the path of a trustee's file."
        )
    try:
        with urllib.request.urlopen(iri_to_uri(url), timeout=20) as response:
            content = response.read(MAX_PAGE_BYTES + 1)
    except (OSError, ValueError, HTTPException) as error:
        raise SurveyError(f"Can't fetch {url}: {getattr(error, 'reason', error)}.") from None
    if len(content) > MAX_PAGE_BYTES:
        raise FormVerificationError(f"{url} exceeds the limit of {MAX_PAGE_BYTES:,} bytes")
    return content, response.headers, response.url


def _parse_form_page(page: bytes, url: str) -> tuple[FormSource, Instrument]:
    """Return the source and instrument that are embedded in `page`."""
    if not (config_match := CONFIG_PATTERN.search(page)):
        raise SurveyError(f"{url} is not a survey's form. Give a link like https://host/s/name.")
    try:
        config = json.loads(config_match[1])
        source = TypeAdapter(FormSource).validate_python(config["source"])
        fingerprint = bytes.fromhex(config["design"]["fingerprint"]).hex()
        logo_match = LOGO_PATTERN.search(page)
        survey = parse_survey(source.survey | {"logo": logo_match and logo_match[1].decode()})
        design = (
            trustee_verification.parse_trustee_design(config["design"]["trustee"]["design"])
            if survey.trustee
            else TypeAdapter(Design).validate_python(config["design"])
        )
        has_public_key = bool(bytes.fromhex(source.public_key))
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError, RecursionError):
        raise FormVerificationError("its design is malformed") from None
    if has_public_key != survey.collection_mode.encrypts_reports:
        raise FormVerificationError(
            "its encryption key does not match its relay or trustee setting"
        )
    return source, Instrument(survey, design, fingerprint)


def _is_design_sound(instrument: Instrument) -> bool:
    """Return whether the design matches the survey and guarantees the stated ε values.

    The design must be sound, but need not be optimal.
    """
    design = instrument.design
    sent_variables = [
        variable for variable in compile_variables(instrument.survey) if variable.is_sent
    ]
    if design.counted_items or not sent_variables or len(sent_variables) != len(design.items):
        return False
    for variable, item in zip(sent_variables, design.items, strict=True):
        answer_count = item.options - len(variable.nonresponse_options)
        has_valid_answer_count = (
            2 <= answer_count <= MAX_OPTIONS_PER_QUESTION
            if variable.is_rounded
            else answer_count == len(variable.answer_labels)
        )
        matches_variable = (variable.name, variable.is_background) == (item.name, item.background)
        if not (
            has_valid_answer_count
            and matches_variable
            and 0 < item.size < item.options
            and 0 < item.epsilon <= MAX_EPSILON
        ):
            return False
    total_epsilon = sum(design.items[index].epsilon for index in design.protected_indices)
    if design.step is None:
        return total_epsilon <= design.budget
    # The randomizer enforces the budget only if each protected ε is a multiple of `design.step`.
    return (
        0 < design.budget <= MAX_BUDGET
        and total_epsilon > 0
        and 0 <= design.offset <= total_epsilon
        and total_epsilon / (2 * MAX_GRID_STEPS) <= design.step < math.inf
        and all(
            item.background or math.isclose(item.epsilon, step_count * design.step)
            for item, step_count in zip(design.items, design.item_step_counts, strict=True)
        )
    )


def _check_headers(headers: Message, expected_headers: dict[str, str]) -> None:
    if headers.get_all("Content-Security-Policy") != [expected_headers["Content-Security-Policy"]]:
        raise FormVerificationError("its Content-Security-Policy differs from this release's")
    if headers.get_content_charset() != "utf-8":
        raise FormVerificationError("it is not served as UTF-8")
    for name in ("Set-Cookie", "Link", "Refresh"):
        if name in headers:
            raise FormVerificationError(f"it comes with a {name} header")


def _list_notes(
    source: FormSource, instrument: Instrument, statements: PrivacyStatements
) -> list[str]:
    notes = []
    if source.wave_count > 1:
        notes.append(
            f"The page states that the survey has {source.wave_count} waves. The last "
            f"{'four' if statements.trustee else 'two'} columns are for someone who answers all "
            "of them, and the others are for one wave."
        )
    if isinstance(statements, TrusteeStatements):
        notes.append(
            f"{statements.conditions_statement} The columns “if_colluding” are what remains if "
            f"the trustee sides with the site. The dummies also meet the budget of one report: "
            f"ε = {instrument.design.budget:g}, δ = {TRUSTEE_DELTA:f}."
        )
    if source.variant.audience:
        notes.append(f"This link is tied to the group {source.variant.audience!r}, with no noise.")
    if notice := instrument.survey.collection_mode.notices.verification:
        notes.append(notice)
    return [
        "Each figure is for someone who first thought it 50-50, and knows whose report it is.",
        *notes,
        "PASSED: the page runs this release's scripts and no others, and states these odds truly.",
        "This vouches for this one fetch. A server could send another page to someone else.",
    ]
