"""Run checks, and say exactly which content their result is about."""

import os
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from goalroom.core.paths import covers, listed
from goalroom.core.refusal import LATER, Refusal
from goalroom.workspace import content, git, node, packages, submodules, worktrees
from goalroom.workspace.command import Flag, Run, Terms, run_command
from goalroom.workspace.place import Place, Stamp, stamp

__all__ = ["Outcome", "Run", "run_checks"]

ROUNDS = 3


class Outcome(NamedTuple):
    content: str
    """The digest that `snapshot` gives with these leftovers."""
    runs: list[Run]
    leftovers: dict[str, str]
    """All of this worktree's leftovers, the earlier ones included."""


def run_checks(
    place: Place,
    commands: tuple[str, ...],
    *,
    leftovers: content.Leftovers,
    edited: Container[str],
    timeout_s: int,
    env_names: tuple[str, ...],
    sandboxed: bool,
    progress: Callable[[str], None],
    cancelled: Flag,
) -> Outcome:
    """Run every command, again if need be, until the content is the same before and after.

    One round cannot tell a check's litter from a peer's edit. A second can: the check does it again.
    """
    is_goalrooms = covers(worktrees.folder(place), place.root)
    lacks = _lend(place) if commands and is_goalrooms else []
    terms = Terms(timeout_s, env_names, sandboxed, progress, cancelled)
    known = dict(leftovers)
    suspects: set[str] = set()
    births: list[set[str]] = []
    before = content.snapshot(place)
    for _ in range(ROUNDS):
        # A file that was there before may be work that a formatter rewrites, so only its bytes count.
        stamps = {path: _stamp(place, path) for born in births for path in born & suspects}
        runs = [run_command(place, command, terms) for command in commands]
        after = content.snapshot(place)
        changes = content.changes(place, before, after)
        changed = {change.path for change in changes}
        unexplained = {path for path in changed if path not in edited}
        loose = _untracked(place, unexplained)
        births.append({change.path for change in changes if change.status == "A"} & loose)

        litter = {path for path, earlier in stamps.items() if _stamp(place, path) != earlier}
        litter |= unexplained & (known.keys() | suspects)
        litter |= _series(births, known)
        known |= {entry.path: entry.blob for entry in content.entries(place, after, litter)}
        moving = changed - litter
        if not moving or any(run.timed_out for run in runs):
            break
        before, suspects = after, loose
    else:
        if not any(run.exit_code for run in runs):
            raise _content_changing(moving)
    known = {path: blob for path, blob in known.items() if _stamp(place, path)}
    digest = content.without(place, after, tuple(known.items()))
    if moving:
        # Another command may have passed, but on content that no digest describes.
        runs = [run for run in runs if run.exit_code]
    if is_goalrooms and packages.lacks_plug_and_play(place):  # Asked only now, since a check may install it.
        lacks.append(
            "Yarn's Plug'n'Play install cannot be lent to this checkout. Ask the user to replace the check "
            f"with one that installs, such as `{node.installing_check(place.root)}`."
        )
    return Outcome(digest, [_explained(run, lacks) for run in runs], known)


def _lend(place: Place) -> list[str]:
    """Returns a note on each thing that could not be lent."""
    lacks = []
    if empty := submodules.lend(place):
        lacks.append(
            f"nothing was in {listed(empty)}, because the main checkout lacks that submodule or its commit. "
            "Push the commit if it is new, and ask the user to run `git submodule update --init --recursive` "
            "and `git submodule foreach --recursive git fetch`."
        )
    if withheld := packages.lend_node_modules(place):
        lacks.append(
            f"there was no {listed(withheld)} here, because the work's dependencies differ from the main "
            "checkout's. Install them, or use a check that does, such as "
            f"`{node.installing_check(place.root)}`."
        )
    return lacks


def _explained(run: Run, lacks: list[str]) -> Run:
    return run._replace(tail="\nGoalroom: ".join([run.tail, *lacks])) if run.exit_code else run


def _stamp(place: Place, path: str) -> Stamp | None:
    return stamp(os.path.join(place.root, path))


def _untracked(place: Place, paths: set[str]) -> set[str]:
    return paths and paths.difference(git.split(git.run(place, "ls-files", "-z")))


def _series(births: list[set[str]], known: Iterable[str]) -> set[str]:
    """Files such as dated logs, of which every round makes another under a name of the same shape."""
    rounds = Counter(shape for born in births for shape in set(map(_shape, born)))
    earlier = Counter(map(_shape, known))
    shapes = {shape for shape in rounds if max(rounds[shape], earlier[shape]) >= ROUNDS}
    return {path for born in births for path in born if _shape(path) in shapes}


def _shape(path: str) -> str:
    """The path without its numbers, ids and temporary names."""
    return re.sub(r"tmp\w{8}|[0-9a-f]{8}[0-9a-f-]*|\d+", "#", path)


def _content_changing(paths: set[str]) -> Refusal:
    return Refusal(
        "content_changing",
        f"Files changed during each of {ROUNDS} runs of the checks, last {listed(paths)}.",
        "If a peer is editing, call again when it stops. If a check writes them, add them to .gitignore "
        "and `git rm --cached` those that are tracked.",
        LATER,
    )
