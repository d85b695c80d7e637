"""Compute the ε stated for an answer: the sum over every item that a change to it can affect.

An answer affects its own item and those of its follow-ups and scores, through any chain of
follow-ups, sent or unsent. A checkbox also affects the checkboxes that it clears. The design's
bound for that set of items holds regardless of the other answers.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from survey.privacy.design import Design
from survey.questionnaire.models.variables import DECLINED_LABEL, SkipLogicConditions, Variable


class PrivacyAccountant:
    """Computes ε bounds from a design and the dependency graph of its variables."""

    def __init__(
        self,
        design: Design,
        variables_by_source: Mapping[str, Sequence[Variable]],
        *,
        local: bool = False,
    ) -> None:
        """With `local`, give no credit to a trustee's dummies."""
        self._is_local = local
        self._design, self._by_source = design, variables_by_source
        # Topological order: each variable follows all the variables that it depends on.
        self._ordered_variables = [
            variable for variables in variables_by_source.values() for variable in variables
        ]
        self._by_index = {variable.index: variable for variable in self._ordered_variables}

    def compute_answer_epsilon(self, variable: Variable) -> float:
        """Return the ε between two answers to `variable`, by respondents who were both asked it.

        Two respondents' scores can differ in every part, and in which parts they were asked.
        """
        changed_indices = {variable.index}
        for part in (self._by_index[part.index] for part in variable.parts):
            siblings = self._by_source[part.source_name] if part.nonresponse_options else [part]
            changed_indices |= {sibling.index for sibling in siblings} | self.get_ancestor_indices(
                part
            )
        return self._compute_change_epsilon(changed_indices)

    def compute_source_epsilon(self, source_name: str) -> float:
        """Return the ε of a whole question or score. All its checkboxes can change at once."""
        first, *others = variables = self._by_source[source_name]
        return (
            self._compute_change_epsilon(variable.index for variable in variables)
            if others
            else self.compute_answer_epsilon(first)
        )

    def compute_routing_epsilon(self, variable: Variable) -> float:
        """Return the ε between a respondent who was asked `variable` and one who was not.

        The answers to all of its ancestors in the skip logic can differ.
        """
        return self._compute_change_epsilon(self.get_ancestor_indices(variable))

    def compute_option_epsilon(self, variable: Variable, label: str) -> float:
        """Return the ε for the result row of the option `label`.

        Declining a question, or not being asked it, changes more than one checkbox.
        """
        if label not in variable.nonresponse_options:
            return self.compute_answer_epsilon(variable)
        if label == DECLINED_LABEL:
            return self.compute_source_epsilon(variable.source_name)
        return self.compute_routing_epsilon(variable)

    def has_background_ancestor(self, variable: Variable) -> bool:
        """Return whether a background answer affects who is asked `variable`."""
        return any(
            self._by_index[index].is_background for index in self.get_ancestor_indices(variable)
        )

    def get_ancestor_indices(self, variable: Variable) -> set[int]:
        """Return the variable indices of all questions that `variable` transitively follows up."""
        return self._ancestors_by_source[variable.source_name]

    def collect_transitive_conditions(self, variable: Variable) -> SkipLogicConditions:
        """Return the skip logic conditions of `variable` and of all its ancestors."""
        lineage = [
            variable,
            *(self._by_index[index] for index in self.get_ancestor_indices(variable)),
        ]
        return tuple({alternatives for member in lineage for alternatives in member.conditions})

    def is_skipped_by_answer(self, answer: tuple[int, int], variable: Variable) -> bool:
        """Return whether `variable` is never asked after `answer`, an (index, option) pair."""
        return any(
            answer not in alternatives and {index for index, _ in alternatives} == {answer[0]}
            for alternatives in self.collect_transitive_conditions(variable)
        )

    def get_affected_indices(self, variable: Variable) -> set[int]:
        """Return the indices of `variable` and of every variable that a change to it can affect."""
        return self._affected_by_index[variable.index]

    def are_structurally_dependent(self, first: Variable, second: Variable) -> bool:
        """Return whether the survey's rules make two variables dependent, whatever the answers."""
        if first.source_name == second.source_name and first.nonresponse_options:
            return True
        return any(
            {first.index, second.index} <= affected_indices
            for affected_indices in self._affected_by_index.values()
        )

    def _compute_change_epsilon(self, indices: Iterable[int]) -> float:
        """Return the ε of all sent items that a change to the variables at `indices` can affect."""
        affected_indices = set().union(*(self._affected_by_index[index] for index in indices))
        return self._design.compute_epsilon(
            (index for index in affected_indices if self._by_index[index].is_sent),
            local=self._is_local,
        )

    @cached_property
    def _affected_by_index(self) -> dict[int, set[int]]:
        """For each variable index, the indices that a change to it can affect, and its own."""
        affected = {index: {index} for index in self._by_index}
        for variable in reversed(self._ordered_variables):
            for dependency_index in variable.parent_indices | {
                part.index for part in variable.parts
            }:
                affected[dependency_index] |= affected[variable.index]
        # Selecting a checkbox clears the exclusive ones. Selecting an exclusive one clears all.
        for checkboxes in self._by_source.values():
            if exclusive_checkboxes := [sibling for sibling in checkboxes if sibling.is_exclusive]:
                affected_by_exclusive, affected_by_any = (
                    set().union(*(affected[sibling.index] for sibling in subset))
                    for subset in (exclusive_checkboxes, checkboxes)
                )
                for checkbox in checkboxes:
                    affected[checkbox.index] |= (
                        affected_by_any if checkbox.is_exclusive else affected_by_exclusive
                    )
        return affected

    @cached_property
    def _ancestors_by_source(self) -> dict[str, set[int]]:
        ancestors: dict[str, set[int]] = {}
        for name, (first, *_) in self._by_source.items():
            ancestors[name] = set()
            for parent in {self._by_index[index].source_name for index in first.parent_indices}:
                ancestors[name] |= {
                    variable.index for variable in self._by_source[parent]
                } | ancestors[parent]
        return ancestors
