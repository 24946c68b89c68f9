"""A process's connections to the server. It keeps one, and more only while they are in use."""

import threading
import time
from collections.abc import Sequence
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.pq import TransactionStatus

from goalroom.core.network import service_lost
from goalroom.core.refusal import Refusal
from goalroom.store.choice import SETTING
from goalroom.store.postgres import dialect, failures
from goalroom.store.postgres.url import Database

SPARE_S = 5
"""How long a second connection may lie unused."""
PREPARE_AFTER = 3
"""Uses of a statement. A command that runs it once should not pay a round trip to prepare it."""

Rows = list[tuple[Any, ...]]
T = TypeVar("T")


class Link(psycopg.Connection[tuple[Any, ...]]):
    """A connection that waits a limited time for an answer, since a partition sends no error."""

    timeout_s: float | None = None
    used_at = 0.0

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        try:
            return super().wait(gen, interval, self.timeout_s)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()
            raise service_lost(SETTING, f"gave no answer in {self.timeout_s} s") from None

    def run(self, sql: str, parameters: Sequence[Any] = (), *, prepare: bool | None = None) -> Rows:
        """The rows of the last statement."""
        try:
            cursor = self.execute(sql, parameters or None, prepare=prepare)
            while cursor.nextset():
                pass
            rows: Rows = [] if cursor.rownumber is None else cursor.fetchall()
            return rows
        except psycopg.Error as error:
            refusal = service_lost(SETTING, "dropped the connection") if self.closed else None
            raise refusal or failures.of_statement(error) or error from None


class Pool:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._idle: list[Link] = []
        self._lock = threading.Lock()

    def take(self, sql: str, parameters: Sequence[Any] = ()) -> tuple[Link, Rows]:
        """A connection that has run `sql`, which must be safe to repeat. `give` it back."""
        while True:
            with self._lock:
                kept = self._idle.pop() if self._idle else None
            link, started = kept or self._connect(), time.monotonic()
            try:
                return link, link.run(sql, parameters)
            except BaseException as error:
                # A kept connection may date from before a restart, which is no reason to refuse.
                is_stale = kept and link.closed and isinstance(error, Refusal)
                self.give(link)
                if not is_stale:
                    raise
                self.close()
                if time.monotonic() - started >= self._database.timeout_s:
                    raise

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        link, rows = self.take(sql, parameters)
        self.give(link)
        return rows

    def give(self, link: Link) -> None:
        if link.pgconn.transaction_status != TransactionStatus.IDLE:
            link.close()
            return
        link.used_at = time.monotonic()
        with self._lock:
            self._idle.append(link)
            while self._idle[0].used_at < link.used_at - SPARE_S:
                self._idle.pop(0).close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _connect(self) -> Link:
        database = self._database
        try:
            link = Link.connect(
                psycopg.conninfo.make_conninfo(**database.options),
                autocommit=True,
                prepare_threshold=PREPARE_AFTER if database.prepares else None,
                context=dialect.ADAPTERS,
                cursor_factory=psycopg.RawCursor,
            )
        except psycopg.Error as error:
            raise failures.of_connecting(error) from None
        if link.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            link.close()
            raise failures.not_unicode()
        link.timeout_s = database.timeout_s
        # Left to itself, the server takes two hours to notice a machine that is gone.
        link.run(
            f"SET tcp_keepalives_idle = {database.timeout_s}; SET tcp_keepalives_interval = 1; "
            f"SET tcp_keepalives_count = 5; SET tcp_user_timeout = {database.limit_ms(1)}"
        )
        return link
