"""A goal's TODOs in tree order, a page in memory at a time."""

from collections.abc import Iterator

from goalroom.core.planning.todos import Todo, position_of
from goalroom.store.tables.goals import TODOS
from goalroom.store.transaction import Transaction

_PAGE = 128


def todos_from(tx: Transaction, goal_id: str, path: str = "") -> Iterator[Todo]:
    where, position = "goal_id = ? AND position >= ?", position_of(path) if path else ""
    while page := tx.find(TODOS, where, goal_id, position, order="position", limit=_PAGE):
        yield from page
        position = page[-1].position + "0"  # Just before its first child.
