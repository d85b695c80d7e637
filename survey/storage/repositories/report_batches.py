"""Queries for batches of compacted reports, and for their tallies."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import sqlalchemy as sa

from survey.questionnaire.instrument.report_counts import Tally
from survey.questionnaire.instrument.report_encoding import split_packed_reports
from survey.storage.repositories import studies
from survey.storage.repositories.studies import Study
from survey.storage.schema import batches, tallies


def deserialize_tally(study: Study, row: sa.Row[Any]) -> Tally:
    """Return the Tally in `row`. Its block counts are empty if missing or for other blocks."""
    has_matching_blocks = row.joint and list(map(tuple, row.joint["blocks"])) == list(
        study.instrument.blocks
    )
    block_counts = np.array(row.joint["counts"] if has_matching_blocks else [], dtype=np.int64)
    return Tally(row.n, np.array(row.counts), block_counts)


def serialize_tally(study: Study, tally: Tally) -> dict[str, object]:
    """Return the column values that store `tally` in any of the tally tables."""
    joint = {"blocks": study.instrument.blocks, "counts": tally.block_counts.tolist()}
    return {
        "survey_id": study.id,
        "n": tally.report_count,
        "counts": tally.option_counts.tolist(),
        "joint": joint,
    }


def append_batches(
    connection: sa.Connection, study: Study, reports_by_audience: Mapping[str, bytes]
) -> None:
    """Store each audience's sorted reports as a new batch, and update the tallies.

    This sets both `received` and `sealed` to the compacted total, so `reports_by_audience` must
    include every pending report.
    """
    audience_tallies = read_or_recompute_tallies(connection, study)
    for audience, packed in reports_by_audience.items():
        _insert_batch(
            connection,
            study.id,
            audience,
            audience_tallies[audience].report_count if audience in audience_tallies else 0,
            packed,
        )
    audience_tallies = aggregate_tallies(study, reports_by_audience.items(), audience_tallies)
    connection.execute(tallies.delete().filter_by(survey_id=study.id))
    if audience_tallies:
        rows = [
            serialize_tally(study, tally) | {"audience": name}
            for name, tally in audience_tallies.items()
        ]
        connection.execute(tallies.insert(), rows)
    report_count = sum(tally.report_count for tally in audience_tallies.values())
    studies.update_study(connection, study.id, received=report_count, sealed=report_count)


def read_or_recompute_tallies(connection: sa.Connection, study: Study) -> dict[str, Tally]:
    """Return the tallies by audience, recomputed from the batches if block counts are missing."""
    stored_tallies = read_stored_tallies(connection, study)
    if study.instrument.blocks and not all(
        tally.block_counts.size for tally in stored_tallies.values()
    ):
        return aggregate_tallies(study, iter_batches(connection, study.id), {})
    return stored_tallies


def read_stored_tallies(connection: sa.Connection, study: Study) -> dict[str, Tally]:
    rows = connection.execute(tallies.select().filter_by(survey_id=study.id))
    return {row.audience: deserialize_tally(study, row) for row in rows}


def aggregate_tallies(
    study: Study, packed_batches: Iterable[tuple[str, bytes]], initial_tallies: Mapping[str, Tally]
) -> dict[str, Tally]:
    """Return `initial_tallies` plus the tallies of `packed_batches`, by audience."""
    totals = dict(initial_tallies)
    for audience, packed in packed_batches:
        batch_tally = Tally.from_packed_rows(
            study.instrument, split_packed_reports(study.instrument, packed)
        )
        totals[audience] = totals[audience] + batch_tally if audience in totals else batch_tally
    return totals


def _insert_batch(
    connection: sa.Connection, study_id: int, audience: str, start: int, reports: bytes
) -> None:
    row = {"survey_id": study_id, "audience": audience, "start": start, "reports": reports}
    connection.execute(batches.insert(), row)


def iter_batches(connection: sa.Connection, study_id: int) -> Iterator[tuple[str, bytes]]:
    """Yield each batch's audience and packed reports. Fetch a few at a time, to bound memory."""
    query = sa.select(batches.c.audience, batches.c.reports).where(batches.c.survey_id == study_id)
    ordered_query = query.order_by(batches.c.audience, batches.c.start).execution_options(
        yield_per=4
    )
    for row in connection.execute(ordered_query):
        yield row.audience, row.reports


def replace_batches(
    connection: sa.Connection, study_id: int, merged_batches: Iterable[tuple[str, int, bytes]]
) -> None:
    """Replace the study's batches with `merged_batches`: (audience, start index, reports)."""
    connection.execute(batches.delete().where(batches.c.survey_id == study_id))
    for audience, start, reports in merged_batches:
        _insert_batch(connection, study_id, audience, start, reports)
