"""Factories for XLSForm rows and sheets."""

from survey.questionnaire.xlsform.importer import import_sheets

CHOICES_SHEET = [
    ["list_name", "name", "label"],
    *(["yn", name, label] for name, label in [("yes", "Yes"), ("no", "No")]),
    *(["pets", name.lower(), name] for name in ["Cat", "Dog", "Fish"]),
    *(
        ["often", float(code), label]
        for code, label in enumerate(["Never", "Sometimes", "Always"], 1)
    ),
]


def make_question_row(question_type, name, **cells):
    return {"type": question_type, "name": name, "label": f"{name}?", "required": "yes"} | cells


def make_calculate_row(name, calculation):
    return {"type": "calculate", "name": name, "calculation": calculation}


def make_sheet(rows):
    """Return the dictionaries in `rows` as a header row followed by rows of cells."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return [columns, *([row.get(column, "") for column in columns] for row in rows)]


def import_rows(*rows, choices=CHOICES_SHEET, **settings):
    """Import a form whose survey sheet has `rows`, and return the survey and its import notes."""
    sheets = {"survey": make_sheet(rows), "choices": choices, "settings": make_sheet([settings])}
    return import_sheets(sheets, "form.xlsx")


PARENT_ROWS = [
    make_question_row("select_one yn", "smokes"),
    make_question_row("select_one often", "drinks"),
    make_question_row("select_multiple pets", "pets"),
]
