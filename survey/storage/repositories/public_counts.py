"""Queries for the snapshot that a study's public results page shows."""

from typing import NamedTuple

import sqlalchemy as sa

from survey.questionnaire.instrument.report_counts import Tally
from survey.storage.repositories.report_batches import deserialize_tally, serialize_tally
from survey.storage.repositories.studies import Study
from survey.storage.schema import public_tallies


class PublicSnapshot(NamedTuple):
    """A tally of all audiences, and the study's IP concentration count when it was taken."""

    tally: Tally
    concentrated_count: int


def find_snapshot(connection: sa.Connection, study: Study) -> PublicSnapshot | None:
    row = connection.execute(public_tallies.select().filter_by(survey_id=study.id)).first()
    return PublicSnapshot(deserialize_tally(study, row), row.crowded) if row else None


def write_snapshot(connection: sa.Connection, study: Study, snapshot: PublicSnapshot) -> None:
    connection.execute(public_tallies.delete().filter_by(survey_id=study.id))
    row = serialize_tally(study, snapshot.tally) | {"crowded": snapshot.concentrated_count}
    connection.execute(public_tallies.insert(), row)
