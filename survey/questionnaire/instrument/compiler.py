"""Compile a survey's questions and scores into variables, and the sent variables into items."""

from collections.abc import Iterable
from dataclasses import replace

from survey.errors import SurveyError
from survey.privacy.design import Design
from survey.privacy.design_optimizer import optimize_design
from survey.privacy.items import Item
from survey.questionnaire.instrument.trustee_design import build_trustee_design
from survey.questionnaire.models.survey import Survey
from survey.questionnaire.models.validators import MAX_ITEMS, MAX_TOTAL_OPTIONS
from survey.questionnaire.models.variables import Variable


def compile_design(survey: Survey) -> Design:
    """Return the design with the least noise that meets the survey's ε values and budget."""
    items = compile_items(survey)
    if not survey.trustee:
        return optimize_design(items, survey.budget)
    variables_by_source = group_by_source(survey, compile_variables(survey))
    return build_trustee_design(
        variables_by_source, survey.epsilon, survey.budget, survey.trustee.local_epsilon
    )


def group_by_source(survey: Survey, variables: Iterable[Variable]) -> dict[str, list[Variable]]:
    """Return `variables` by question or score name. Questions come before scores."""
    variables_by_source: dict[str, list[Variable]] = {
        source.name: [] for source in survey.questions_and_scores
    }
    for variable in variables:
        variables_by_source[variable.source_name].append(variable)
    return variables_by_source


def compile_items(survey: Survey) -> list[Item]:
    """Return an item for each sent variable, before the design is fitted to the budget.

    Raise SurveyError if the survey exceeds MAX_ITEMS or MAX_TOTAL_OPTIONS.
    """
    variables = compile_variables(survey)
    if len(variables) > MAX_ITEMS:
        raise SurveyError(
            f"This survey has {len(variables)} items, and the limit is {MAX_ITEMS}. "
            "Each question is one item, and so is each checkbox and each score."
        )
    items = [
        variable.build_item(survey.epsilon, survey.budget)
        for variable in variables
        if variable.is_sent
    ]
    if (option_count := sum(item.options for item in items)) > MAX_TOTAL_OPTIONS:
        raise SurveyError(
            f"This survey has {option_count:,} options, and the limit is {MAX_TOTAL_OPTIONS:,}."
        )
    return items


def compile_variables(survey: Survey) -> list[Variable]:
    """Return the variables in index order: sent questions, then scores, then unsent questions.

    A number's rounding grid has only its two endpoints here, because the design sets the grid size.
    """
    questions = {question.name: question for question in survey.questions}
    variables_by_question = {
        name: question.build_variables() for name, question in questions.items()
    }
    sent_names, unsent_names = (
        [
            variable.name
            for variables in variables_by_question.values()
            for variable in variables
            if variable.is_sent is is_sent
        ]
        for is_sent in (True, False)
    )
    ordered_names = [*sent_names, *(score.name for score in survey.scores), *unsent_names]
    indices_by_name = {name: index for index, name in enumerate(ordered_names)}

    def resolve_answer(parent_name: str, label_index: int) -> tuple[int, int]:
        variable_offset, option = questions[parent_name].locate_answer(label_index)
        return indices_by_name[variables_by_question[parent_name][variable_offset].name], option

    for name, question in questions.items():
        conditions = tuple(
            tuple(resolve_answer(parent_name, label_index) for label_index in label_indices)
            for parent_name, label_indices in sorted(
                survey.resolve_show_if_indices(question).items()
            )
        )
        variables_by_question[name] = [
            replace(variable, index=indices_by_name[variable.name], conditions=conditions)
            for variable in variables_by_question[name]
        ]
    score_variables = [
        replace(
            score.build_variable(questions, variables_by_question),
            index=indices_by_name[score.name],
        )
        for score in survey.scores
    ]
    question_variables = [
        variable for variables in variables_by_question.values() for variable in variables
    ]
    return sorted([*question_variables, *score_variables], key=lambda variable: variable.index)
