"""Jinja filters that format numbers, labels and URLs for researcher pages."""

import math
import unicodedata
from collections.abc import Callable
from typing import Any

from flask import request

from survey.questionnaire.models.variables import Variable

NAN_PLACEHOLDER = "–"


def format_percent(share: float, decimal_digits: int = 1) -> str:
    """Format the proportion `share` as a percentage.

    >>> format_percent(0.2619), format_percent(math.nan)
    ('26.2%', '–')
    """
    return NAN_PLACEHOLDER if math.isnan(share) else f"{100 * share:.{decimal_digits}f}%"


def format_number(value: float) -> str:
    """Format `value` with at least three significant digits and no exponent.

    >>> format_number(8.7478), format_number(51234.6), format_number(-0.006912)
    ('8.75', '51,235', '−0.00691')
    """
    if not math.isfinite(value):
        return NAN_PLACEHOLDER if math.isnan(value) else "∞" if value > 0 else "−∞"
    digits = min(max(2 - math.floor(math.log10(abs(value))), 0), 15) if value else 0
    return f"{value:,.{digits}f}".replace("-", "−")


def format_statistic(value: float, statistic: str) -> str:
    """Format `value` according to `statistic`. For "odds", `value` is a log odds ratio."""
    if statistic == "odds":
        return format_number(math.exp(value) if value < 20 else math.inf) if value > -20 else "0"
    return format_number(value) if statistic == "mean" else format_percent(value)


def format_difference(value: float, statistic: str) -> str:
    """Format `value` with its sign, in percentage points unless `statistic` is "mean"."""
    if math.isnan(value):
        return NAN_PLACEHOLDER
    magnitude = format_number(abs(value)) if statistic == "mean" else f"{100 * abs(value):.1f}"
    return ("−" if value < 0 else "+") + magnitude


def format_p_value(value: float) -> str:
    return NAN_PLACEHOLDER if math.isnan(value) else "< 0.001" if value < 0.001 else f"{value:.3f}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_variable_label(variable: Variable) -> str:
    """Return a short, unique label for `variable`.

    The question text and checkbox label are truncated separately, so that both remain visible.
    """
    max_length = 48 if variable.checkbox_label else 96
    parts = [
        part if len(part) <= max_length else f"{part[: max_length - 1]}…"
        for part in (variable.text, variable.checkbox_label)
    ]
    return f"{' — '.join(filter(None, parts))} ({variable.name})"


def wrap_text(text: str, max_width_ems: float) -> list[str]:
    """Split `text` into lines of at most `max_width_ems`, because SVG does not wrap text.

    >>> wrap_text("one two three", 5), wrap_text("漢字漢字漢", 2)
    (['one two', 'three'], ['漢字', '漢字', '漢'])
    """
    lines = [""]
    for character in " ".join(text.split()):
        line = lines.pop() + character
        if character == " " or sum(map(_estimate_width_ems, line)) <= max_width_ems:
            lines.append(line)
        elif " " in line and _estimate_width_ems(character) < 1:
            lines += line.rsplit(" ", 1)
        else:
            lines += [line[:-1], character]
    return [line.strip() for line in lines if line]


def _estimate_width_ems(character: str) -> float:
    """Return a conservative width for `character`, since the reader's fonts are unknown."""
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    if unicodedata.east_asian_width(character) in "WF" or character in "mwMW@%":
        return 1
    if character in " .,:;'!|iljtfr":
        return 0.36
    return 0.58 if character.isascii() and not character.isupper() else 0.76


def append_current_query(url: str) -> str:
    """Return `url` with the request's query string, so that a download matches the page."""
    query = request.query_string.decode(errors="replace")
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


TEMPLATE_FILTERS: dict[str, Callable[..., Any]] = {
    "format_percent": format_percent,
    "format_number": format_number,
    "format_statistic": format_statistic,
    "format_difference": format_difference,
    "format_variable_label": format_variable_label,
    "wrap_text": wrap_text,
    "format_p_value": format_p_value,
    "append_current_query": append_current_query,
    "to_percent": lambda share: round(100 * share, 2),
    "format_integer": lambda count: f"{count:,.0f}",
    "format_count": format_count,
    "to_records": lambda table: table.to_dict("records"),
}
