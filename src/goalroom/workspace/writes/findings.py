"""What reading a shell command has found so far, and how much more reading it may cost."""

import time
from dataclasses import dataclass, field

from goalroom.core.ownership.effects import GitAct, Write

MAX_CPU_S = 0.5
MAX_DEPTH = 40
MAX_STEPS = 20_000


class TooMuch(Exception):
    """The command is too large or too deeply nested to read to its end."""


@dataclass
class Findings:
    writes: list[Write] = field(default_factory=list)
    git: list[GitAct] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)
    """Made by the command itself, so a `cd` into one will succeed."""
    own_commands: set[str] = field(default_factory=set)
    steps: int = 0
    depth: int = 0
    started: float = field(default_factory=time.thread_time)

    def is_out_of_time(self) -> bool:
        return time.thread_time() - self.started > MAX_CPU_S

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS or self.depth > MAX_DEPTH or self.is_out_of_time():
            raise TooMuch
