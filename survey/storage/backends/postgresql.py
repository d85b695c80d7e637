"""The PostgreSQL backend.

No setting or lock outlasts a transaction, because a connection pooler may run the next transaction
on another connection.
"""

import time

import sqlalchemy as sa

from survey.errors import SurveyError
from survey.storage.schema import metadata

SQLSTATE_LOCK_NOT_AVAILABLE = "55P03"
# The timeouts keep one hung server from blocking the others indefinitely. Commits are synchronous
# whatever the server's default. JIT is off because our statements are too small to benefit.
WRITE_TRANSACTION_SETTINGS_SQL = sa.text(
    "SELECT set_config('lock_timeout', :lock_timeout, true), "
    "set_config('idle_in_transaction_session_timeout', '60s', true), "
    "set_config('jit', 'off', true), "
    "set_config('synchronous_commit', "
    "replace(current_setting('synchronous_commit'), 'off', 'on'), true)"
)
# True if the table retains no dead row from before `start_xid`. A rewrite advances relfrozenxid to
# the oldest transaction whose rows anyone could still need.
OLD_ROWS_PURGED_SQL = sa.text(
    "SELECT age(relfrozenxid) < age(CAST(:start_xid AS xid)) FROM pg_class "
    "WHERE oid = CAST(:table_name AS regclass)"
)


class PostgreSQLBackend:
    """Connections, transactions and file maintenance for a PostgreSQL database."""

    def __init__(self, url: sa.URL) -> None:
        try:
            self.engine = sa.create_engine(
                url.set(drivername="postgresql+psycopg"),
                hide_parameters=True,
                pool_pre_ping=True,
                # After waiting for a study's lock, a writer must see what the last one wrote.
                isolation_level="READ COMMITTED",
                connect_args={
                    "connect_timeout": 5,
                    "tcp_user_timeout": 15_000,
                    "prepare_threshold": None,
                },
            )
        except ImportError:
            raise SurveyError(
                "PostgreSQL needs an extra. In a clone, run: "
                'pip install -c constraints.txt ".[postgres]"'
            ) from None

    def prepare_database(self) -> None:
        """Do nothing: PostgreSQL needs no setup before the migrations."""

    def begin_read_transaction(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def begin_write_transaction(self, connection: sa.Connection, timeout_seconds: float) -> None:
        connection.execute(
            WRITE_TRANSACTION_SETTINGS_SQL, {"lock_timeout": f"{round(1000 * timeout_seconds)}ms"}
        )

    def truncate_wal(self, connection: sa.Connection, timeout_seconds: float) -> bool:
        """Return True without doing anything: PostgreSQL manages its own write-ahead log."""
        return True

    def rewrite_files(self, connection: sa.Connection, timeout_seconds: float) -> bool:
        """Rewrite every table. Return False if a lock times out or dead rows remain.

        A rewrite copies dead rows while anything in the cluster might need them: a reader, a writer
        in another database, or a replica. So check each table afterwards, and start with the small
        `facts` table, which makes a failed attempt cheap.
        """
        start_xid = connection.scalar(sa.text("SELECT pg_current_xact_id()::xid::text"))
        connection.commit()
        time.sleep(timeout_seconds)
        for table_name in sorted(metadata.tables, key=lambda table_name: table_name != "facts"):
            self.begin_write_transaction(connection, timeout_seconds)
            try:
                # Unlike VACUUM FULL, CLUSTER also sorts the rows by primary key.
                connection.exec_driver_sql(f"CLUSTER {table_name} USING {table_name}_pkey")
            except sa.exc.OperationalError as error:
                if getattr(error.orig, "sqlstate", None) != SQLSTATE_LOCK_NOT_AVAILABLE:
                    raise
                connection.rollback()
                return False
            is_purged = connection.scalar(
                OLD_ROWS_PURGED_SQL, {"start_xid": start_xid, "table_name": table_name}
            )
            connection.commit()
            if not is_purged:
                return False
        return True
