"""Presets for common questions and grids. Each is the initial data of its form."""

from typing import Any

from survey.web.researcher.builder.privacy_form import LEVEL_ELIGIBILITY

GRID_PRESETS: dict[str, dict[str, Any]] = {
    "Agree or disagree": {
        "text": "How far do you agree?",
        "options": ["Strongly disagree", "Disagree", "Neither", "Agree", "Strongly agree"],
    },
    "How often": {
        "text": "How often?",
        # Most screening scales score Never as 0, and their thresholds assume that.
        "min": 0,
        "options": ["Never", "Rarely", "Sometimes", "Often", "Always"],
    },
    "Yes or no": {"type": "yes_no"},
}
QUESTION_PRESETS: dict[str, dict[str, Any]] = {
    "Age band": {
        "name": "age",
        "text": "How old are you?",
        "options": ["Under 25", "25 to 34", "35 to 44", "45 to 54", "55 or over"],
    },
    "Gender": {
        "name": "gender",
        "text": "What is your gender?",
        "options": ["Woman", "Man", "Non-binary or another gender"],
        "optional": True,
    },
    "Year": {
        "name": "year",
        "text": "Which year of study are you in?",
        "options": ["First", "Second", "Third", "Fourth or later", "Postgraduate"],
    },
    "Site": {"name": "site", "text": "Where are you mainly based?"},
    "Attention check": {
        "name": "attention",
        "type": "yes_no",
        "text": "To show that you are reading, please answer Yes.",
    },
    "Eligibility": {
        "name": "eligible",
        "type": "yes_no",
        "level": LEVEL_ELIGIBILITY,
        "text": "Are you 18 or older?",
    },
}
