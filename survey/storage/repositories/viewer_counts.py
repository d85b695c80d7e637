"""Queries for the viewers' snapshot: for each audience, the tally that viewers are shown.

It covers the audience's first `n` compacted reports, and `n` is always a batch boundary.
"""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from survey.questionnaire.instrument.report_counts import Tally
from survey.storage.repositories.report_batches import deserialize_tally, serialize_tally
from survey.storage.repositories.studies import Study
from survey.storage.schema import viewer_tallies


class AudienceSnapshot(NamedTuple):
    """One audience's entry in the viewers' snapshot."""

    tally: Tally
    # The report count at which the audience's own results can be shown, or 0 if they can now.
    withheld_until: int


def read_snapshot(connection: sa.Connection, study: Study) -> dict[str, AudienceSnapshot]:
    rows = connection.execute(viewer_tallies.select().filter_by(survey_id=study.id))
    return {
        row.audience: AudienceSnapshot(deserialize_tally(study, row), row.withheld_until)
        for row in rows
    }


def read_report_counts(connection: sa.Connection, study: Study) -> dict[str, int]:
    """Return the number of reports in the snapshot, by audience."""
    return {
        name: entry.tally.report_count for name, entry in read_snapshot(connection, study).items()
    }


def write_snapshot(
    connection: sa.Connection, study: Study, snapshot: Mapping[str, AudienceSnapshot]
) -> None:
    connection.execute(viewer_tallies.delete().filter_by(survey_id=study.id))
    rows = [
        serialize_tally(study, tally) | {"audience": name, "withheld_until": withheld_until}
        for name, (tally, withheld_until) in snapshot.items()
    ]
    connection.execute(viewer_tallies.insert(), rows)
