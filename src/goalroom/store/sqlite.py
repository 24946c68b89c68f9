"""The default engine: one SQLite file in the state directory."""

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import apsw

from goalroom.core.refusal import LATER, Refusal
from goalroom.store import locks

FILE_NAME = "goalroom.db"
_BUSY_TIMEOUT_MS = 3_600_000
_UNWRITABLE = (apsw.FullError, apsw.IOError, apsw.ReadOnlyError, apsw.CantOpenError, apsw.PermissionsError)
_DAMAGED = (apsw.CorruptError, apsw.NotADBError)


def write_failed(state: str, error: Exception) -> Refusal:
    step = "Free some space or make that folder writable. In a sandbox, use Goalroom's MCP tools instead."
    return Refusal("store_write_failed", f"Cannot write to {state}: {error}.", step, LATER)


def damaged(cause: object) -> Refusal:
    step = "Ask the user to run `goalroom fsck --repair`."
    return Refusal("restore_blocked", f"The store is damaged: {cause}.", step, LATER)


class SqliteConnection:
    def __init__(self, state: str | None) -> None:
        """With no state directory, the database is in memory."""
        self._state = state or "memory"
        self._turn: int | None = None
        self._on_disk = state is not None
        path = os.path.join(state, FILE_NAME) if state else ":memory:"
        try:
            if state and not os.path.exists(path):
                self._create(path)
            self._db = apsw.Connection(path)
        except (OSError, *_UNWRITABLE) as error:
            raise write_failed(self._state, error) from None
        # Goalroom's writers queue on a file lock; this wait is for recovery and for other programs.
        self._db.set_busy_timeout(_BUSY_TIMEOUT_MS)
        self.execute("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")

    def _create(self, path: str) -> None:
        with self._writers_turn():
            if not os.path.exists(path):
                # SQLite gives the WAL the mode of this file. It takes its name once it is in WAL
                # mode, because that switch fails, and does not wait, if anyone else has it open.
                os.close(locks.open_private(draft := f"{path}.new"))
                db = apsw.Connection(draft)
                db.pragma("journal_mode", "wal")
                db.close()
                os.rename(draft, path)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        try:
            return self._db.execute(sql, parameters).fetchall()
        except _UNWRITABLE as error:
            raise write_failed(self._state, error) from None
        except _DAMAGED as error:
            raise damaged(error) from None

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        with self._writers_turn(write and self._on_disk):
            self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield
                self.execute("COMMIT")
            finally:
                if self._db.in_transaction:
                    self.execute("ROLLBACK")

    @contextmanager
    def _writers_turn(self, needed: bool = True) -> Iterator[None]:
        """SQLite's own wait polls and can starve a writer; the kernel wakes the next one at once."""
        if not needed:
            yield
            return
        if self._turn is None:
            try:
                self._turn = locks.open_private(os.path.join(self._state, "run", "write.lock"))
            except OSError as error:
                raise write_failed(self._state, error) from None
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", (name,)))

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def close(self) -> None:
        self._db.close()
        if self._turn is not None:
            os.close(self._turn)


class Sqlite:
    def __init__(self, state: str) -> None:
        self._state = state

    def exists(self) -> bool:
        return os.path.exists(os.path.join(self._state, FILE_NAME))

    def connect(self) -> SqliteConnection:
        return SqliteConnection(self._state)

    def hold(self, seat: str) -> locks.FileLock | None:
        try:
            return locks.hold(self._lock_path(seat))
        except OSError as error:
            raise write_failed(self._state, error) from None

    def is_held(self, seat: str) -> bool:
        return locks.is_held(self._lock_path(seat))

    def _lock_path(self, seat: str) -> str:
        return os.path.join(self._state, "run", "seats", f"{seat}.lock")
