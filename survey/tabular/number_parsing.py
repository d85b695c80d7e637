"""Parse formatted numbers, with a point or a comma as the decimal mark."""

import math
import re
import unicodedata

MISSING_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", ".", "-", "--", "–", "—", "?"}
)
# The additional markers mean "missing" in a numeric column, but can be valid categories.
MISSING_NUMBER_MARKERS = MISSING_MARKERS | {"none", "missing"}
POINT, COMMA = ".", ","
CURRENCY_CHARACTERS = "$€£¥₹₦ \u00a0\u202f"
DIGIT_GROUP_SEPARATORS = " \u00a0\u202f'’"
FULL_WIDTH_PATTERN = re.compile("[！-～]")
PLAIN_NUMBER_PATTERN = re.compile(r"-?[0-9]{1,30}(\.[0-9]+)?")
FRACTION_PATTERN = re.compile(r"([0-9]{1,9}) */ *([1-9][0-9]{0,8})")


def _compile_number_pattern(decimal_mark: str, separators: str) -> re.Pattern[str]:
    # The Indian numbering system has groups of two digits: 12,34,567.
    integer_part = (
        rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{2,3}})*[{separators}][0-9]{{3}}"
    )
    return re.compile(
        rf"(?:(?:{integer_part})(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+)"
        r"(?:[eE][+-]?[0-9]+)?"
    )


NUMBER_PATTERN_BY_DECIMAL_MARK = {
    POINT: _compile_number_pattern(POINT, COMMA + DIGIT_GROUP_SEPARATORS),
    COMMA: _compile_number_pattern(COMMA, POINT + DIGIT_GROUP_SEPARATORS),
}
TRANSLATION_TABLE_BY_DECIMAL_MARK = {
    POINT: str.maketrans("", "", COMMA + DIGIT_GROUP_SEPARATORS),
    COMMA: str.maketrans(COMMA, POINT, POINT + DIGIT_GROUP_SEPARATORS),
}


def parse_number(cell: object, decimal_mark: str, *, allow_fractions: bool = False) -> float | None:
    """Parse `cell` with `decimal_mark`. Return NaN if it is missing, or None if it is invalid.

    >>> [parse_number(cell, ",") for cell in ("1.234,5", "12,5 %", "−3", "n/a", "1.5")]
    [1234.5, 0.125, -3.0, nan, None]
    """
    if decimal_mark == POINT and isinstance(cell, str) and PLAIN_NUMBER_PATTERN.fullmatch(cell):
        return float(cell)
    if isinstance(cell, int | float):
        return None if math.isinf(cell) else float(cell)
    text = FULL_WIDTH_PATTERN.sub(_convert_to_half_width, str(cell)).strip().replace("−", "-")
    if text.casefold() in MISSING_NUMBER_MARKERS:
        return math.nan
    if allow_fractions and (fraction_match := FRACTION_PATTERN.fullmatch(text)):
        return int(fraction_match[1]) / int(fraction_match[2])
    sign = 1
    text = text.strip(CURRENCY_CHARACTERS)
    if text.startswith("(") and text.endswith(")"):
        sign = -1
        text = text[1:-1]
    elif text.startswith(("-", "+")):
        sign = -1 if text[0] == "-" else 1
        text = text[1:]
    divisor = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").strip(CURRENCY_CHARACTERS)
    if not NUMBER_PATTERN_BY_DECIMAL_MARK[decimal_mark].fullmatch(text):
        return None
    value = sign * float(text.translate(TRANSLATION_TABLE_BY_DECIMAL_MARK[decimal_mark])) / divisor
    return value if math.isfinite(value) else None


def _convert_to_half_width(match: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", match[0])


def is_number(cell: object) -> bool:
    """Return whether `cell` is a number under either decimal mark. A missing value is not."""
    values = (parse_number(cell, mark) for mark in (POINT, COMMA))
    return any(value is not None and not math.isnan(value) for value in values)


def infer_decimal_mark(cell: object) -> str | None:
    """Return the only decimal mark under which `cell` is valid, or else None."""
    marks = [mark for mark in (POINT, COMMA) if parse_number(cell, mark) is not None]
    return marks[0] if len(marks) == 1 else None
