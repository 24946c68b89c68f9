"""Timing the laps of a tour."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from benchmarks import interfaces, tour

MAX_LAPS = 7
LAPS_S = 4
"""No lap starts after this long."""

T = TypeVar("T")
Times = dict[str, float]
"""Milliseconds by operation."""


class Watch:
    """An operation that a lap calls several times counts as its slowest call."""

    def __init__(self) -> None:
        self._laps: list[Times] = []

    def laps(self, most: int = MAX_LAPS) -> Iterator[None]:
        deadline = time.monotonic() + LAPS_S
        while len(self._laps) < most and time.monotonic() < deadline:
            self.start_lap()
            yield

    def start_lap(self) -> None:
        self._laps.append(defaultdict(float))

    def time(self, name: str, work: Callable[[], T]) -> T:
        start, result = time.perf_counter(), work()
        self._laps[-1][name] = max(self._laps[-1][name], (time.perf_counter() - start) * 1000)
        return result

    def acting_through(self, interface: interfaces.Python) -> tour.Act:
        def act(seat: str, name: str, /, **arguments: object) -> dict:
            if interface.has(name):
                return self.time(name, partial(interface.call, seat, name, arguments))
            return interface.in_process(seat, name, arguments)

        return act

    def hooks(self, session: interfaces.Hooks) -> None:
        """Each kind of hook, sent both ways."""
        payloads = {
            "brief": session.payload("SessionStart"),
            "prompt": session.payload("UserPromptSubmit"),
            "before a write": session.write("src/area0/file0.py"),
            "after a write": session.write("src/area0/file0.py", "PostToolUse"),
            "before rm -r": session.shell("rm -r src"),
            "before git add -A": session.shell("git add -A"),
            "stop": session.payload("Stop"),
        }
        for name, payload in payloads.items():
            self.time(f"{name}, as a tool", partial(session.by_tool, payload))
            self.time(f"{name}, as a command", partial(session.by_command, payload))

    def medians(self) -> Times:
        warm = self._laps[1:] or self._laps
        return {name: statistics.median(lap[name] for lap in warm if name in lap) for name in warm[-1]}
