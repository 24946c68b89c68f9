"""Wiring and unwiring a worktree."""

import os
import shutil
from collections.abc import Sequence

from goalroom.core.refusal import Refusal
from goalroom.core.settings import Activation
from goalroom.hosts.wiring.files import Plan
from goalroom.hosts.wiring.layout import HOSTS, Setup, program
from goalroom.hosts.wiring.pieces import Lines, Piece
from goalroom.workspace import git
from goalroom.workspace.place import Place

PI_LEDGERS = ".pi/coms/"


def wiring(place: Place, hosts: Sequence[str], activation: Activation) -> Plan:
    if place.root == os.path.realpath(os.path.expanduser("~")):
        message = "This is your home folder, where the hosts' settings apply to every project."
        raise Refusal("not_a_project", message, "Run it inside the repository that the agents will work on.")
    plan = Plan(place)
    pieces = pieces_of(place, hosts, activation)
    shared = plan.wire(pieces)
    # They name this machine's paths. Unlisted, they would also be lost to `git clean` and `git stash -u`.
    ours = [piece.path for piece in pieces if plan.is_all_ours(piece.path)]
    # Once a file holds the user's entries too, git must see it: a pull overwrites an ignored file unasked.
    plan.unwire(_exclusions(place, shared))
    plan.wire(_exclusions(place, ours + ([PI_LEDGERS] if "pi" in hosts else [])))
    return plan


def unwiring(place: Place, hosts: Sequence[str]) -> Plan:
    plan = Plan(place)
    plan.unwire(pieces_of(place, hosts))
    # All worktrees share one list of exclusions, so the last to be unwired takes a host's lines out.
    in_use = {host for wired in wired_elsewhere(place).values() for host in wired}
    unused = [host for host in hosts if host not in in_use]
    ledgers = [PI_LEDGERS] if "pi" in unused and not has_pi_ledgers(place) else []
    plan.unwire(_exclusions(place, [piece.path for piece in pieces_of(place, unused)] + ledgers))
    return plan


def has_pi_ledgers(place: Place) -> bool:
    """They are history, so they stay, and must not turn up as untracked files."""
    return os.path.isdir(os.path.join(place.root, PI_LEDGERS))


def wired_hosts(place: Place) -> list[str]:
    """Those that `init` wired here, even if their files have since gone."""
    plan = Plan(place)
    return [host for host in HOSTS if any(plan.knows(piece.path) for piece in pieces_of(place, [host]))]


def wired_elsewhere(place: Place) -> dict[str, list[str]]:
    """The hosts that are wired in the project's other worktrees, by folder."""
    if not (place.common_dir and shutil.which("git")):
        return {}
    others = map(place.worktree, git.worktree_roots(place))
    return {
        other.root: hosts for other in others if other.root != place.root and (hosts := wired_hosts(other))
    }


def pieces_of(place: Place, hosts: Sequence[str], activation: Activation = "validation") -> list[Piece]:
    setup = Setup(place.root, program(), activation)
    return [piece for host in hosts for piece in HOSTS[host].pieces(setup)]


def _exclusions(place: Place, paths: list[str]) -> list[Lines]:
    if not place.common_dir or not paths:
        return []
    file = os.path.relpath(os.path.join(place.common_dir, "info", "exclude"), place.root)
    return [Lines(file, [f"/{path}" for path in paths])]
