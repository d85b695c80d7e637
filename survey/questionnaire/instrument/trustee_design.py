"""Compile the design of a survey with a trustee.

A protected question and its protected follow-ups become one item, whose options are the paths
through them. Changing the parent's answer then changes one item, so follow-ups cost it no ε.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

from survey.errors import SurveyError
from survey.privacy import counted_items
from survey.privacy.counted_items import CountedItem, Path
from survey.privacy.design import Design
from survey.privacy.dummies import calibrate_dummies
from survey.privacy.items import Item
from survey.questionnaire.models.variables import DECLINED_LABEL, Variable

MAX_PATHS = 64
# Unsent and background questions multiply the combinations to enumerate, but not the paths.
MAX_ENUMERATED_COMBINATIONS = 20_000
# For one stratum. At about a millisecond each, more would take the trustee too long.
MAX_DUMMIES_PER_STRATUM = 100_000

VariablesBySource = Mapping[str, Sequence[Variable]]


def build_trustee_design(
    variables_by_source: VariablesBySource,
    default_epsilon: float,
    budget: float,
    local_epsilon: float | None,
) -> Design:
    """Return a design whose protected items are all counted by the trustee."""
    variables_by_source = {
        name: list(map(_apply_rounding_grid, variables))
        for name, variables in variables_by_source.items()
    }
    sent_variables = sorted(
        (v for variables in variables_by_source.values() for v in variables if v.is_sent),
        key=lambda variable: variable.index,
    )
    merged = sorted(_merge_variables(variables_by_source), key=lambda pair: pair[0][0].index)
    all_dummies = calibrate_dummies(
        [min(budget, *(v.epsilon_override or default_epsilon for v in vs)) for vs, _ in merged],
        [len(paths) for _, paths in merged],
        budget,
    )
    items = tuple(
        CountedItem(
            variables[0].name if len(variables) == 1 else variables[0].source_name,
            tuple(variable.index for variable in variables),
            tuple(paths),
            local_epsilon or counted_items.compute_default_local_epsilon(len(paths)),
            dummies,
        )
        for (variables, paths), dummies in zip(merged, all_dummies, strict=True)
    )
    dummy_count = sum(item.option_count * item.dummies.center for item in items)
    if dummy_count > MAX_DUMMIES_PER_STRATUM:
        raise SurveyError(
            f"The trustee would have to add {dummy_count:,} dummies to each stratum, and the "
            f"maximum is {MAX_DUMMIES_PER_STRATUM:,}. Raise epsilon or the budget, or protect "
            "fewer questions and options."
        )
    clear_items = tuple(
        variable.build_item(default_epsilon, budget)
        if variable.is_background
        else Item(variable.name, len(variable.labels), size=0, epsilon=0.0)
        for variable in sent_variables
    )
    return Design(clear_items, budget, counted_items=items)


def _apply_rounding_grid(variable: Variable) -> Variable:
    if not variable.is_rounded or variable.is_background:
        return variable
    return variable.with_rounding_grid(*variable.bounds, counted_items.ROUNDING_POINT_COUNT)


def _merge_variables(
    variables_by_source: VariablesBySource,
) -> Iterator[tuple[list[Variable], list[Path]]]:
    """Yield the variables and the paths of each counted item."""
    ancestors = _find_ancestors(variables_by_source)
    components: list[set[str]] = []
    for name, (first, *_) in variables_by_source.items():
        if first.is_sent and not first.is_background:
            # A background answer is public, so it does not connect its follow-ups.
            names = {
                name,
                *(a for a in ancestors[name] if not variables_by_source[a][0].is_background),
            }
            connected = [component for component in components if component & names]
            components = [component for component in components if not component & names]
            components.append(names.union(*connected))
    for names in components:
        sent_names = [
            n for n, (first, *_) in variables_by_source.items() if n in names and first.is_sent
        ]
        variables = [variable for name in sent_names for variable in variables_by_source[name]]
        relevant_names = names.union(*(ancestors[name] for name in names))
        # Of a question outside the item, only the boxes that route to it matter.
        relevant_indices = {variable.index for variable in variables}.union(
            *(variables_by_source[name][0].parent_indices for name in relevant_names)
        )
        questions = [
            [variable for variable in question if variable.index in relevant_indices]
            for name, question in variables_by_source.items()
            if name in relevant_names
        ]
        if len(sent_names) > 1 and (paths := _enumerate_paths(questions, variables)):
            yield variables, paths
        else:
            for variable in variables:
                yield [variable], [(option,) for option in range(len(variable.labels))]


def _find_ancestors(variables_by_source: VariablesBySource) -> dict[str, set[str]]:
    """Return the names of all questions that lead to each question."""
    source_by_index = {v.index: name for name, vs in variables_by_source.items() for v in vs}
    ancestors: dict[str, set[str]] = {}
    for name, (first, *_) in variables_by_source.items():
        parents = {source_by_index[index] for index in first.parent_indices}
        ancestors[name] = parents.union(*(ancestors[parent] for parent in parents))
    return ancestors


def _enumerate_paths(
    questions: Sequence[Sequence[Variable]], variables: Sequence[Variable]
) -> list[Path] | None:
    """Return every combination of `variables` that the form can produce, or None if too many."""
    combinations: list[dict[int, int]] = [{}]
    for question in questions:
        indices = [variable.index for variable in question]
        answers = list(islice(_generate_answers(question), MAX_ENUMERATED_COMBINATIONS + 1))
        skipped = [(len(question[0].labels) - 1,) * len(question)]
        extended = (
            combination | dict(zip(indices, answer, strict=True))
            for combination in combinations
            for answer in (answers if _is_asked(question[0], combination) else skipped)
        )
        combinations = list(islice(extended, MAX_ENUMERATED_COMBINATIONS + 1))
        if len(combinations) > MAX_ENUMERATED_COMBINATIONS:
            return None
    paths = sorted({tuple(options[v.index] for v in variables) for options in combinations})
    return paths if len(paths) <= MAX_PATHS else None


def _is_asked(variable: Variable, options: Mapping[int, int]) -> bool:
    return all(
        any(options[index] == option for index, option in alternatives)
        for alternatives in variable.conditions
    )


def _generate_answers(question: Sequence[Variable]) -> Iterator[Path]:
    """Yield each answer of someone who is asked `question`, as an option for each variable."""
    first = question[0]
    if DECLINED_LABEL in first.nonresponse_options:
        yield (len(first.answer_labels),) * len(question)
    yield from product(*((0,) if v.is_exclusive else range(len(v.answer_labels)) for v in question))
    for box in question:
        if box.is_exclusive:
            yield tuple(int(other is box) for other in question)
