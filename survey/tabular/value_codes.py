"""Map the values in an external data file to yes, no and missing."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from survey.common.labels import normalize_label
from survey.errors import SurveyError
from survey.tabular.number_parsing import COMMA, POINT, parse_number

CodeMeaning: TypeAlias = Literal["yes", "no", "missing"]
CodesArgument: TypeAlias = str | float | Iterable[str | float] | None
NormalizedCode: TypeAlias = str | float

CODE_MEANINGS: tuple[CodeMeaning, ...] = ("yes", "no", "missing")
DEFAULT_CODES_BY_MEANING: dict[CodeMeaning, tuple[NormalizedCode, ...]] = {
    "yes": (1, "yes", "y", "true", "t"),
    "no": (0, "no", "n", "false", "f"),
}
DASH_TO_HYPHEN_TABLE = str.maketrans("−–", "--")


def normalize_code(value: object) -> NormalizedCode:
    """Return the key by which `value` is matched: a float if it is numeric, or normalized text.

    >>> [normalize_code(value) for value in (" JA ", 1, "1,0", "−99")]
    ['ja', 1.0, 1.0, -99.0]
    """
    if isinstance(value, float):
        return value
    text = normalize_label(str(value)).translate(DASH_TO_HYPHEN_TABLE)
    for mark in (POINT, COMMA):
        if (number := parse_number(text, mark)) is not None and not math.isnan(number):
            return number
    return text


@dataclass(frozen=True)
class ValueCodes:
    """The user's codes for yes, no and missing, keyed by `normalize_code`."""

    meaning_by_code: dict[NormalizedCode, CodeMeaning]

    @classmethod
    def from_arguments(
        cls, yes: CodesArgument = None, no: CodesArgument = None, missing: CodesArgument = None
    ) -> Self:
        """Build the codes from one value or several for each of `yes`, `no` and `missing`.

        Raise SurveyError if a code has two meanings, or if an empty code means yes or no.
        """
        meaning_by_code: dict[NormalizedCode, CodeMeaning] = {}
        for meaning, codes in zip(CODE_MEANINGS, (yes, no, missing), strict=True):
            for code in _iterate_codes(codes):
                if meaning != "missing" and normalize_code(code) == "":
                    raise SurveyError(f"An empty cell is missing, so it can't mean {meaning}.")
                if (
                    first_meaning := meaning_by_code.setdefault(normalize_code(code), meaning)
                ) != meaning:
                    raise SurveyError(
                        f"“{code}” is given as both {first_meaning} and {meaning}. Give it as one."
                    )
        return cls(meaning_by_code)

    def find_explicit_meaning(self, value: object, label: str | None) -> CodeMeaning | None:
        """Return the meaning that the user's codes give to `value` or its `label`, or None."""
        meanings = {
            self.meaning_by_code[key]
            for key in _list_lookup_keys(value, label)
            if key in self.meaning_by_code
        }
        if len(meanings) > 1:
            raise SurveyError(
                f"“{label}” is given as both {' and '.join(sorted(meanings, reverse=True))}, "
                "once by its label and once by its value. Give it as one."
            )
        return meanings.pop() if meanings else None

    def resolve_meaning(self, value: object, label: str | None) -> CodeMeaning | None:
        """Return the explicit or else the default meaning of `value`, or None if it has neither.

        Explicit codes for a meaning replace its defaults. Otherwise 1 would always mean yes in a
        column of 1s and 2s.
        """
        if explicit_meaning := self.find_explicit_meaning(value, label):
            return explicit_meaning
        for key in _list_lookup_keys(value, label):
            for meaning, default_codes in DEFAULT_CODES_BY_MEANING.items():
                if key in default_codes:
                    return None if meaning in self.meaning_by_code.values() else meaning
        number = parse_number(value, POINT)
        return "missing" if number is not None and math.isnan(number) else None

    def infer_remaining_meaning(
        self, meanings: list[CodeMeaning | None]
    ) -> list[CodeMeaning | None]:
        """Return `meanings`, with its single unknown value resolved if possible.

        If only yes has explicit codes and exactly one other value remains, it means no, and vice
        versa.
        """
        explicit_meanings = set(self.meaning_by_code.values()) - {"missing"}
        if (
            len(explicit_meanings) != 1
            or meanings.count(None) != 1
            or set(meanings) & set(DEFAULT_CODES_BY_MEANING) != explicit_meanings
        ):
            return meanings
        remaining_meaning: CodeMeaning = "no" if "yes" in explicit_meanings else "yes"
        return [meaning or remaining_meaning for meaning in meanings]


EMPTY_VALUE_CODES = ValueCodes({})


def _iterate_codes(codes: CodesArgument) -> Iterable[object]:
    if codes is None:
        return ()
    return codes if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes]


def _list_lookup_keys(value: object, label: str | None) -> list[NormalizedCode]:
    """Return the normalized codes to look up for `value` and `label`, in order of precedence.

    The label is first, because 1 can be labelled No. A numeric label is ignored, so that it can't
    match the code of a different value.
    """
    has_text_label = label is not None and isinstance(normalize_code(label), str)
    return (
        [normalize_code(label), normalize_code(value)]
        if has_text_label
        else [normalize_code(value)]
    )
