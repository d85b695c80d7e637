"""The privacy level fields that the builder's forms share."""

import math
from typing import Any

from wtforms import (
    RadioField,
    StringField,
)

from survey.web.researcher.core.base_forms import BasePageForm

EPSILON_BY_PRIVACY_LEVEL = {
    "Very strong": 0.5,
    "Strong": math.log(3),
    "Moderate": 2.0,
    "Light": 3.0,
}
LEVEL_INHERITED, LEVEL_CUSTOM, LEVEL_BACKGROUND, LEVEL_UNSENT = (
    "inherited",
    "custom",
    "background",
    "unsent",
)
LEVEL_ELIGIBILITY = "eligibility"


class PrivacyLevelForm(BasePageForm):
    """A form with a choice of a named privacy level or a custom ε."""

    level = RadioField("Privacy", validate_choice=False)
    epsilon = StringField(
        "ε", description="Above 0, and at most 8.", render_kw={"inputmode": "decimal"}
    )

    @staticmethod
    def build_initial_privacy_data(epsilon: float | None) -> dict[str, Any]:
        """Return the field values for `epsilon`. None selects the inherited level."""
        levels_by_epsilon = {value: name for name, value in EPSILON_BY_PRIVACY_LEVEL.items()} | {
            None: LEVEL_INHERITED
        }
        return {
            "level": levels_by_epsilon.get(epsilon, LEVEL_CUSTOM),
            "epsilon": "" if epsilon in levels_by_epsilon else epsilon,
        }

    def to_epsilon_data(self) -> dict[str, Any]:
        """Return the model's `epsilon` field, or an empty dict if the level sets no ε."""
        if self.level.data == LEVEL_CUSTOM:
            return {"epsilon": self.epsilon.data}
        return (
            {"epsilon": EPSILON_BY_PRIVACY_LEVEL[self.level.data]}
            if self.level.data in EPSILON_BY_PRIVACY_LEVEL
            else {}
        )
