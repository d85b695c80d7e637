"""Parse a calculation that sums answers, optionally with a threshold, into a score's terms."""

import ast
import math
import operator
from dataclasses import dataclass, field, replace
from typing import Any

from survey.questionnaire.models.questions import ChoiceQuestion, ScaleQuestion
from survey.questionnaire.models.scores import ScoreTerm
from survey.questionnaire.models.validators import MAX_ITEMS
from survey.questionnaire.models.variables import NO_YES_LABELS
from survey.questionnaire.xlsform.xpath.parser import (
    coerce_to_number,
    match_comparison,
    match_literal,
    match_reference,
    parse_xpath,
)
from survey.questionnaire.xlsform.xpath.relevance import ParentQuestion, XpathScope


class UnsupportedCalculationError(Exception):
    """A calculation cannot be expressed as a score."""

    pass


@dataclass
class SumExpression:
    """A sum of answers, and the threshold `at_least` if the sum is compared with one."""

    terms: list[ScoreTerm] = field(default_factory=list)
    # The numeric code of each option, for each question whose codes are summed.
    values_by_question: dict[str, list[float]] = field(default_factory=dict)
    is_integer: bool = True
    # A single condition is only a flag for `relevant`. Sending it as a score would spend privacy
    # budget for no benefit.
    has_addition: bool = False
    at_least: float | None = None

    def __add__(self, other: "SumExpression") -> "SumExpression":
        is_integer = self.is_integer and other.is_integer
        return SumExpression(
            self.terms + other.terms,
            self.values_by_question | other.values_by_question,
            is_integer,
            has_addition=True,
        )

    def to_data(self) -> dict[str, Any]:
        """Return the `sum` and `at_least` fields of a score."""
        return {"sum": list(map(str, self.terms)), "at_least": self.at_least}


@dataclass
class SumParser:
    """Parse calculations into sums, resolving references in `scope` and in earlier sums."""

    scope: XpathScope
    # The sums without a threshold in earlier rows, keyed by their names in the form.
    sums_by_name: dict[str, SumExpression] = field(default_factory=dict)

    def parse_calculation(self, name: str, calculation: str) -> SumExpression | None:
        """Return `calculation` as a sum, or None if it should not become a score.

        Register a sum without a threshold under `name`, so that later rows can reference it.
        """
        node = parse_xpath(calculation)
        try:
            sum_expression = self._parse_sum_with_threshold(node)
        except (UnsupportedCalculationError, RecursionError):
            return None
        if sum_expression.at_least is None:
            self.sums_by_name[name] = sum_expression
        # An alias of an earlier sum would send the same score twice.
        return sum_expression if sum_expression.has_addition and not match_reference(node) else None

    def _parse_sum_with_threshold(self, node: ast.expr | None) -> SumExpression:
        """Parse `node` as a sum that may be compared with a threshold by `>=` or `>`."""
        comparison = match_comparison(_match_indicator_condition(node) or node)
        if not comparison or comparison[1] not in (operator.ge, operator.gt):
            return self._parse_sum(node)
        operand, compare, value = comparison
        sum_expression = self._parse_sum(operand)
        threshold = coerce_to_number(value)
        if compare is operator.gt and sum_expression.is_integer and math.isfinite(threshold):
            threshold = math.floor(threshold) + 1
        elif compare is operator.gt or not math.isfinite(threshold):
            raise UnsupportedCalculationError
        return replace(sum_expression, at_least=threshold)

    def _parse_sum(self, node: ast.expr | None) -> SumExpression:
        if name := match_reference(node):
            return self.sums_by_name.get(name) or self._parse_reference(name)
        if condition_node := _match_indicator_condition(node):
            return self._parse_indicator(condition_node)
        match node:
            case ast.BinOp(left, ast.Add(), right):
                sum_expression = self._parse_sum(left) + self._parse_sum(right)
                if len(sum_expression.terms) <= MAX_ITEMS:
                    return sum_expression
            case ast.Call(ast.Name("x_coalesce"), [argument, fallback]) if match_literal(
                fallback
            ) in (
                0,
                "0",
            ):
                return self._parse_sum(argument)
            case ast.Call(ast.Name("x_number" | "x_int") as function, [argument]):
                sum_expression = (
                    self._parse_sum(argument)
                    if _is_numeric_expression(argument)
                    else self._parse_indicator(argument)
                )
                if sum_expression.is_integer or function.id == "x_number":
                    return sum_expression
            case ast.Call(ast.Name("x_count_selected"), [argument]):
                question = self._get_parent_question(match_reference(argument) or "").question
                if question.build_variables()[0].checkbox_label:
                    return SumExpression([ScoreTerm(question.name)], has_addition=True)
        raise UnsupportedCalculationError

    def _parse_reference(self, name: str) -> SumExpression:
        """Parse `${name}`, whose value is a number question's answer or a choice's code."""
        if name in self.scope.number_questions:
            question_name, is_integer = self.scope.number_questions[name]
            return SumExpression([ScoreTerm(question_name)], is_integer=is_integer)
        parent = self._get_parent_question(name)
        question = parent.question
        codes_by_option = [
            list(map(coerce_to_number, parent.codes_by_label[label])) for label in question.labels
        ]
        if not all(
            len(option_codes) == 1 and math.isfinite(option_codes[0])
            for option_codes in codes_by_option
        ):
            raise UnsupportedCalculationError
        values = [option_codes[0] for option_codes in codes_by_option]
        if isinstance(question, ChoiceQuestion | ScaleQuestion):
            return SumExpression(
                [ScoreTerm(question.name)],
                {question.name: values},
                all(map(float.is_integer, values)),
            )
        if (
            question.labels == NO_YES_LABELS
            and values == [0, 1]
            and not question.build_variables()[0].checkbox_label
        ):
            return SumExpression([ScoreTerm(question.name)])
        raise UnsupportedCalculationError

    def _parse_indicator(self, condition_node: ast.expr) -> SumExpression:
        """Return the terms that add 1 if `condition_node` is true.

        The condition must select answers of a single question, or a single checkbox.
        """
        condition = self.scope.derive_conditions(condition_node)[0]
        if not condition.is_exact or len(condition.answers_by_question) != 1:
            raise UnsupportedCalculationError
        ((name, answers),) = condition.answers_by_question.items()
        question = self.scope.questions[name]
        if not answers <= set(question.labels) or (
            question.build_variables()[0].checkbox_label and len(answers) > 1
        ):
            raise UnsupportedCalculationError
        return SumExpression(
            [ScoreTerm(name, answer_label=label) for label in question.labels if label in answers]
        )

    def _get_parent_question(self, name: str) -> ParentQuestion:
        if name not in self.scope.parents:
            raise UnsupportedCalculationError
        return self.scope.parents[name]


def _match_indicator_condition(node: ast.expr | None) -> ast.expr | None:
    """Return the condition in `if(condition, 1, 0)`, or None if `node` has another form."""
    match node:
        case ast.Call(ast.Name("x_if"), [condition_node, true_branch, false_branch]):
            if (match_literal(true_branch), match_literal(false_branch)) in (
                (1, 0),
                ("1", "0"),
                ("yes", "no"),
            ):
                return condition_node
    return None


def _is_numeric_expression(node: ast.expr) -> bool:
    match node:
        case ast.Compare() | ast.BoolOp() | ast.Call(ast.Name("x_selected" | "x_not")):
            return False
    return True
