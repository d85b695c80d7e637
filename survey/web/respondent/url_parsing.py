"""Parse form URLs leniently: tolerate trailing punctuation, changed case and appended text."""

import re
from collections.abc import Iterable
from urllib.parse import parse_qsl

SLUG_AND_SUFFIX_PATTERN = re.compile(r"([A-Za-z0-9_-]+)(\W.*)?", re.DOTALL)
# Trailing text that is not part of a value. It includes a # that a mail filter has escaped.
IGNORED_SUFFIX_PATTERN = re.compile(r"[.,;:!)\]>'\"”’»\s/]*(?:[#?].*)?", re.DOTALL)


def split_slug_and_suffix(path_segment: str) -> tuple[str, str]:
    """Return the lowercase slug at the start of `path_segment`, and the text after it.

    >>> split_slug_and_suffix("Staff-2027."), split_slug_and_suffix("staff#invitation=i1")
    (('staff-2027', '.'), ('staff', '#invitation=i1'))
    """
    match = SLUG_AND_SUFFIX_PATTERN.fullmatch(path_segment)
    return (match[1].lower(), match[2] or "") if match else (path_segment, "")


def parse_query_string(query_string: str) -> dict[str, str]:
    """Return the parameters by lowercase name. The first of duplicate parameters wins.

    >>> parse_query_string("Audience=Law?PID=7&amp;lang=es")
    {'lang': 'es', 'pid': '7', 'audience': 'Law'}
    """
    pairs = parse_qsl(re.sub(r"\?|&amp;", "&", query_string))
    return {name.lower(): value for name, value in reversed(pairs)}


def match_url_parameter(raw_value: str, allowed_values: Iterable[str]) -> str | None:
    """Return the allowed value that matches `raw_value`, ignoring case and trailing punctuation.

    >>> match_url_parameter("law).", ["Law School", "Law"]), match_url_parameter("Lawn", ["Law"])
    ('Law', None)
    """
    for candidate in sorted(
        allowed_values, key=lambda candidate: (candidate != raw_value, -len(candidate))
    ):
        prefix, suffix = raw_value[: len(candidate)], raw_value[len(candidate) :]
        if prefix.casefold() == candidate.casefold() and IGNORED_SUFFIX_PATTERN.fullmatch(suffix):
            return candidate
    return None
