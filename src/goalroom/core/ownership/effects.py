"""What a tool call would do to files and to git, whichever host and tool it came from."""

from enum import Enum
from typing import NamedTuple


class Write(NamedTuple):
    path: str
    """Absolute, with links resolved as the writing program would resolve them."""
    whole: bool = True
    """False when only some unknown files inside the folder `path` are written."""


class Harm(Enum):
    """How a git command can hurt somebody else who works in the same repository."""

    DISCARDS = "discard"
    CLEANS = "delete"
    SHELVES = "stash"
    STAGES = "stage"
    UNSTAGES = "unstage"
    COMMITS = "commit"
    MOVES_HEAD = "move the branch under"
    TAKES_STASH = "take"
    REMOVES_WORKTREE = "remove"
    SETS_BRANCH = "set"


class GitAct(NamedTuple):
    verb: str
    harm: Harm
    cwd: str
    pathspecs: tuple[str, ...] = ()
    """As typed, for git to interpret from `cwd`. None given means the whole worktree."""
    untracked: bool = False
    """Whether it also reaches files that git does not track."""
    staged_only: bool = False
    stash: int | None = 0
    """The stash entry that it takes; None for all of them."""
    branch: str = ""


class Effects(NamedTuple):
    writes: list[Write]
    git: list[GitAct]
    complete: bool = True
    """False when the command was too large or too deeply nested to read to its end."""
    own_commands: frozenset[str] = frozenset()
    """The commands of `goalroom` that it runs."""


class Uncommitted(NamedTuple):
    path: str
    staged: bool
    untracked: bool
