"""Strata: the groups of reports whose protected answers a trustee counts together."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Self

from survey.common.labels import format_label_list
from survey.errors import SurveyError
from survey.questionnaire.instrument.instrument import Instrument

MAX_STRATA = 500


@dataclass(frozen=True)
class Stratum:
    """One audience and one combination of noisy background answers, with its counts."""

    audience: str
    # The background items that define the stratum.
    item_indices: tuple[int, ...]
    # In hex: a packed report that has those items' options, and no others.
    background_report: str
    envelope_count: int
    # The remaining fields are known once the trustee has responded.
    opened_count: int = 0
    # For each counted item: each option's entries, dummies included, and the unreadable entries.
    option_counts: tuple[tuple[int, ...], ...] = ()
    unreadable_counts: tuple[int, ...] = ()

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(
            data["audience"],
            tuple(data["item_indices"]),
            data["background_report"],
            data["envelope_count"],
            data["opened_count"],
            tuple(map(tuple, data["option_counts"])),
            tuple(data["unreadable_counts"]),
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def list_stratifiers(instrument: Instrument) -> list[str]:
    """Return the names of the variables that strata can be split by."""
    return [name for name, variable in instrument.categorical.items() if variable.is_background]


def list_default_stratifiers(instrument: Instrument) -> list[str]:
    """Return the variables that the survey's `[results]` break down, filter or weight by."""
    results = instrument.survey.results
    used_names = {name.lower() for name in (*results.breakdowns, *results.where, *results.weights)}
    return [name for name in list_stratifiers(instrument) if name in used_names]


def resolve_stratifiers(instrument: Instrument, names: Iterable[str] | None) -> tuple[int, ...]:
    """Return the item indices for `names`, or with None for the default.

    A group by a follow-up is also defined by the background questions that lead to it, so those
    are included.
    """
    available_names = list_stratifiers(instrument)
    names = [names] if isinstance(names, str) else names
    indices = set()
    for name in list_default_stratifiers(instrument) if names is None else names:
        if (name := name.strip().lower()) not in available_names:
            choices = format_label_list(available_names) or "none in this survey"
            raise SurveyError(
                f"Counts can't be split by “{name}”. They can be split only by background "
                f"questions with categories: {choices}."
            )
        variable = instrument.categorical[name]
        indices |= {variable.index} | instrument.guarantees.get_ancestor_indices(variable)
    return tuple(sorted(i for i in indices if instrument.all_variables[i].is_background))
