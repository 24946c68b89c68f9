"""The seam between the store and a database."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Connection(Protocol):
    """Used by one thread at a time. A failure of the database is raised as a Refusal."""

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Run SQL with ? placeholders; without parameters it may be several statements."""

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        """A consistent view. Writers take turns, and what they commit is on disk on exit."""

    def witness(self, sql: str, parameters: Sequence[Any]) -> None:
        """Name a query that has a row only if this transaction commits, in case the answer is lost."""

    def has_table(self, name: str) -> bool: ...

    def now_ms(self) -> int: ...

    def close(self) -> None: ...


class Lease(Protocol):
    def is_mine(self) -> bool:
        """False once the seat has gone to another holder."""

    def release(self) -> None: ...


class Engine(Protocol):
    def exists(self) -> bool: ...

    def connect(self) -> Connection:
        """Open the database, creating it if need be."""

    def hold(self, seat: str) -> Lease | None:
        """Become the seat's one live holder, unless there is one."""

    def is_held(self, seat: str) -> bool: ...

    def holders(self) -> list[str]:
        """The seats that are held, at a cost that does not grow with those that once were."""

    def close(self) -> None: ...
