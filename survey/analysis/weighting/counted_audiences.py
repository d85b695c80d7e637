"""Summarize which audiences and background questions a trustee's counts cover.

A viewer's snapshot can lag behind the counts, so strata can cover reports that the tallies lack.
"""

from collections import Counter

from survey.analysis.reports import Counts, Reports
from survey.analysis.weighting.grouping_variables import (
    list_group_labels,
    select_grouping_variables,
)
from survey.questionnaire.models.survey import NO_AUDIENCE_LABEL


def count_opened_reports(counts: Counts | Reports) -> Counter[str]:
    """Return the number of reports that the trustee has counted, by audience display name."""
    opened_counts: Counter[str] = Counter()
    for stratum in counts.strata:
        opened_counts[stratum.audience or NO_AUDIENCE_LABEL] += stratum.opened_count
    return +opened_counts


def count_reports_by_audience(counts: Counts) -> dict[str, int]:
    """Return the number of reports in the tallies or the strata, by audience, in survey order."""
    tally_counts = {name: tally.report_count for name, tally in counts.groups.items()}
    opened_counts = count_opened_reports(counts)
    return {
        name: max(tally_counts.get(name, 0), opened_counts[name])
        for name in list_group_labels(counts.instrument, None)
        if name in tally_counts or name in opened_counts
    }


def list_unstratified_names(counts: Counts) -> list[str]:
    """Return the names of the grouping variables that at least one count was not split by."""
    return [
        name
        for name, variable in select_grouping_variables(counts.instrument).items()
        if any(variable.index not in stratum.item_indices for stratum in counts.strata)
    ]
