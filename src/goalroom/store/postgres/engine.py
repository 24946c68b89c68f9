"""A project as one schema of a PostgreSQL database."""

import re
from functools import cached_property

from goalroom.core.refusal import LATER, Refusal
from goalroom.store.postgres import leases, project
from goalroom.store.postgres.connection import PostgresConnection
from goalroom.store.postgres.pool import Pool
from goalroom.store.postgres.url import PROJECT_PATTERN, parse

_MAY_USE = "SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE oid = to_regnamespace($1)"


class Postgres:
    def __init__(self, url: str, state: str) -> None:
        self.database = parse(url)
        self.pool = Pool(self.database)
        self._state = state
        self._exists = False

    @cached_property
    def name(self) -> str:
        if self.database.project:
            return self.database.project
        name = project.remembered(self._state)
        if not (name and re.fullmatch(PROJECT_PATTERN, name)):
            return project.from_history(self._state)
        if not re.fullmatch("[0-9a-f]{16}", name):  # Or a name that was tried once would stick unseen.
            raise project.name_dropped(self._state, name)
        return name

    @cached_property
    def schema(self) -> str:
        return f'"goalroom_{self.name}"'

    @cached_property
    def _leases(self) -> leases.Leases:
        return leases.Leases(self.pool, self.database, self.schema, self._state)

    def exists(self) -> bool:
        if not self._exists:
            was_here = project.remembered(self._state) == self.name
            found = self.pool.run(_MAY_USE, (self.schema,))
            if found and not found[0][0]:  # Its tables would be invisible, which looks like damage.
                step = "Grant this user every right on its schema, or add project=NAME to the URL."
                raise Refusal("store_write_failed", "The project is another database user's.", step, LATER)
            self._exists = bool(found)
            if was_here and not self._exists:
                raise project.missing(self._state)
        return self._exists

    def connect(self) -> PostgresConnection:
        connection = PostgresConnection(self.pool, self.database, self.schema)
        if not self.exists():
            with connection.transaction(write=True):
                if not connection.has_table("leases"):
                    connection.execute(f"CREATE SCHEMA {self.schema}; {leases.DDL}")
        project.remember(self._state, self.name)
        return connection

    def hold(self, seat: str) -> leases.RenewedLease | None:
        return self._leases.hold(seat)

    def is_held(self, seat: str) -> bool:
        return self.exists() and self._leases.is_held(seat)

    def holders(self) -> list[str]:
        return self._leases.holders() if self.exists() else []

    def close(self) -> None:
        self.pool.close()
