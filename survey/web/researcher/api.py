"""The read-only JSON API."""

from typing import Any

from flask import Blueprint, Response

from survey.questionnaire.instrument.design_json import build_design_json
from survey.services.accounts import memberships
from survey.services.results.result_tables import ResultTables
from survey.storage.repositories.accounts import Role
from survey.storage.repositories.studies import Study
from survey.web.context import get_site_context
from survey.web.researcher.core.authorization import allow, get_current_account, get_result_tables
from survey.web.researcher.core.query_params import parse_result_query
from survey.web.researcher.results.downloads import TABLE_NAME_URL_PATTERN

routes = Blueprint("api", __name__, url_prefix="/api/surveys")


@routes.get("")
@allow("account")
def list_surveys() -> list[dict[str, Any]]:
    """Return a summary of each survey that the token's account is a member of."""
    account_memberships = memberships.list_account_memberships(
        get_site_context().database, get_current_account()
    )
    return [
        _summarize_survey(get_result_tables(study, role)) for study, role in account_memberships
    ]


@routes.get("/<slug>")
@allow(Role.viewer)
def get_survey(study: Study) -> dict[str, Any]:
    """Return the summary, definition and design of `study`."""
    return _summarize_survey(get_result_tables(study)) | {
        "survey": study.survey.to_data(),
        "design": build_design_json(study.instrument),
    }


@routes.get(f"/<slug>/{TABLE_NAME_URL_PATTERN}")
@allow(Role.viewer)
def get_result_table(study: Study, name: str) -> Response:
    """Return the result table `name` as JSON records, with options from the query string."""
    table = get_result_tables(study).compute_table(name, parse_result_query())
    rows_json = table.with_notes_column().to_json(orient="records", double_precision=15)
    return Response(rows_json, mimetype="application/json")


def _summarize_survey(tables: ResultTables) -> dict[str, Any]:
    study = tables.study
    summary: dict[str, Any] = {
        "slug": study.slug,
        "title": study.survey.title,
        "state": study.state,
        "status": study.status,
        "reports": tables.report_count,
        "notes": tables.list_notes(),
    }
    if study.survey.trustee:
        summary["uncounted_reports"] = tables.counts.uncounted_report_count
    return summary
