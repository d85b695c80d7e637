"""Detect counts that are improbable under the design: bots, ballot stuffing or a wrong design."""

import pandas as pd

from survey.analysis.intervals.exact_intervals import (
    DIAGNOSTIC_SIGNIFICANCE_LEVEL,
    compute_worst_case_p_value,
)
from survey.analysis.reports import SIMULATED_REPORTS_NOTE, Counts, Reports
from survey.analysis.result import Result

DIAGNOSTIC_COLUMNS = ["question", "option", "group", "n", "reported", "least", "most", "p_value"]


def diagnostics(reports: Reports | Counts, *, min_group_size: int = 0) -> Result:
    """Return a row for each flagged item and audience, with its option of smallest p-value.

    The p-values are Bonferroni-corrected. No filter applies, and audiences with fewer than
    `min_group_size` reports are skipped.
    """
    counts = reports.counts()
    instrument, groups = counts.instrument, counts.groups
    tallies = {"": counts.total, **(groups if len(groups) > 1 else {})}
    a, b = instrument.noise_model.option_rates
    flagged_rows = []
    for group, tally in tallies.items():
        if tally.report_count < min_group_size:
            continue
        p_values = (
            compute_worst_case_p_value(tally.option_counts, tally.report_count, a, b)
            * instrument.width
            * len(tallies)
        )
        for variable in instrument.variables:
            if variable.index in instrument.noise_model.counted_item_indices:
                continue
            option_slice = instrument.get_option_slice(variable.index)
            option_index = int(p_values[option_slice].argmin())
            column_index = option_slice.start + option_index
            if p_values[column_index] < DIAGNOSTIC_SIGNIFICANCE_LEVEL:
                row_prefix = variable.name, variable.labels[option_index], group, tally.report_count
                flagged_rows.append(
                    (
                        *row_prefix,
                        tally.option_counts[column_index] / tally.report_count,
                        b[column_index],
                        a[column_index],
                        p_values[column_index],
                    )
                )
    return Result.from_table(
        pd.DataFrame(flagged_rows, columns=DIAGNOSTIC_COLUMNS),
        [SIMULATED_REPORTS_NOTE] if counts.simulated else [],
    )
