"""Define the columns of an estimates table, shared by downloads, the CLI and the APIs."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

# The values of the `base` column: the respondents in an estimate's denominator.
BASE_EVERYONE, BASE_ANSWERED = "everyone", "answered"
ESTIMATE_COLUMNS = (
    "question",
    "statistic",
    "option",
    "group",
    "base",
    "n",
    "estimate",
    "ci_low",
    "ci_high",
    "unbiased",
    "std_error",
    "confidence",
    "method",
    "epsilon",
    "meaning",
)


def build_estimates_table(rows: Iterable[Mapping[str, object]]) -> pd.DataFrame:
    """Return `rows` as a DataFrame of ESTIMATE_COLUMNS, each interval containing its estimate."""
    frame = pd.DataFrame([{"meaning": "", **row} for row in rows], columns=list(ESTIMATE_COLUMNS))
    # Projection can, rarely, move an estimate outside its interval. Widening loses no coverage.
    frame["ci_low"] = np.fmin(frame["ci_low"], frame["estimate"])
    frame["ci_high"] = np.fmax(frame["ci_high"], frame["estimate"])
    return frame
