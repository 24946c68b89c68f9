"""Transactions in one project's schema."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Any

from psycopg.pq import TransactionStatus

from goalroom.core.network import service_lost
from goalroom.core.refusal import Refusal
from goalroom.store.choice import SETTING
from goalroom.store.postgres import dialect, failures
from goalroom.store.postgres.pool import Link, Pool, Rows
from goalroom.store.postgres.url import Database

NOW_MS = "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint"


class PostgresConnection:
    """It borrows a link for each transaction, and leaves nothing on it that a later one relies on."""

    def __init__(self, pool: Pool, database: Database, schema: str) -> None:
        self._pool = pool
        self._link: Link | None = None
        self._witness: tuple[str, Sequence[Any]] | None = None
        self._began_ms = 0
        turn = int.from_bytes(sha256(schema.encode()).digest()[:7])
        # A plan made while a table was small would go on scanning it as it grows.
        within = f"SET LOCAL search_path = {schema}; SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
        self._begin_read = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {within}; SELECT {NOW_MS}"
        # Writers take turns, and the server ends a turn only once its commit is visible. So events
        # appear in the order of their numbers, and a reader who follows the log cannot skip one.
        # A writer who is cut off or frozen loses its turn before those behind it give up.
        self._begin_write = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {within}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {database.limit_ms(0.5)}; "
            f"SET LOCAL lock_timeout = {database.limit_ms(0.8)}; "
            "SELECT set_config('synchronous_commit', 'on', true) "
            "WHERE current_setting('synchronous_commit') = 'off'; "
            f"SELECT {NOW_MS} FROM pg_advisory_xact_lock({turn})"
        )

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        if self._link is None:
            with self.transaction(write=not sql.startswith("SELECT")):
                return self.execute(sql, parameters)
        return self._link.run(dialect.translate(sql), parameters)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        link, [(self._began_ms,)] = self._pool.take(self._begin_write if write else self._begin_read)
        self._link, self._witness = link, None
        try:
            yield
            is_answered = self._commit(link)
        finally:
            self._link = None
            if link.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with suppress(Refusal):
                    link.run("ROLLBACK")
            self._pool.give(link)
        if write and not is_answered:
            self._find_outcome()

    def witness(self, sql: str, parameters: Sequence[Any]) -> None:
        self._witness = sql, parameters

    def _commit(self, link: Link) -> bool:
        if link.pgconn.transaction_status != TransactionStatus.INTRANS:
            # After a failed statement, the server would take COMMIT as ROLLBACK and report no error.
            raise service_lost(SETTING, "ended the transaction early")
        try:
            link.run("COMMIT", prepare=False)
        except Refusal:
            if link.closed:
                return False
            raise
        return True

    def _find_outcome(self) -> None:
        """Return if the transaction whose answer was lost did commit."""
        if not (witness := self._witness):
            raise failures.commit_unknown()
        try:
            # The next turn comes only after the lost transaction has ended, one way or the other.
            with self.transaction(write=True):
                is_committed = bool(self.execute(*witness))
        except Refusal:
            raise failures.commit_unknown() from None
        if not is_committed:
            raise service_lost(SETTING, "dropped the connection before the commit")

    def has_table(self, name: str) -> bool:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
        return bool(self.execute(sql, (name,)))

    def now_ms(self) -> int:
        """By the database's clock; within a transaction, the time when it began."""
        return self._began_ms if self._link else int(self._pool.run(f"SELECT {NOW_MS}")[0][0])

    def close(self) -> None:
        """Its links belong to the pool."""
