"""How a record type maps to a table: its key, the columns that queries use, and the record as JSON."""

import os
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec

from goalroom.core.records import Record

R = TypeVar("R", bound=Record)

_declared: dict[str, "Table[Any]"] = {}


class Table(Generic[R]):
    """Each name in `key` and `columns` is both a column and a field or property of the record."""

    def __init__(self, name: str, type: type[R], key: tuple[str, ...], columns: tuple[str, ...] = ()) -> None:
        self.name, self.type, self.key, self.columns = name, type, key, columns
        values = attrgetter(*key, *columns)
        self._values = values if len(key + columns) > 1 else lambda record: (values(record),)
        by_key = " AND ".join(f"{column} = ?" for column in key)
        updates = ", ".join(f"{column} = excluded.{column}" for column in (*columns, "data"))
        self.get_sql = f"SELECT data FROM {name} WHERE {by_key}"
        self.drop_sql = f"DELETE FROM {name} WHERE {by_key}"
        self.put_sql = (
            f"INSERT INTO {name} ({', '.join(key + columns)}, data) VALUES ({'?, ' * len(key + columns)}?) "
            f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {updates}"
        )
        _declared[name] = self

    def decode(self, data: str | bytes | msgspec.Raw) -> R:
        return msgspec.json.decode(data, type=self.type)

    def key_of(self, record: R) -> tuple[Any, ...]:
        return tuple(self._values(record)[: len(self.key)])

    def row(self, record: R, data: str) -> tuple[Any, ...]:
        """The parameters of `put_sql`."""
        return (*self._values(record), data)


@cache
def all_tables() -> dict[str, Table[Any]]:
    for file in sorted(os.listdir(os.path.join(os.path.dirname(__file__), "tables"))):
        if file.endswith(".py") and file != "__init__.py":
            import_module(f"goalroom.store.tables.{file.removesuffix('.py')}")
    return _declared
