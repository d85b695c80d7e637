"""Store viewers' tallies, a trustee's envelopes and counts, and the scoring of old scales."""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "viewer_tallies",
        build_survey_column(),
        sa.Column("audience", sa.Text, primary_key=True),
        sa.Column("n", sa.BigInteger, nullable=False),
        sa.Column("counts", sa.JSON, nullable=False),
        sa.Column("joint", sa.JSON, nullable=False),
        sa.Column("withheld_until", sa.BigInteger, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Planner statistics would retain the values of deleted rows.
        op.execute("ALTER TABLE viewer_tallies ALTER COLUMN audience SET STATISTICS 0")
    create_trustee_tables()
    store_scale_scoring(op.get_bind())


def create_trustee_tables() -> None:
    op.create_table(
        "envelopes",
        build_survey_column(),
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("audience", sa.Text, nullable=False),
        sa.Column("report", sa.LargeBinary, nullable=False),
        sa.Column("envelope", sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "count_requests",
        build_survey_column(),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("strata", sa.JSON, nullable=False),
        sa.Column("digests", sa.LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        # The planner's statistics quote rows, and outlive them.
        for table, columns in {
            "envelopes": ("digest", "audience", "report", "envelope"),
            "count_requests": ("id", "state", "title", "digests"),
        }.items():
            for column in columns:
                op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} SET STATISTICS 0")


def build_survey_column() -> sa.Column[int]:
    survey_key = sa.ForeignKey("surveys.id", ondelete="CASCADE")
    return sa.Column("survey_id", sa.Integer, survey_key, primary_key=True)


def store_scale_scoring(connection: sa.Connection) -> None:
    """Add `unscored = []` to scales that were opened in format 0001, which scored every option."""
    surveys = sa.table("surveys", sa.column("id"), sa.column("revision"))
    definitions = sa.table("definitions", sa.column("survey_id"), sa.column("survey", sa.JSON))
    query = sa.text(
        "SELECT id, revision, survey, design FROM surveys JOIN definitions ON survey_id = id "
        "WHERE state <> 'draft'"
    )
    rows = connection.execute(query.columns(survey=sa.JSON, design=sa.JSON)).all()
    for survey_id, stored_revision, survey, design in rows:
        # The revision is also the definition's checksum, so a corrupt one must not be rehashed.
        is_intact = stored_revision == compute_revision(survey, design)
        scales = [
            question
            for question in survey["questions"]
            if question["type"] == "scale" and "unscored" not in question
        ]
        if not scales:
            continue
        for scale in scales:
            scale["unscored"] = []
        update = definitions.update().where(definitions.c.survey_id == survey_id)
        connection.execute(update.values(survey=survey))
        if is_intact:
            update = surveys.update().where(surveys.c.id == survey_id)
            connection.execute(update.values(revision=compute_revision(survey, design)))


def compute_revision(survey: dict[str, Any], design: dict[str, Any]) -> str:
    definition = json.dumps({"survey": survey, "design": design})
    return hashlib.sha256(definition.encode()).hexdigest()[:32]
