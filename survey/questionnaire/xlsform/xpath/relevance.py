"""Convert `relevant` expressions into `show_if` conditions.

`show_if` is less expressive: it is a conjunction of allowed answers, one set per question. Any
other condition is widened, never narrowed, and has `is_exact=False`.
"""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce

from survey.errors import SurveyError
from survey.questionnaire.models.questions import CheckboxesQuestion, Question
from survey.questionnaire.models.variables import NOT_APPLICABLE_LABEL
from survey.questionnaire.xlsform.sheets import FALSE_VALUES, TRUE_VALUES, format_cell
from survey.questionnaire.xlsform.xpath.parser import (
    coerce_to_number,
    match_comparison,
    match_literal,
    match_reference,
    parse_xpath,
)

# Each comparison is evaluated for every choice of its question, so without this limit a small
# file could take minutes to import.
MAX_CHOICE_COMPARISONS = 250_000


@dataclass(frozen=True)
class ParentQuestion:
    """An imported select question that later expressions can reference."""

    question: Question
    # The codes that the form stores for each answer. A skipped or hidden question stores "".
    codes_by_label: dict[str, set[str]]


@dataclass(frozen=True)
class RelevanceCondition:
    """A condition that is true if each listed question has one of its listed answers.

    If `is_exact` is False, it may also be true where the form's expression is false.
    """

    answers_by_question: dict[str, frozenset[str]] = field(default_factory=dict)
    is_exact: bool = True
    is_unsatisfiable: bool = False

    @classmethod
    def from_question(cls, question: Question) -> "RelevanceCondition":
        return cls({name: frozenset(answers) for name, answers in question.show_if.items()})

    def implies(self, other: "RelevanceCondition") -> bool:
        """Return whether `other` is true whenever this condition is true."""
        return self.is_unsatisfiable or (
            not other.is_unsatisfiable
            and all(
                name in self.answers_by_question and self.answers_by_question[name] <= answers
                for name, answers in other.answers_by_question.items()
            )
        )


ALWAYS_TRUE, ALWAYS_FALSE, UNKNOWN_CONDITION = (
    RelevanceCondition(),
    RelevanceCondition(is_unsatisfiable=True),
    RelevanceCondition(is_exact=False),
)
# The condition under which an expression is true, and that under which it is false.
BranchConditions = tuple[RelevanceCondition, RelevanceCondition]


@dataclass(frozen=True)
class CalculatedFlag:
    """A calculation that stores a condition, directly or as `if(condition, 1, 0)`."""

    branch_conditions: BranchConditions
    # The values stored for true and for false. Empty if the condition is not wrapped in if().
    branch_codes: tuple[str, ...] = ()


@dataclass
class XpathScope:
    """The symbol table of the rows before the current one, keyed by their names in the form."""

    parents: dict[str, ParentQuestion] = field(default_factory=dict)
    flags: dict[str, CalculatedFlag] = field(default_factory=dict)
    # Each number question's name in the survey, and whether it is an integer.
    number_questions: dict[str, tuple[str, bool]] = field(default_factory=dict)
    # Unlike the fields above, keyed by the name in the survey.
    questions: dict[str, Question] = field(default_factory=dict)
    comparison_count: int = 0

    def parse_conditions(self, expression: str) -> BranchConditions:
        """Return the conditions under which `expression` is true and false. Empty means true."""
        if not expression or expression.lower() in TRUE_VALUES:
            return ALWAYS_TRUE, ALWAYS_FALSE
        if expression.lower() in FALSE_VALUES:
            return ALWAYS_FALSE, ALWAYS_TRUE
        return self.derive_conditions(parse_xpath(expression))

    def parse_flag(self, calculation: str) -> CalculatedFlag:
        """Parse `calculation` as a flag that later `relevant` expressions can reference."""
        match node := parse_xpath(calculation):
            case ast.Call(ast.Name("x_if"), [condition_node, true_branch, false_branch]):
                values = match_literal(true_branch), match_literal(false_branch)
                if None not in values:
                    return CalculatedFlag(
                        self.derive_conditions(condition_node), tuple(map(format_cell, values))
                    )
        return CalculatedFlag(self.derive_conditions(node))

    def intersect_conditions(
        self, first: RelevanceCondition, second: RelevanceCondition
    ) -> RelevanceCondition:
        """Return the conjunction of `first` and `second`, widened if necessary."""
        answers_by_question = dict(first.answers_by_question)
        is_exact = first.is_exact and second.is_exact
        for name, second_answers in second.answers_by_question.items():
            first_answers = answers_by_question.get(name, second_answers)
            if not isinstance(self.questions[name], CheckboxesQuestion):
                answers_by_question[name] = second_answers & first_answers
            else:
                # `show_if` can require any one of several checkboxes, but not two together.
                answers_by_question[name] = min(second_answers, first_answers, key=len)
                is_exact &= second_answers <= first_answers or first_answers <= second_answers
        if (
            first.is_unsatisfiable
            or second.is_unsatisfiable
            or not all(answers_by_question.values())
        ):
            return ALWAYS_FALSE
        return RelevanceCondition(answers_by_question, is_exact)

    def add_ancestor_conditions(self, condition: RelevanceCondition) -> RelevanceCondition:
        """Return `condition` combined with the `show_if` of each question it needs an answer to."""
        for name, question in reversed(self.questions.items()):
            if NOT_APPLICABLE_LABEL not in condition.answers_by_question.get(
                name, {NOT_APPLICABLE_LABEL}
            ):
                condition = self.intersect_conditions(
                    condition, RelevanceCondition.from_question(question)
                )
        return condition

    def derive_conditions(self, node: ast.expr | None) -> BranchConditions:
        """Return the conditions under which the expression `node` is true and false."""
        if name := match_reference(node):
            if flag := self.flags.get(name):
                # XLSForm clients disagree on whether a stored 0 is true.
                return (
                    (UNKNOWN_CONDITION, UNKNOWN_CONDITION)
                    if flag.branch_codes
                    else flag.branch_conditions
                )
            return self._derive_comparison_conditions(name, operator.ne, "")
        if (comparison := match_comparison(node)) and (name := match_reference(comparison[0])):
            return self._derive_comparison_conditions(name, comparison[1], comparison[2])
        match node:
            case ast.BoolOp(boolean_operator, operands):
                true_conditions, false_conditions = zip(
                    *map(self.derive_conditions, operands), strict=True
                )
                if isinstance(boolean_operator, ast.And):
                    return reduce(self.intersect_conditions, true_conditions), reduce(
                        _union_conditions, false_conditions
                    )
                return reduce(_union_conditions, true_conditions), reduce(
                    self.intersect_conditions, false_conditions
                )
            case ast.Call(ast.Name("x_not"), [argument]):
                return self.derive_conditions(argument)[::-1]
            case ast.Call(ast.Name("x_true"), []):
                return ALWAYS_TRUE, ALWAYS_FALSE
            case ast.Call(ast.Name("x_false"), []):
                return ALWAYS_FALSE, ALWAYS_TRUE
            case ast.Call(ast.Name("x_selected"), [reference, choice]):
                if (name := match_reference(reference)) and (
                    value := match_literal(choice)
                ) is not None:
                    return self._partition_answers(
                        name, lambda code: _compare_code(code, operator.eq, value)
                    )
        return UNKNOWN_CONDITION, UNKNOWN_CONDITION

    def _derive_comparison_conditions(
        self, name: str, compare: Callable[..., bool], value: str | float
    ) -> BranchConditions:
        """Return the true and false conditions for comparing `${name}` with `value`."""
        parent = self.parents.get(name)
        if not parent or not isinstance(parent.question, CheckboxesQuestion):
            return self._partition_answers(name, lambda code: _compare_code(code, compare, value))
        if compare not in (operator.eq, operator.ne):
            return UNKNOWN_CONDITION, UNKNOWN_CONDITION
        if value == "":
            equal_condition, unequal_condition = self._partition_answers(name, bool)[::-1]
        else:
            # Equality means that this checkbox is the only one selected.
            selected_condition = self._partition_answers(
                name, lambda code: _compare_code(code, operator.eq, value)
            )[0]
            equal_condition = RelevanceCondition(
                selected_condition.answers_by_question, is_exact=False
            )
            unequal_condition = UNKNOWN_CONDITION
        return (
            (equal_condition, unequal_condition)
            if compare is operator.eq
            else (unequal_condition, equal_condition)
        )

    def _partition_answers(self, name: str, predicate: Callable[[str], bool]) -> BranchConditions:
        """Return the conditions under which `predicate` is true and false for `${name}`."""
        if (flag := self.flags.get(name)) and flag.branch_codes:
            true_branch_matches, false_branch_matches = map(predicate, flag.branch_codes)
            outcomes = (
                (ALWAYS_TRUE, ALWAYS_FALSE)
                if true_branch_matches == false_branch_matches
                else flag.branch_conditions
            )
            return outcomes if true_branch_matches else outcomes[::-1]
        if not (parent := self.parents.get(name)):
            return UNKNOWN_CONDITION, UNKNOWN_CONDITION
        self.comparison_count += len(parent.codes_by_label)
        if self.comparison_count > MAX_CHOICE_COMPARISONS:
            raise SurveyError(
                f"This form's conditions make over {MAX_CHOICE_COMPARISONS:,} comparisons "
                "with choices. Simplify the relevant column, or split the form."
            )
        true_labels = {
            label for label, codes in parent.codes_by_label.items() if any(map(predicate, codes))
        }
        false_labels = {
            label
            for label, codes in parent.codes_by_label.items()
            if not all(map(predicate, codes))
        }

        def build_condition(labels: set[str]) -> RelevanceCondition:
            # A label of merged choices has several codes, so it can be both true and false.
            answers_by_question = {parent.question.name: frozenset(labels)}
            return (
                RelevanceCondition(answers_by_question, is_exact=not true_labels & false_labels)
                if labels
                else ALWAYS_FALSE
            )

        return build_condition(true_labels), UNKNOWN_CONDITION if isinstance(
            parent.question, CheckboxesQuestion
        ) else build_condition(false_labels)


def _compare_code(code: str, compare: Callable[..., bool], value: str | float) -> bool:
    """Compare `code` with `value`: as text for (in)equality with a string, or else as numbers."""
    if isinstance(value, str) and compare in (operator.eq, operator.ne):
        return compare(code, value)
    return compare(coerce_to_number(code), coerce_to_number(value))


def _union_conditions(first: RelevanceCondition, second: RelevanceCondition) -> RelevanceCondition:
    """Return the disjunction of `first` and `second`, widened if necessary."""
    for narrower, wider in ((first, second), (second, first)):
        if narrower.is_unsatisfiable or (wider.is_exact and narrower.implies(wider)):
            return wider
    shared_names = [
        name for name in first.answers_by_question if name in second.answers_by_question
    ]
    differing_names = [
        name
        for name in shared_names
        if first.answers_by_question[name] != second.answers_by_question[name]
    ]
    is_expressible = (
        first.answers_by_question.keys() == second.answers_by_question.keys()
        and len(differing_names) <= 1
    )
    return RelevanceCondition(
        {
            name: first.answers_by_question[name] | second.answers_by_question[name]
            for name in shared_names
        },
        is_exact=first.is_exact and second.is_exact and is_expressible,
    )
