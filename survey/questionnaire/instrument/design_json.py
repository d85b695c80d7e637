"""Serialize an instrument to the design.json format."""

from dataclasses import asdict
from typing import Any

from survey.questionnaire.instrument.instrument import Instrument


def build_design_json(instrument: Instrument) -> dict[str, Any]:
    """Return the contents of design.json: all that a client needs to generate a report."""
    document = {
        "fingerprint": instrument.fingerprint,
        **instrument.design.to_json(),
        "questions": [],
    }
    # With a trustee, an item can hold several variables, so the two are listed separately.
    sent_entries = document.get("variables", document["items"])
    for variable in instrument.all_variables:
        option_fields: dict[str, Any] = {"labels": variable.labels}
        option_fields |= {"values": variable.values} if variable.values else {}
        if variable.is_sent:
            sent_entries[variable.index] |= option_fields
        else:
            unsent_entry = {"name": variable.name, "options": len(variable.labels), **option_fields}
            document.setdefault("unsent", []).append(unsent_entry)
    for item in document["items"] if "variables" in document else ():
        if "paths" not in item:
            item["labels"] = sent_entries[item["variables"][0]]["labels"]
    for question in instrument.survey.questions:
        variables = instrument.by_source[question.name]
        indices = [variable.index for variable in variables]
        document["questions"].append(
            {
                "name": question.name,
                "type": question.type,
                **(
                    {"items": indices} if variables[0].is_sent else {"items": [], "unsent": indices}
                ),
                "optional": question.optional,
                "show_if": variables[0].conditions,
                **{
                    field: answer_indices
                    for field in ("continue_if", "exclusive")
                    if (answer_indices := question.list_answer_indices(field))
                },
            }
        )
    for score_variable in (variable for variable in instrument.variables if variable.parts):
        parts = list(map(asdict, score_variable.parts))
        score = {
            "name": score_variable.name,
            "item": score_variable.index,
            "parts": parts,
            "cuts": score_variable.thresholds,
        }
        document.setdefault("scores", []).append(score)
    return document
