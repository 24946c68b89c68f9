"""Reading and writing records inside one transaction."""

from typing import Any

import msgspec

from goalroom.store import log
from goalroom.store.engine import Connection
from goalroom.store.log import Event, Head
from goalroom.store.table import R, Table


class Transaction:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.goal_id: str | None = None
        self.about: str | None = None
        self._now: int | None = None
        self._head: Head | None = None
        self._changes: dict[tuple[str, tuple[Any, ...]], bytes | None] = {}

    @property
    def now(self) -> int:
        self._now = self._now or self.connection.now_ms()
        return self._now

    @property
    def head(self) -> Head:
        """The last event's number and hash."""
        self._head = self._head or log.head_of(self.connection)
        return self._head

    @property
    def seq(self) -> int:
        """The number that this transaction's event will have."""
        return self.head.seq + 1

    def get(self, table: Table[R], *key: Any) -> R | None:
        rows = self.connection.execute(table.get_sql, key)
        return table.decode(rows[0][0]) if rows else None

    def need(self, table: Table[R], *key: Any) -> R:
        """A record that another record points to."""
        record = self.get(table, *key)
        assert record is not None, f"{table.name} lacks {key}"
        return record

    def find(
        self, table: Table[R], where: str, *parameters: Any, order: str = "", limit: int | None = None
    ) -> list[R]:
        sql = f"SELECT data FROM {table.name} WHERE {where}"
        sql += f" ORDER BY {order}" if order else ""
        sql += "" if limit is None else f" LIMIT {limit:d}"
        return [table.decode(data) for (data,) in self.connection.execute(sql, parameters)]

    def first(self, table: Table[R], where: str, *parameters: Any, order: str = "") -> R | None:
        found = self.find(table, where, *parameters, order=order, limit=1)
        return found[0] if found else None

    def count(self, table: Table[Any], where: str = "TRUE", *parameters: Any) -> int:
        return int(
            self.connection.execute(f"SELECT count(*) FROM {table.name} WHERE {where}", parameters)[0][0]
        )

    def events(self, where: str = "TRUE", *parameters: Any, order: str = "seq", limit: int) -> list[Event]:
        """Among the events that are not archived. `log.read` gives them all."""
        sql = f"SELECT data FROM events WHERE {where} ORDER BY {order} LIMIT {limit:d}"
        return [msgspec.json.decode(data, type=Event) for (data,) in self.connection.execute(sql, parameters)]

    def put(self, table: Table[R], record: R) -> None:
        data = msgspec.json.encode(record)
        row = table.row(record, data.decode())
        self.connection.execute(table.put_sql, row)
        self._changes[table.name, row[: len(table.key)]] = data

    def drop(self, table: Table[Any], *key: Any) -> None:
        self.connection.execute(table.drop_sql, key)
        self._changes[table.name, key] = None

    def append_event(self, seat: str, kind: str) -> None:
        """Log what was put and dropped since the last event. A long import calls this as it goes."""
        if not self._changes:
            return
        event = Event(self.seq, self.now, seat, kind, {}, {}, self.goal_id, self.about)
        for (table, key), record in self._changes.items():
            if record is None:
                event.drops.setdefault(table, []).append(list(key))
            else:
                event.puts.setdefault(table, []).append(msgspec.Raw(record))
        link = log.link_after(self.head, event)
        log.append(self.connection, link, seat)
        self.connection.witness("SELECT 1 FROM events WHERE seq = ? AND hash = ?", link.head)
        self._head, self._changes = link.head, {}
