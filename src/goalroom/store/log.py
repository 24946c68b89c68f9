"""Events. Each holds the records that one transaction put and dropped, so replay needs no rules."""

from hashlib import sha256
from typing import Any

from msgspec import Raw, Struct

GENESIS = "0" * 64


class Event(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    seq: int
    at: int
    seat: str
    kind: str
    """The operation that wrote it."""
    puts: dict[str, list[Raw]]
    """Records by table."""
    drops: dict[str, list[list[Any]]] = {}
    """Keys by table."""
    goal_id: str | None = None
    about: str | None = None
    """A few words for people who read the log, such as `TODO 2.1 done`. Never a body."""


def chain(previous_hash: str, data: bytes) -> str:
    return sha256(previous_hash.encode() + data).hexdigest()
