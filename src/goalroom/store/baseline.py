"""The baseline: every record as it was at one event. With it, losing the archive loses no state."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Raw, Struct

from goalroom.store.engine import Connection
from goalroom.store.fault import Fault
from goalroom.store.log import Event, Head
from goalroom.store.migrate import read_meta, write_meta
from goalroom.store.replay import Replay


class Mark(Struct, frozen=True):
    """Which event the baseline stands at, and the digest of its records."""

    head: Head
    digest: str


def read_mark(connection: Connection) -> Mark | None:
    with _decoding():
        stored = read_meta(connection, "baseline")
        return None if stored is None else msgspec.json.decode(stored, type=Mark)


def pack(replay: Replay) -> list[bytes]:
    return [zlib.compress(msgspec.json.encode(part)) for part in replay.parts()]


def write(connection: Connection, mark: Mark, parts: list[bytes]) -> None:
    connection.execute("DELETE FROM baseline")
    for number, part in enumerate(parts):
        connection.execute("INSERT INTO baseline (part, data) VALUES (?, ?)", (number, part))
    write_meta(connection, "baseline", msgspec.json.encode(mark).decode())


def load(connection: Connection, mark: Mark, replay: Replay) -> None:
    """Fill an empty replay."""
    number = 0
    while rows := connection.execute("SELECT data FROM baseline WHERE part = ?", (number,)):
        with _decoding():
            puts = msgspec.json.decode(zlib.decompress(rows[0][0]), type=dict[str, list[Raw]])
        replay.apply(Event(mark.head.seq, 0, "", "", puts))
        number += 1
    if replay.digest() != mark.digest:
        raise Fault("snapshot_invalid", "The baseline does not match its digest.")


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, zlib.error):
        raise Fault("snapshot_invalid", "The baseline cannot be read.") from None
