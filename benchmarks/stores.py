"""Goalroom projects of a given size, filled through the real operations."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.rig import CACHE, repository
from goalroom import Goalroom
from goalroom.store.migrate import migrations

ROOMY = {"max_fanout": 999_999, "max_batch": 1000, "messages_per_minute": 10**6, "max_boundaries": 12}


@contextmanager
def unsynced(root: Path, seat: str | None = None) -> Iterator[Goalroom]:
    """For filling a store only. Whatever is measured has its own, fully synced connection."""
    with Goalroom(root, seat=seat) as room:
        room.get_policy()
        with room.session.store._connection(create=True) as connection:
            connection.execute("PRAGMA synchronous = OFF")
        yield room


def project(folder: Path, todos: int, events: int = 0, workers: int = 1) -> Path:
    """A goal owned by `lead`, with workers `w0`, `w1` and so on. A large store is built once and kept."""
    root = repository(folder)
    kept = CACHE / "stores" / f"{todos}-{events}-{workers}-format{max(migrations())}.db"
    database = root / ".git/goalroom/goalroom.db"
    if kept.exists():
        database.parent.mkdir(mode=0o700)
        shutil.copy(kept, database)
        return root
    with Goalroom(root) as user:
        user.configure(settings=ROOMY)
        user.add_seat(name="lead", role="lead")
        for number in range(workers):
            user.add_seat(name=f"w{number}", role="worker", parent="lead")
    with unsynced(root, "lead") as lead:
        lead.create_goal(objective="Go fast")
        for start in range(0, todos, 100):
            lead.add_goal_todos(todos=[{"title": f"Task {n}"} for n in range(start, min(start + 100, todos))])
        for number in range(lead.get_stats().events, events):
            lead.update_goal_todo(todo_path=str(number % todos + 1), title=f"Task {number}")
            if number % 100_000 == 0:
                print(f"Building a large store: {number:,} of {events:,} events", file=sys.stderr)
    if events:
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(database, kept)
    return root
