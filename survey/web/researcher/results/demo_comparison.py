"""The demo's page that shows one simulated firm with and without a trustee."""

from dataclasses import replace

from flask import Blueprint, abort
from flask.typing import ResponseReturnValue

from survey.services import demo_firm, lifecycle
from survey.services.results.result_tables import ResultQuery, ResultTables
from survey.storage.repositories.studies import Study
from survey.web.context import get_site_context
from survey.web.researcher.core.authorization import allow
from survey.web.researcher.core.base_forms import render_page
from survey.web.researcher.results.chart_models import IntervalChart, build_result_cards

routes = Blueprint("demo", __name__)

QUESTION_NAME = "bullied"


@routes.get("/demo")
@allow("account")
def compare_models() -> ResponseReturnValue:
    """Render the share bullied in each department under both models. Only the demo has it."""
    site = get_site_context()
    charts, epsilons = {}, {}
    for slug in (demo_firm.LOCAL_SLUG, demo_firm.TRUSTEE_SLUG):
        study = lifecycle.find_study(site.database, slug)
        if study is None or site.find_simulated_truth(study) is None:
            abort(404)
        charts[slug] = _build_department_chart(study)
        epsilons[slug] = study.instrument.guarantees.compute_source_epsilon(QUESTION_NAME)
    return render_page(
        "demo_comparison",
        charts=charts,
        epsilons=epsilons,
        trustee_slug=demo_firm.TRUSTEE_SLUG,
        confidence=ResultQuery.confidence,
    )


def _build_department_chart(study: Study) -> IntervalChart:
    query = ResultQuery(by="department", questions=(QUESTION_NAME,), where={}, weights={})
    table = ResultTables(get_site_context().database, study).compute_table("estimates", query)
    (card,) = build_result_cards(study.instrument, table)
    chart = card.headline_chart_by_group
    lines = [
        replace(line, true_value=true_share)
        for line, true_share in zip(chart.lines, demo_firm.BULLIED_SHARES, strict=True)
    ]
    return replace(chart, lines=lines)
