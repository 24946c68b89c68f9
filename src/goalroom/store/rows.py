"""Whole tables: reading, emptying and copying them, on any engine."""

from collections.abc import Iterator
from typing import Any

from goalroom.store.engine import Connection
from goalroom.store.fault import Fault
from goalroom.store.log import PAGE_ROWS
from goalroom.store.table import all_tables

Layout = tuple[tuple[str, ...], tuple[str, ...]]
"""A table's key, and its other columns."""

_LOG_TABLES: dict[str, Layout] = {
    "events": (("seq",), ("seat", "hash", "data")),
    "archive": (("last_seq",), ("data",)),
    "baseline": (("part",), ("data",)),
    "meta": (("name",), ("value",)),
}


def layouts() -> dict[str, Layout]:
    return _LOG_TABLES | {name: (table.key, (*table.columns, "data")) for name, table in all_tables().items()}


def scan(connection: Connection, name: str) -> Iterator[tuple[Any, ...]]:
    key, rest = layouts()[name]
    select, order = (
        f"SELECT {', '.join(key + rest)} FROM {name}",
        f"ORDER BY {', '.join(key)} LIMIT {PAGE_ROWS}",
    )
    onward = f"{select} WHERE ({', '.join(key)}) > ({', '.join('?' * len(key))}) {order}"
    page, ends = connection.execute(f"{select} {order}"), set()
    while page:
        if (end := page[-1][: len(key)]) in ends:  # A damaged index can lead round in a circle.
            raise Fault("database_corrupt", f"The rows of {name} are out of order.")
        ends.add(end)
        yield from page
        page = connection.execute(onward, end)


def wipe(connection: Connection) -> None:
    """Leave only what makes this the same store: its format, project id and key."""
    for name in layouts():
        where = " WHERE name IN ('baseline', 'blocked')" if name == "meta" else ""
        connection.execute(f"DELETE FROM {name}{where}")


def copy(source: Connection, target: Connection) -> None:
    for name, (key, rest) in layouts().items():
        target.execute(f"DELETE FROM {name}")
        insert = f"INSERT INTO {name} ({', '.join(key + rest)}) VALUES ({', '.join('?' * len(key + rest))})"
        for row in scan(source, name):
            target.execute(insert, row)
