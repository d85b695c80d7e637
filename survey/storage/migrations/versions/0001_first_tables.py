"""Create the initial tables. A released migration never changes, so it does not import `schema`."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, ForeignKey, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def build_survey_id_column() -> Column[int]:
    return Column(
        "survey_id", Integer, ForeignKey("surveys.id", ondelete="CASCADE"), primary_key=True
    )


def build_account_id_column(primary_key: bool) -> Column[int]:
    foreign_key = ForeignKey("accounts.id", ondelete="CASCADE")
    return Column("account_id", Integer, foreign_key, primary_key=primary_key)


def upgrade() -> None:
    op.create_table(
        "facts", Column("name", Text, primary_key=True), Column("value", Text, primary_key=True)
    )
    op.create_table(
        "accounts",
        Column("id", Integer, primary_key=True),
        Column("name", Text, nullable=False, unique=True),
        Column("password_hash", Text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "tokens",
        Column("digest", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        build_account_id_column(primary_key=False),
        Column("label", Text, nullable=False),
        Column("expires_at", BigInteger),
    )
    op.create_table(
        "surveys",
        Column("id", Integer, primary_key=True),
        Column("slug", Text, nullable=False, unique=True),
        Column("edition", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("revision", Text, nullable=False),
        Column("closes_at", BigInteger),
        Column("received", BigInteger, nullable=False),
        Column("sealed", BigInteger, nullable=False),
        Column("merged", Boolean, nullable=False),
        Column("invited", BigInteger, nullable=False),
        Column("public_token", Text, unique=True),
        Column("relay_secret", LargeBinary),
        Column("undecryptable", BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "definitions",
        build_survey_id_column(),
        Column("survey", JSON, nullable=False),
        Column("design", JSON, nullable=False),
    )
    op.create_table(
        "members",
        build_survey_id_column(),
        build_account_id_column(primary_key=True),
        Column("role", Text, nullable=False),
    )
    op.create_table(
        "inbox",
        build_survey_id_column(),
        Column("key", LargeBinary, primary_key=True),
        Column("audience", Text, nullable=False),
        Column("report", LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "spent_keys",
        build_survey_id_column(),
        Column("key", LargeBinary, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "invitations",
        build_survey_id_column(),
        Column("digest", LargeBinary, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "batches",
        build_survey_id_column(),
        Column("audience", Text, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        Column("reports", LargeBinary, nullable=False),
    )
    op.create_table(
        "tallies",
        build_survey_id_column(),
        Column("audience", Text, primary_key=True),
        Column("n", BigInteger, nullable=False),
        Column("counts", JSON, nullable=False),
    )
