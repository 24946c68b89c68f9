"""What a seat was last seen doing. It changes at every hook, so it is a small file and not an event."""

import os
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

Doing = Literal["working", "resting", "unhooked"]
"""An `unhooked` agent called a tool, and no hook came before the call."""
_BY_INITIAL: dict[bytes, Doing] = {doing[0].encode(): doing for doing in get_args(Doing)}


class Pulse(NamedTuple):
    doing: Doing
    at: int


def expect(state: str, seat: str) -> None:
    """Forget what the seat's last occupant did, and take its pulse from now on."""
    os.makedirs(os.path.dirname(path := _path(state, seat)), 0o700, exist_ok=True)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))


def beat(state: str, seat: str, doing: Doing) -> None:
    """For a seat that nobody launched, this costs one failed `open`."""
    with suppress(OSError), open(_path(state, seat), "r+b", buffering=0) as file:
        file.write(doing[0].encode())


def read(state: str, seat: str) -> Pulse | None:
    with suppress(FileNotFoundError), open(_path(state, seat), "rb", buffering=0) as file:
        if mark := file.read():
            return Pulse(_BY_INITIAL[mark], os.fstat(file.fileno()).st_mtime_ns // 1_000_000)
    return None


def _path(state: str, seat: str) -> str:
    return os.path.join(state, "run", "pulse", seat)
