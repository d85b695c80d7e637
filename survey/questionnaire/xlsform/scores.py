"""Add an XLSForm sum calculation to a survey as a score."""

from survey.questionnaire.instrument.compiler import compile_items, compile_variables
from survey.questionnaire.models.nonsubstantive_options import list_nonresponse_end_labels
from survey.questionnaire.models.parsing import parse_survey
from survey.questionnaire.models.survey import Survey
from survey.questionnaire.xlsform.questions import QuestionImporter
from survey.questionnaire.xlsform.scale_codes import list_missing_value_labels
from survey.questionnaire.xlsform.sheets import XlsformRow, sanitize_excerpt
from survey.questionnaire.xlsform.xpath.calculations import SumExpression


def import_score(
    survey: Survey, row: XlsformRow, sum_expression: SumExpression, importer: QuestionImporter
) -> Survey:
    """Return `survey` with `sum_expression` added as a score, and record the changes on `row`.

    A choice question whose codes are summed becomes a scale.
    """
    data = survey.to_data()
    name = importer.derive_unique_name(row)
    notes = []
    for question in data.get("questions", ()):
        if values := sum_expression.values_by_question.get(question["name"]):
            unscored = _list_unscored_labels(dict(zip(question["options"], values, strict=True)))
            scoring = {"type": "scale", "values": values, "unscored": unscored}
            if scoring.items() <= question.items():
                continue
            question |= scoring
            if question.pop("shuffle", False):
                notes.append(f"the choices of “{question['name']}” keep their order")
            unscored_notice = (
                f". These count as unknown: {sanitize_excerpt(', '.join(unscored))}"
                if unscored
                else ""
            )
            notes.append(
                f"“{question['name']}” is added up as a scale, by its codes{unscored_notice}"
            )
    texts = importer.languages.read_texts(row, "label", as_plain_text=True)
    if not (text := texts.pop(survey.language, "")):
        notes.append("it has no label, so respondents see its name. Give it one")
    translations = {
        language: {"text": translated_text}
        for language, translated_text in texts.items()
        if translated_text
    }
    score = {
        "name": name,
        "text": text or name,
        "translations": translations,
        **sum_expression.to_data(),
    }
    updated_survey = parse_survey(data | {"scores": [*data.get("scores", ()), score]})
    # `compile_items` also checks the item limits. The last item is the new score's.
    if compile_variables(updated_survey)[
        len(compile_items(updated_survey)) - 1
    ].nonresponse_options:
        notes.append(
            "a part that is declined, blank or unscored is unknown, and not 0. Where it could "
            "change the score, that is sent as “Prefer not to say”"
        )
    row.record_change(
        "it becomes a score, which is sent with noise. Its parts are sent too, which weakens their "
        "protection. Edit the score to send it alone, or delete it"
    )
    for note in notes:
        row.record_change(note)
    return updated_survey


def _list_unscored_labels(codes_by_label: dict[str, float]) -> list[str]:
    """Return the labels whose codes must not be summed, such as a missing-value code of 99.

    A “Not applicable” coded 0 stays scored, because it is meant to add 0.
    """
    nonresponse_labels = list_nonresponse_end_labels(list(codes_by_label))
    missing_value_labels = list_missing_value_labels(codes_by_label)
    return [
        label
        for label, code in codes_by_label.items()
        if (code and label in nonresponse_labels) or label in missing_value_labels
    ]
