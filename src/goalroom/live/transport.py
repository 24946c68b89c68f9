"""The seam between endpoints: one request of bytes, one answer of bytes, nothing kept."""

from collections.abc import Callable
from typing import Protocol

from goalroom.core.messages import Address

SETTING = "GOALROOM_NATS_URL"
MAX_FRAME_BYTES = 512 * 1024

Handler = Callable[[bytes], bytes]


class Absent(Exception):
    """Nobody listens at the address, so nothing was delivered."""


class Silent(Exception):
    """Somebody holds the address, but gave no answer in time."""


class Taken(Exception):
    """Somebody else listens at the address."""


class Transport(Protocol):
    def listen(self, address: Address, handler: Handler) -> Callable[[], None]:
        """Answer requests, each on a thread of its own, until the returned function is called."""

    def request(self, address: Address, frame: bytes, timeout_s: float) -> bytes: ...

    def close(self) -> None: ...
