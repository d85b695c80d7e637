"""Add fingerprints, tombstones and more totals. Disable PostgreSQL's column statistics."""

import hashlib
import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Json = dict[str, Any]


def upgrade() -> None:
    op.add_column("surveys", sa.Column("fingerprint", sa.Text, nullable=False, server_default=""))
    for column_name in ("crowded", "waiting"):
        column = sa.Column(column_name, sa.BigInteger, nullable=False, server_default="0")
        op.add_column("surveys", column)
    op.add_column("invitations", sa.Column("audience", sa.Text))
    op.add_column("tallies", sa.Column("joint", sa.JSON))
    op.create_table(
        "withdrawals",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("details", sa.JSON, nullable=False),
    )
    foreign_key = sa.ForeignKey("surveys.id", ondelete="CASCADE")
    op.create_table(
        "public_tallies",
        sa.Column("survey_id", sa.Integer, foreign_key, primary_key=True),
        sa.Column("n", sa.BigInteger, nullable=False),
        sa.Column("counts", sa.JSON, nullable=False),
        sa.Column("joint", sa.JSON, nullable=False),
        sa.Column("crowded", sa.BigInteger, nullable=False),
    )
    connection = op.get_bind()
    store_fingerprints(connection)
    if connection.dialect.name == "postgresql":
        disable_column_statistics(connection)


def disable_column_statistics(connection: sa.Connection) -> None:
    """Disable planner statistics on text and binary columns, since they retain deleted values."""
    inspector = sa.inspect(connection)
    for table in (
        *("facts", "accounts", "tokens", "surveys", "inbox"),
        *("spent_keys", "invitations", "batches", "tallies", "withdrawals"),
    ):
        for column in inspector.get_columns(table):
            if isinstance(column["type"], sa.Text | sa.LargeBinary):
                alter_column = f'ALTER TABLE {table} ALTER COLUMN "{column["name"]}"'
                op.execute(f"{alter_column} SET STATISTICS 0")
                # Setting a column to its current type drops its existing statistics.
                op.execute(f"{alter_column} TYPE {column['type'].compile(connection.dialect)}")
    # Request a file rewrite: closing a survey in format 0001 may have left dead rows.
    op.execute("INSERT INTO facts SELECT 'rewrite', '0002' WHERE EXISTS (SELECT FROM surveys)")


def store_fingerprints(connection: sa.Connection) -> None:
    surveys = sa.table("surveys", sa.column("id"), sa.column("fingerprint"))
    query = sa.text("SELECT survey_id, survey, design FROM definitions")
    for survey_id, survey, design in connection.execute(
        query.columns(survey=sa.JSON, design=sa.JSON)
    ).all():
        update = surveys.update().where(surveys.c.id == survey_id)
        connection.execute(update.values(fingerprint=compute_fingerprint(survey, design)))


def compute_fingerprint(survey: Json, design: Json) -> str:
    """Return the fingerprint that format 0001 computed from `survey` and `design` on each load."""
    questions = {question["name"]: question for question in survey["questions"]}
    first_item_indices: dict[str, int] = {}
    for index, item in enumerate(design["items"]):
        first_item_indices.setdefault(item["name"].partition(".")[0], index)

    def encode_condition(parent: Json, answers: list[str]) -> list[list[int]]:
        parent_labels = [label.casefold() for label in list_labels(parent)]
        item_index = first_item_indices[parent["name"]]
        option_indices = sorted(parent_labels.index(answer.casefold()) for answer in answers)
        return [
            [item_index + index, 1] if parent["type"] == "checkboxes" else [item_index, index]
            for index in option_indices
        ]

    question_semantics = []
    for name, question in questions.items():
        nonresponse_options = ["Prefer not to say"] if question["optional"] else []
        nonresponse_options += ["Does not apply"] if question["show_if"] else []
        conditions = [
            encode_condition(questions[parent], answers)
            for parent, answers in sorted(question["show_if"].items())
        ]
        point_count = design["items"][first_item_indices[name]]["options"] - len(
            nonresponse_options
        )
        question_semantics.append(
            [
                question["type"],
                nonresponse_options,
                conditions,
                compute_point_values(question, point_count),
            ]
        )
    relay = survey["relay"]
    hashed_fields = [design, question_semantics, relay and [relay["url"], relay["batch"]]]
    return hashlib.sha256(json.dumps(hashed_fields, sort_keys=True).encode()).hexdigest()[:32]


def list_labels(question: Json) -> list[str]:
    if question["type"] == "yes_no":
        return ["No", "Yes"]
    return question["options"] or list(
        map(str, range(get_scale_minimum(question), question["max"] + 1))
    )


def get_scale_minimum(scale: Json) -> int:
    return 1 if scale["min"] is None else int(scale["min"])


def compute_point_values(question: Json, point_count: int) -> list[float]:
    if question["type"] == "number":
        gap_count = point_count - 1
        return [
            (question["min"] * (gap_count - i) + question["max"] * i) / gap_count
            for i in range(point_count)
        ]
    if question["type"] != "scale":
        return []
    if all(re.fullmatch(r"[+-]?[0-9]{1,9}(\.[0-9]+)?", label) for label in list_labels(question)):
        return [float(label) for label in list_labels(question)]
    return [float(get_scale_minimum(question) + step) for step in range(point_count)]
