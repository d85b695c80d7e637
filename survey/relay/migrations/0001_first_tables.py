"""The relay's first tables. A released migration never changes, so it spells them out itself."""

from alembic import op
from sqlalchemy import Column, ForeignKey, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def of_channel() -> Column[str]:
    return Column(
        "channel", Text, ForeignKey("channels.name", ondelete="CASCADE"), primary_key=True
    )


def upgrade() -> None:
    op.create_table("identity", Column("secret", LargeBinary, nullable=False))
    op.create_table(
        "channels",
        Column("name", Text, primary_key=True),
        Column("link", Text, nullable=False),
        Column("batch", Integer, nullable=False),
        Column("entry_bytes", Integer, nullable=False),
        Column("state", Text, nullable=False),
    )
    # A row id would be a running number.
    for table, column in (("spent_keys", "key"), ("pool", "entry")):
        value = Column(column, LargeBinary, primary_key=True)
        op.create_table(table, of_channel(), value, sqlite_with_rowid=False)
    op.create_table(
        "batches",
        of_channel(),
        Column("digest", LargeBinary, primary_key=True),
        Column("entries", LargeBinary, nullable=False),
    )
