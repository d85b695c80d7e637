"""Make variable names and labels unique, and valid in both Stata and SPSS."""

import re
from collections.abc import Callable, Sequence
from itertools import count

MAX_NAME_LENGTH = 32
# The reserved words of SPSS, then those of Stata and Mata. SPSS is case-insensitive.
RESERVED_WORD_PATTERN = re.compile(
    r"all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with"
    r"|aggregate|array|boolean|break|byte|case|catch|class|colvector|complex|const|continue"
    r"|default|delegate|delete|do|double|else|eltypedef|end|enum|explicit|export|external|float"
    r"|for|friend|function|global|goto|if|in|inline|int|local|long|null|pragma|protected|quad"
    r"|rowvector|short|str\d+|strl|typedef|typename|using|virtual",
    re.IGNORECASE,
)


def sanitize_variable_names(names: Sequence[str]) -> list[str]:
    """Return a unique, valid Stata and SPSS variable name for each of `names`.

    >>> sanitize_variable_names(["drugs.2", "drugs_2", "if", "_n", "Age", "age"])
    ['drugs_2_2', 'drugs_2', 'v_if', 'v_n', 'Age', 'age_2']
    """
    return _deduplicate_texts(names, _sanitize_variable_name, "_{}")


def truncate_labels(
    labels: Sequence[str], max_length: int, measure_length: Callable[[str], int]
) -> list[str]:
    """Return `labels` made unique and truncated to `max_length`, as measured by `measure_length`.

    The middle is removed, because a checkbox's own label is at the end of its title.

    >>> truncate_labels(["Once in a week or so", "Once in a year or so", "NA"], 13, len)
    ['Once i… or so', 'Once…r so (2)', 'NA']
    """

    def truncate_label(label: str, suffix: str) -> str:
        available_length = max_length - measure_length(suffix)
        if measure_length(label) <= available_length:
            return label + suffix
        candidates = (
            f"{label[:end_length]}…{label[-end_length:]}"
            for end_length in range(available_length // 2, 0, -1)
        )
        return (
            next(
                candidate
                for candidate in candidates
                if measure_length(candidate) <= available_length
            )
            + suffix
        )

    return _deduplicate_texts(
        [" ".join(label.split()) for label in labels], truncate_label, " ({})"
    )


def count_utf8_bytes(text: str) -> int:
    return len(text.encode())


def _sanitize_variable_name(name: str, suffix: str) -> str:
    if name.startswith("_") or RESERVED_WORD_PATTERN.fullmatch(name):
        name = f"v_{name.lstrip('_')}"
    # Truncate only the stem, so that a long name keeps its checkbox number.
    stem, dot, checkbox_number = name.partition(".")
    full_suffix = f"_{checkbox_number}{suffix}" if dot else suffix
    return stem[: MAX_NAME_LENGTH - len(full_suffix)] + full_suffix


def _deduplicate_texts(
    texts: Sequence[str], format_text: Callable[[str, str], str], suffix_template: str
) -> list[str]:
    """Apply `format_text` to `texts`, and add a numeric suffix to case-insensitive duplicates.

    Texts that `format_text` leaves unchanged have priority for the form without a suffix.
    """
    unique_texts = [format_text(text, "") for text in texts]
    used_texts: set[str] = set()
    for index in sorted(range(len(texts)), key=lambda index: unique_texts[index] != texts[index]):
        suffix_numbers = count(2)
        while unique_texts[index].casefold() in used_texts:
            unique_texts[index] = format_text(
                texts[index], suffix_template.format(next(suffix_numbers))
            )
        used_texts.add(unique_texts[index].casefold())
    return unique_texts
