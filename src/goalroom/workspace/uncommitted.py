"""What git knows about work that is not committed: changed files and stash entries."""

import os
import re
from typing import NamedTuple

from goalroom.core.ownership.effects import GitAct, Uncommitted
from goalroom.workspace import git
from goalroom.workspace.place import Place
from goalroom.workspace.writes.words import as_text

_TIMEOUT_S = 10
_MAX_STASHES = 50
_MAX_PATHSPECS = 64
"""Git tries each on every file, so with more it is quicker to look at the whole worktree."""
_STASH_SUBJECT = re.compile(r"(?:WIP on|On) ([^:]+):")


class Stash(NamedTuple):
    branch: str | None
    """None if HEAD was detached."""
    base: str
    made_at: int
    paths: list[str]


def changes(place: Place, act: GitAct, among: set[str] | None) -> list[Uncommitted]:
    """The changed files that the act's pathspecs select, as git itself reads them.

    Those outside `among` may be left out.
    """
    if among is not None and not among:
        return []
    cwd, pathspecs = act.cwd, act.pathspecs
    is_whole_tree = not pathspecs or (cwd, pathspecs) == (place.root, (".",))
    # A name that is not UTF-8 is stored with ? for its bytes, and git would not find it.
    if is_whole_tree and among and len(among) <= _MAX_PATHSPECS and not any("?" in path for path in among):
        cwd, pathspecs = place.root, tuple(f":(literal){path}" for path in among)
    scope = ("--untracked-files=all", "--no-renames", "--", *pathspecs)
    entries = git.split(_ask(place, "-C", cwd, "status", "--porcelain", "-z", *scope))
    return [Uncommitted(as_text(entry[3:]), entry[0] not in " ?", entry[0] == "?") for entry in entries]


def committed_since(place: Place, path: str, since_ms: int) -> bool:
    # A commit's time is in whole seconds; that of HEAD's log tells whether one came after all.
    log = os.path.join(place.git_dir or "", "logs", "HEAD")
    if os.path.exists(log) and os.path.getmtime(log) * 1000 < since_ms:
        return False
    return bool(
        _ask(place, "log", "-1", "--format=%h", f"--since=@{since_ms // 1000}", "--", f":(literal){path}")
    )


def stashes(place: Place, index: int | None) -> list[Stash]:
    """One entry, or all of them."""
    span = (f"-{_MAX_STASHES}",) if index is None else (f"--skip={index}", "-1")
    found = []
    for line in _ask(place, "stash", "list", "--format=%H %ct %P%x00%s", *span).split("\n")[:-1]:
        fields, _, subject = line.partition("\0")
        commit, seconds, base, *_ = fields.split()
        named = _STASH_SUBJECT.match(subject)
        branch = named[1] if named and named[1] != "(no branch)" else None
        paths = git.split(_ask(place, "stash", "show", "--include-untracked", "--name-only", "-z", commit))
        found.append(Stash(branch, base, int(seconds) * 1000, list(map(as_text, paths))))
    return found


def was_made_in(place: Place, stash: Stash) -> bool:
    """A branch is checked out in one worktree at most, so an entry's branch tells where it came from."""
    branch = _ask(place, "branch", "--show-current").strip() or None
    return branch == stash.branch and (branch is not None or git.head(place) == stash.base)


def _ask(place: Place, *args: str) -> str:
    """If git cannot answer, it could not have carried out the command in question either."""
    done = git.attempt(place, *args, env=git.PATHSPEC_MAGIC, timeout_s=_TIMEOUT_S)
    return "" if done.returncode else os.fsdecode(done.stdout)
