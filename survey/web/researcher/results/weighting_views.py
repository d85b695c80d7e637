"""Views that display and save a survey's filters and weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flask import Blueprint, flash, g, redirect, request, url_for
from flask.typing import ResponseReturnValue
from wtforms import BooleanField, StringField

from survey.analysis.weighting import counted_audiences, grouping_variables
from survey.analysis.weighting.population_margins import (
    check_edited_fractions,
    extract_raw_margins,
    format_population_size,
    serialize_population_sizes,
)
from survey.analysis.weighting.raking import estimate_sample_composition
from survey.analysis.weighting.subpopulation import Subpopulation
from survey.common.labels import match_label
from survey.errors import SurveyError
from survey.questionnaire.models.survey import NO_AUDIENCE_LABEL
from survey.services import lifecycle
from survey.services.results.result_tables import ResultQuery, ResultTables
from survey.storage.repositories.accounts import Role
from survey.storage.repositories.studies import Study
from survey.tabular.reader import parse_table
from survey.web.researcher.core.authorization import allow, get_result_tables
from survey.web.researcher.core.base_forms import BasePageForm, create_upload_field, render_page

routes = Blueprint("weights", __name__, url_prefix="/surveys/<slug>")

MAX_FILE_BYTES = 1_000_000


@dataclass(frozen=True)
class WeightingRow:
    """One row of the page: an audience, or an option of a background question."""

    grouping_name: str
    label: str
    # Form field names. A nonresponse option has no population size, and so no population field.
    filter_field_name: str
    population_field_name: str | None


def _list_weighting_rows(tables: ResultTables) -> list[WeightingRow]:
    """Return a row for each group that the results can be filtered or weighted by."""
    instrument = tables.study.instrument
    rows = []
    for name in grouping_variables.build_grouping_titles(instrument):
        variable = grouping_variables.resolve_grouping_variable(instrument, name)
        for index, label in enumerate(grouping_variables.list_group_labels(instrument, variable)):
            if variable or label != NO_AUDIENCE_LABEL or label in tables.counts.groups:
                population_field_name = (
                    None
                    if variable and label in variable.nonresponse_options
                    else f"size-{name}-{index}"
                )
                rows.append(
                    WeightingRow(name, label, f"keep-{name}-{index}", population_field_name)
                )
    return rows


def _build_weights_form(study: Study, rows: list[WeightingRow]) -> BasePageForm:
    """Build a form with the filter and population fields of `rows`, set to the saved values."""

    def find_saved_label(settings: Mapping[str, Any], row: WeightingRow) -> str | None:
        labels = [other.label for other in rows if other.grouping_name == row.grouping_name]
        for saved_label in settings.get(row.grouping_name, ()):
            if match_label(labels, saved_label) == labels.index(row.label):
                return str(saved_label)
        return None

    where, weights = study.survey.results.where, study.survey.results.weights
    upload_description = "CSV or Excel, with the columns variable, option and population."
    fields = {
        "waves": BooleanField("These are waves: lead with the latest, and show the trend"),
        "file": create_upload_field("Or upload the population", MAX_FILE_BYTES, upload_description),
    }
    initial_data: dict[str, Any] = {"waves": study.survey.waves}
    for row in rows:
        fields[row.filter_field_name] = BooleanField()
        initial_data[row.filter_field_name] = bool(find_saved_label(where, row))
        if row.population_field_name:
            label = find_saved_label(weights, row)
            fields[row.population_field_name] = StringField()
            initial_data[row.population_field_name] = (
                format_population_size(weights[row.grouping_name][label]) if label else ""
            )
    form: BasePageForm = type("WeightsForm", (BasePageForm,), fields)(initial_data)
    return form


@routes.get("/weights")
@allow(Role.viewer)
def show_weights(study: Study) -> ResponseReturnValue:
    tables = get_result_tables(study)
    rows = _list_weighting_rows(tables)
    return _render_weights_page(tables, rows, _build_weights_form(study, rows))


@routes.post("/weights")
@allow(Role.editor)
def save_weights(study: Study) -> ResponseReturnValue:
    """Validate and save the filters and weights. Uploaded sizes override entered ones."""
    tables = get_result_tables(study)
    form = _build_weights_form(study, rows := _list_weighting_rows(tables))
    with form.capture_errors():
        form.check_not_stale()
        where: dict[str, list[str]] = {}
        entered_sizes: dict[str, dict[str, object]] = {}
        for row in rows:
            if form[row.filter_field_name].data:
                where.setdefault(row.grouping_name, []).append(row.label)
            if row.population_field_name and (
                size := (form[row.population_field_name].data or "").strip()
            ):
                entered_sizes.setdefault(row.grouping_name, {})[row.label] = size
        uploaded_sizes = {}
        if file := request.files.get("file"):
            uploaded_sizes = extract_raw_margins(parse_table(file.read(), file.filename or ""))
        weights = {
            name: serialize_population_sizes(name, sizes)
            for name, sizes in (entered_sizes | uploaded_sizes).items()
        }
        for name, saved_sizes in study.survey.results.weights.items():
            if name in entered_sizes and name not in uploaded_sizes:
                check_edited_fractions(name, saved_sizes, entered_sizes[name])
        # The constructor raises SurveyError if the filters or weights are invalid.
        Subpopulation(tables.counts, where, weights)
        changes = {"where": where, "weights": weights, "waves": form["waves"].data}
        updated_study = lifecycle.update_results_settings(tables.database, study, **changes)
        updated_tables = ResultTables(tables.database, updated_study)
        error = updated_tables.find_stratification_error(ResultQuery())
        flash(f"Saved. {error or 'Every table, chart and download now uses this.'}")
        return redirect(url_for(".show_weights"))
    return _render_weights_page(tables, rows, form)


def _render_weights_page(
    tables: ResultTables, rows: list[WeightingRow], form: BasePageForm
) -> ResponseReturnValue:
    """Render the page, with the reason if the saved filters or weights cannot be applied."""
    population_margins = {}
    adjustment_error = None
    try:
        population_margins = Subpopulation(tables.counts).margins
        tables.run_analysis(lambda reports: Subpopulation(reports).primary_group)
    except SurveyError as error:
        adjustment_error = str(error)
    return render_page(
        "weights",
        form=form,
        grouping_titles=grouping_variables.build_grouping_titles(tables.study.instrument),
        rows=rows,
        sample_shares=estimate_sample_composition(tables.counts) if g.role >= Role.editor else {},
        population_margins={
            grouping_variables.get_grouping_name(variable): shares
            for variable, shares in population_margins.items()
        },
        adjustment_error=adjustment_error,
        unstratified_names=counted_audiences.list_unstratified_names(tables.counts),
    )
