"""Counts a survey's entries that came from busy addresses."""

from alembic import op
from sqlalchemy import Column, Integer

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("channels", Column("crowded", Integer, nullable=False, server_default="0"))
