"""A project's store: transactions over whichever engine holds it. Safe to share between threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from goalroom.store.engine import Connection, Engine
from goalroom.store.migrate import check_format, migrate, read_meta
from goalroom.store.sqlite import Sqlite, SqliteConnection
from goalroom.store.transaction import Transaction


class Store:
    def __init__(self, state: str) -> None:
        self.engine: Engine = Sqlite(state)
        self._idle: list[Connection] = []
        self._blanks: list[Connection] = []
        self._exists = False

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._connection(create=False) as connection, connection.transaction(write=False):
            yield Transaction(connection)

    @contextmanager
    def write(self, seat: str, kind: str) -> Iterator[Transaction]:
        """The records and the event that logs them commit together, or not at all."""
        with self._connection(create=True) as connection, connection.transaction(write=True):
            check_format(connection)  # A newer Goalroom may have migrated the store since it was opened.
            transaction = Transaction(connection)
            yield transaction
            transaction.append_event(seat, kind)

    def exists(self) -> bool:
        self._exists = self._exists or self.engine.exists()
        return self._exists

    @cached_property
    def project_id(self) -> str:
        return self._meta("project")

    @cached_property
    def key(self) -> bytes:
        """The secret for keyed hashes. It is in no event, and so in no export."""
        return bytes.fromhex(self._meta("key"))

    def close(self) -> None:
        for pool in self._idle, self._blanks:
            while pool:
                pool.pop().close()

    def _meta(self, name: str) -> str:
        with self._connection(create=True) as connection:
            return read_meta(connection, name) or ""

    @contextmanager
    def _connection(self, *, create: bool) -> Iterator[Connection]:
        # Looking at a project that has no store yet must not leave one behind.
        is_real = create or self.exists()
        pool = self._idle if is_real else self._blanks
        try:
            connection = pool.pop()
        except IndexError:
            connection = self.engine.connect() if is_real else SqliteConnection(None)
            try:
                migrate(connection)
            except BaseException:
                connection.close()
                raise
        try:
            yield connection
        finally:
            pool.append(connection)
