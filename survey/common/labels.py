"""Match labels that users type, ignoring letter case and extra whitespace."""

import unicodedata
from collections.abc import Sequence

from survey.errors import SurveyError

MAX_LISTED_LABELS = 40


def normalize_label(text: str) -> str:
    """Return `text` in Unicode form NFKC, casefolded, and with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def match_label(labels: Sequence[str], label: str) -> int | None:
    """Return the index of `label` in `labels`, or None.

    Try an exact match, then ignore case, then also whitespace and Unicode variants. The order
    matters, because two labels of one question may differ in whitespace alone.

    >>> [match_label(["Law school", "m2", "m²"], text) for text in ("law  school", "M²", "Arts")]
    [0, 2, None]
    """
    for normalize in (str, str.casefold, normalize_label):
        normalized_labels = list(map(normalize, labels))
        if normalize(label) in normalized_labels:
            return normalized_labels.index(normalize(label))
    return None


def find_label_index(labels: Sequence[str], label: str, question_name: str) -> int:
    """Return `match_label(labels, label)`. Raise SurveyError if no label matches."""
    if (index := match_label(labels, label)) is None:
        raise SurveyError(
            f"“{label}” is not an answer to “{question_name}”, "
            f"which has: {format_label_list(labels)}."
        )
    return index


def format_label_list(labels: Sequence[object]) -> str:
    """Join `labels` with commas, truncating after MAX_LISTED_LABELS."""
    ellipsis = ", …" if len(labels) > MAX_LISTED_LABELS else ""
    return ", ".join(map(str, labels[:MAX_LISTED_LABELS])) + ellipsis
