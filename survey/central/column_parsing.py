"""Parse confidential cells independently of each other, without rejecting any.

The parsers in `survey.tabular` raise at an invalid cell, which would disclose one row. They also
infer the decimal mark from the whole column, which would let one row change how all the others are
parsed.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from survey.common.array_types import FloatArray
from survey.errors import SurveyError
from survey.tabular.column_parsing import select_column
from survey.tabular.number_parsing import COMMA, POINT, parse_number

OTHER_CATEGORY = "(other)"
MAX_CATEGORIES = 10_000
TRAILING_ZEROS_PATTERN = re.compile(r"(-?[0-9]+\.[0-9]*[1-9])0*|(-?[0-9]+)\.0*")


def select_confidential_column(table: pd.DataFrame, column_name: str) -> pd.Series:
    """Return the column `column_name`. Unlike `select_column`, list no column names in errors."""
    try:
        return select_column(table, column_name)
    except SurveyError:
        raise SurveyError(
            f"The table has no column “{column_name}”, or more than one. Check its line of column "
            "names. They are not listed here, because in a file without that line they would be "
            "a record."
        ) from None


def coerce_to_numbers(cells: pd.Series, decimal_mark: str) -> FloatArray:
    """Parse `cells` as floats, with NaN for each cell that is not a number.

    `decimal_mark` applies only to cells that are valid under both decimal marks.

    >>> coerce_to_numbers(pd.Series(["$1,250", "1250,5", "ask HR", None]), ".").tolist()
    [1250.0, 1250.5, nan, nan]
    """
    fallback_mark = COMMA if decimal_mark == POINT else POINT

    def parse_cell(cell: object) -> float:
        value = parse_number(cell, decimal_mark)
        if value is None:
            value = parse_number(cell, fallback_mark)
        return math.nan if value is None else value

    return np.array([parse_cell(cell) for cell in cells.tolist()], dtype=float)


def count_by_category(cells: pd.Series, categories: Sequence[str]) -> list[int]:
    """Return the number of `cells` that match each of `categories`. A missing cell matches ""."""
    counts = Counter(
        map(normalize_match_key, cells.astype(object).where(cells.notna(), "").tolist())
    )
    return [counts[normalize_match_key(category)] for category in categories]


def normalize_match_key(cell: object) -> str:
    """Return the key by which a cell, a category or a data set name is matched.

    It ignores case, extra whitespace and trailing decimal zeros, because one missing value makes
    pandas convert every 2 in a column to 2.0.

    It is separate from `survey.common.labels.normalize_label`, which uses NFKC and keeps the zeros,
    because the ledger stores these keys as account names and in queries. If the output changed, a
    data set could get a new budget, and a repeated query could be charged again.

    >>> [normalize_match_key(cell) for cell in (" Law", 2, 2.0, "2.50", "020")]
    ['law', '2', '2', '2.5', '020']
    """
    text = unicodedata.normalize("NFC", " ".join(str(cell).split()).casefold())
    number_match = TRAILING_ZEROS_PATTERN.fullmatch(text)
    return (number_match[1] or number_match[2]) if number_match else text


def validate_categories(categories: Sequence[object]) -> list[str]:
    """Return `categories` as stripped strings, after checking their count and uniqueness."""
    if isinstance(categories, str) or not 2 <= len(categories) <= MAX_CATEGORIES:
        raise SurveyError(f"Give a list of 2 to {MAX_CATEGORIES:,} categories.")
    # A row that matched two categories would be counted twice, which doubles the sensitivity.
    match_keys = map(normalize_match_key, [*categories, OTHER_CATEGORY])
    most_common_key, occurrence_count = Counter(match_keys).most_common(1)[0]
    if occurrence_count > 1:
        raise SurveyError(
            f"The category “{most_common_key}” is listed twice. List each once, whatever its "
            f"letter case, and leave out “{OTHER_CATEGORY}”, which is added for you."
        )
    return [str(category).strip() for category in categories]
