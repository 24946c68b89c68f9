"""Taking turns with other processes at something that git cannot do twice at once."""

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from goalroom.core.refusal import LATER, Refusal
from goalroom.workspace import git
from goalroom.workspace.command import Flag
from goalroom.workspace.place import Place

_POLL_S = 0.02


@contextmanager
def turn(place: Place, name: str, cancelled: Flag | None = None) -> Iterator[None]:
    with first_free(place, [name], cancelled):
        yield


@contextmanager
def first_free(place: Place, names: Sequence[str], cancelled: Flag | None = None) -> Iterator[str]:
    """Wait until one of these is free, and hold it."""
    while not (cancelled and cancelled.is_set()):
        for name in names:
            with if_free(place, name) as is_mine:
                if is_mine:
                    yield name
                    return
        time.sleep(_POLL_S)
    raise Refusal("cancelled", "The call was cancelled while it waited.", "Call again.", LATER)


@contextmanager
def if_free(place: Place, name: str) -> Iterator[bool]:
    try:
        lock = open(os.path.join(place.common_dir or place.state, f"goalroom-{name}"), "w")  # noqa: SIM115
    except OSError as error:
        raise git.failure(str(error)) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_mine = True
        except BlockingIOError:
            is_mine = False
        yield is_mine
