"""The instrument: a survey, its variables, and the design that randomizes its reports."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

from survey.errors import SurveyError
from survey.privacy.design import Design
from survey.privacy.noise_model import NoiseModel
from survey.questionnaire.instrument import structural_zeros
from survey.questionnaire.instrument.compiler import (
    compile_design,
    compile_variables,
    group_by_source,
)
from survey.questionnaire.instrument.privacy_accounting import PrivacyAccountant
from survey.questionnaire.models.survey import Survey
from survey.questionnaire.models.variables import ScorePart, Variable


def _serialize_parts(parts: Sequence[ScorePart]) -> str:
    """Return a score's parts as the fingerprint hashes them. This text is a stored format.

    >>> _serialize_parts([ScorePart(1, 0.0, 1.0, (0.0, None))]), _serialize_parts([])
    ('(Part(index=1, low=0.0, high=1.0, points=(0.0, None)),)', '()')
    """
    texts = [
        f"Part(index={part.index}, low={part.low!r}, high={part.high!r}, points={part.points!r})"
        for part in parts
    ]
    return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"


@dataclass(frozen=True)
class Instrument:
    """A compiled survey: its definition, its design and its fingerprint."""

    survey: Survey
    design: Design
    # Every report includes it. It is computed once, and then stored with the design.
    fingerprint: str

    @classmethod
    def compile(cls, survey: Survey, edition: str = "") -> Self:
        """Compile `survey`, and optimize its design for its budget.

        `edition` is part of the fingerprint, so that a report is not accepted by a later survey
        with an identical definition.
        """
        return cls(survey, compile_design(survey), "").with_fingerprint(edition)

    def with_fingerprint(self, edition: str) -> Self:
        """Return a copy whose fingerprint hashes all that determines the meaning of a report.

        The hashed JSON is a stored format.
        """
        variable_fields = [
            [
                variable.name,
                variable.nonresponse_options,
                variable.values,
                variable.conditions,
                _serialize_parts(variable.parts),
                variable.thresholds,
                variable.is_exclusive,
                variable.eligible_indices,
            ]
            for variable in self.all_variables
        ]
        mode_fields = self.survey.collection_mode.fingerprint_fields
        hashed_fields = [edition, self.design.to_json(), variable_fields, mode_fields]
        digest = hashlib.sha256(json.dumps(hashed_fields, sort_keys=True).encode()).hexdigest()
        return replace(self, fingerprint=digest[:32])

    @cached_property
    def all_variables(self) -> tuple[Variable, ...]:
        """All variables in index order: one for each item, followed by the unsent variables."""
        return tuple(
            variable.with_rounding_grid(
                *variable.bounds,
                self.design.items[variable.index].options - len(variable.nonresponse_options),
            )
            if variable.is_rounded and variable.is_sent
            else variable
            for variable in compile_variables(self.survey)
        )

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The sent variables, one for each item."""
        return self.all_variables[: len(self.design.items)]

    @cached_property
    def by_source(self) -> dict[str, list[Variable]]:
        """The variables by question or score name. Questions come before scores."""
        return group_by_source(self.survey, self.all_variables)

    @cached_property
    def reported(self) -> dict[str, list[Variable]]:
        """The entries of `by_source` whose variables are sent."""
        return {
            name: variables for name, variables in self.by_source.items() if variables[0].is_sent
        }

    @cached_property
    def categorical(self) -> dict[str, Variable]:
        """The sent, unrounded variables by name. Crosstabs and formulas can refer to these."""
        return {variable.name: variable for variable in self.variables if not variable.is_rounded}

    @cached_property
    def guarantees(self) -> PrivacyAccountant:
        return PrivacyAccountant(self.design, self.by_source)

    @cached_property
    def local_guarantees(self) -> PrivacyAccountant:
        """What the browser's own noise guarantees. This differs only with a trustee."""
        return PrivacyAccountant(self.design, self.by_source, local=True)

    @cached_property
    def noise_model(self) -> NoiseModel:
        return NoiseModel(self.design)

    @cached_property
    def blocks(self) -> tuple[structural_zeros.Block, ...]:
        """The groups of items that are tallied jointly. A trustee's items are in none."""
        return structural_zeros.build_blocks(
            {
                name: variables
                for name, variables in self.by_source.items()
                if variables[0].index not in self.noise_model.counted_item_indices
            }
        )

    def get_table_shape(self, indices: Sequence[int]) -> list[int]:
        """Return the shape of the contingency table of the items at `indices`."""
        return [self.design.items[index].options for index in indices]

    def get_categorical_variable(self, name: str) -> Variable:
        """Return the variable `name`. Raise SurveyError unless it is sent and categorical."""
        if name in self.categorical:
            return self.categorical[name]
        if name in self.by_source and name not in self.reported:
            raise SurveyError(f"“{name}” is not sent, so the reports say nothing of it alone.")
        audience_hint = " In a formula, the groups are “audience”." if self.survey.audiences else ""
        raise SurveyError(
            f"“{name}” is not a question with categories. "
            f"Choose from: {', '.join(self.categorical) or 'none in this survey'}.{audience_hint}"
        )

    def get_option_slice(self, index: int) -> slice:
        """Return the slice that the item at `index` occupies among the options of all items."""
        return slice(self._option_offsets[index], self._option_offsets[index + 1])

    @property
    def width(self) -> int:
        """The total option count of all items, which is the number of bits in a report."""
        return self._option_offsets[-1]

    @cached_property
    def _option_offsets(self) -> list[int]:
        return [0, *accumulate(item.options for item in self.design.items)]
