"""The seam between endpoints: one request of bytes, one answer of bytes, nothing kept."""

import threading
from collections.abc import Callable
from typing import Protocol

from goalroom.core.post.messages import Address

SETTING = "GOALROOM_NATS_URL"
MAX_FRAME_BYTES = 512 * 1024
DRAIN_S = 5.0

Handler = Callable[[bytes], bytes]


class Absent(Exception):
    """Nobody listens at the address, so nothing was delivered."""


class Silent(Exception):
    """Somebody holds the address, but gave no answer in time."""


class Taken(Exception):
    """Somebody else listens at the address."""


class InFlight:
    """Requests being answered. An endpoint that left before answering would look stale to their senders."""

    def __init__(self) -> None:
        self._count = 0
        self._changed = threading.Condition()

    def __enter__(self) -> None:
        with self._changed:
            self._count += 1

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._count -= 1
            self._changed.notify_all()

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._count, DRAIN_S)


class Transport(Protocol):
    def listen(self, address: Address, handler: Handler) -> Callable[[], None]:
        """Answer requests, each on a thread of its own, until the returned function is called."""

    def request(self, address: Address, frame: bytes, timeout_s: float) -> bytes: ...

    def close(self) -> None: ...
