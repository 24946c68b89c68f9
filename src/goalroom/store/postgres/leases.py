"""Who holds each seat. Leases expire by the database's clock, and the seat's epoch fences a late holder."""

import os
import threading
from contextlib import suppress
from hashlib import sha256

from goalroom.core.refusal import Refusal
from goalroom.store import locks
from goalroom.store.postgres.connection import NOW_MS
from goalroom.store.postgres.pool import Pool
from goalroom.store.postgres.url import Database
from goalroom.store.sqlite import write_failed

DDL = "CREATE TABLE leases (seat TEXT PRIMARY KEY, holder TEXT NOT NULL, expires_at BIGINT NOT NULL)"


class Leases:
    """A holder is named after a lock file in its clone. Whoever gets that lock next knows that the last
    holder is dead, and need not wait for the lease to run out."""

    def __init__(self, pool: Pool, database: Database, schema: str, state: str) -> None:
        self._pool = pool
        self._table = f"{schema}.leases"
        self._state = state
        self._expiry = f"{NOW_MS} + {database.limit_ms(2)}"
        self.renewal_s = database.timeout_s / 2

    def hold(self, seat: str) -> "RenewedLease | None":
        try:
            if not (lock := locks.hold(self._lock_path(seat))):
                return None
        except OSError as error:
            raise write_failed(self._state, error) from None
        holder = self._holder_here(seat)
        try:
            is_won = self._pool.run(
                f"INSERT INTO {self._table} AS old VALUES ($1, $2, {self._expiry}) ON CONFLICT (seat) "
                "DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at "
                f"WHERE old.holder = excluded.holder OR old.expires_at <= {NOW_MS} RETURNING 1",
                (seat, holder),
            )
        except BaseException:
            lock.release()
            raise
        if is_won:
            return RenewedLease(self, seat, holder, lock)
        lock.release()
        return None

    def is_held(self, seat: str) -> bool:
        sql = f"SELECT holder FROM {self._table} WHERE seat = $1 AND expires_at > {NOW_MS}"
        if not (rows := self._pool.run(sql, (seat,))):
            return False
        return rows[0][0] != self._holder_here(seat) or locks.is_held(self._lock_path(seat))

    def holders(self) -> list[str]:
        rows = self._pool.run(f"SELECT seat FROM {self._table} WHERE expires_at > {NOW_MS}", ())
        return [seat for (seat,) in rows if self.is_held(seat)]

    def renew(self, seat: str, holder: str) -> bool:
        """A lease that ran out is revived, unless someone else took it in the meantime."""
        sql = f"UPDATE {self._table} SET expires_at = {self._expiry} WHERE seat = $1 AND holder = $2"
        return bool(self._pool.run(f"{sql} RETURNING 1", (seat, holder)))

    def drop(self, seat: str, holder: str) -> None:
        self._pool.run(f"DELETE FROM {self._table} WHERE seat = $1 AND holder = $2", (seat, holder))

    def _lock_path(self, seat: str) -> str:
        return os.path.join(self._state, "run", "leases", f"{seat}.lock")

    def _holder_here(self, seat: str) -> str:
        """The same path on another machine, or in a copy of this clone, is another holder."""
        try:
            file = os.stat(self._lock_path(seat))
        except OSError:
            return ""
        return sha256(f"{os.uname().nodename} {file.st_ino} {file.st_ctime_ns}".encode()).hexdigest()[:32]


class RenewedLease:
    def __init__(self, leases: Leases, seat: str, holder: str, lock: locks.FileLock) -> None:
        self._leases, self._seat, self._holder, self._lock = leases, seat, holder, lock
        self._released = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="goalroom-lease", daemon=True)
        self._keeper.start()

    def is_mine(self) -> bool:
        return self._leases.renew(self._seat, self._holder)

    def release(self) -> None:
        self._released.set()
        self._keeper.join()
        with suppress(Refusal):  # Then it runs out by itself.
            self._leases.drop(self._seat, self._holder)
        self._lock.release()

    def _keep(self) -> None:
        while not self._released.wait(self._leases.renewal_s):
            with suppress(Refusal):
                if not self.is_mine():
                    return
