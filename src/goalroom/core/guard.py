"""The write guard's rules: which writes and git commands are denied, which earn a warning, and in what words."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from goalroom.core.authorship import Edit
from goalroom.core.boundaries import Boundary
from goalroom.core.effects import GitAct, Harm
from goalroom.core.paths import covers, listed, within
from goalroom.core.records import Record

FRESH_MS = 15 * 60_000


class ToolUse(NamedTuple):
    """A host's tool call, reduced to what could write."""

    cwd: str
    paths: tuple[str, ...] = ()
    patch: str = ""
    command: str = ""


class Verdict(NamedTuple):
    decision: Literal["allow", "warn", "deny"]
    code: str = ""
    text: str = ""


ALLOW = Verdict("allow")
