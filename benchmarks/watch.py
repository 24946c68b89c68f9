"""Timing laps through one interface, on several projects in turn, so that drift falls on all alike."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from math import inf
from pathlib import Path
from typing import TypeVar
from urllib.request import urlopen

from benchmarks import interfaces, tour

T = TypeVar("T")
Times = dict[str, float]
"""Milliseconds by operation."""


class Watch:
    """An operation that a lap calls several times counts as its slowest call."""

    def __init__(self) -> None:
        self._laps: list[Times] = []

    def start_lap(self) -> None:
        self._laps.append(defaultdict(float))

    def time(self, name: str, work: Callable[[], T]) -> T:
        start, result = time.perf_counter(), work()
        self._laps[-1][name] = max(self._laps[-1][name], (time.perf_counter() - start) * 1000)
        return result

    def medians(self) -> Times:
        warm = self._laps[1:] or self._laps
        return {name: statistics.median(lap[name] for lap in warm if name in lap) for name in warm[-1]}


Lap = Callable[[], object]
Course = Callable[[Path, Watch, ExitStack], Lap]
"""Opens an interface to a project, and gives what runs one lap through it."""


def in_turns(course: Course, roots: Sequence[Path], laps: int, seconds: float = inf) -> list[Times]:
    """No lap starts after `seconds`."""
    with ExitStack() as stack:
        watches = [Watch() for _ in roots]
        runners = [course(root, watch, stack) for root, watch in zip(roots, watches, strict=True)]
        deadline = time.monotonic() + seconds
        for _ in range(laps):
            for watch, lap in zip(watches, runners, strict=True):
                watch.start_lap()
                lap()
            if time.monotonic() > deadline:
                break
        return [watch.medians() for watch in watches]


def touring(kind: type[interfaces.Python], route: Callable[[tour.Act, Path], None] = tour.lap) -> Course:
    def course(root: Path, watch: Watch, stack: ExitStack) -> Lap:
        interface = kind(root, stack)

        def act(seat: str, name: str, /, **arguments: object) -> dict:
            if interface.has(name):
                return watch.time(name, partial(interface.call, seat, name, arguments))
            return interface.in_process(seat, name, arguments)

        return partial(route, act, root)

    return course


def hooks(root: Path, watch: Watch, stack: ExitStack) -> Lap:
    session = stack.enter_context(interfaces.hooks(root, "w0", peers=("w1", "lead")))
    payloads = {
        "brief": session.payload("SessionStart"),
        "prompt": session.payload("UserPromptSubmit"),
        "before a write": session.write("src/area0/file0.py"),
        "after a write": session.write("src/area0/file0.py", "PostToolUse"),
        "before rm -r": session.shell("rm -r src"),
        "before git add -A": session.shell("git add -A"),
        "stop": session.payload("Stop"),
    }

    def lap() -> None:
        for name, payload in payloads.items():
            watch.time(f"{name}, as a tool", partial(session.by_tool, payload))
            watch.time(f"{name}, as a command", partial(session.by_command, payload))

    return lap


def web(root: Path, watch: Watch, stack: ExitStack) -> Lap:
    link, _ = stack.enter_context(interfaces.served(root))

    def fetch() -> bytes:
        with urlopen(link) as response:
            return response.read()

    return partial(watch.time, "the page", fetch)
