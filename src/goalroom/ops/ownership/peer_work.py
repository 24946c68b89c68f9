"""Whose uncommitted work a git command would reach."""

import os
from collections import defaultdict
from collections.abc import Sequence

from goalroom.core.ownership import guard
from goalroom.core.ownership.effects import GitAct, Harm
from goalroom.core.ownership.guard import Verdict
from goalroom.core.paths import overlapping
from goalroom.core.review.authorship import Edit
from goalroom.ops.ownership.company import Company
from goalroom.workspace import uncommitted
from goalroom.workspace.paths import relative
from goalroom.workspace.place import Place
from goalroom.workspace.uncommitted import Stash

Work = dict[str, list[str]]
"""Paths by the seat whose work they hold."""


def first_harm(company: Company, acts: Sequence[tuple[Place, GitAct]]) -> Verdict | None:
    own_entries = 0  # Stash entries that earlier parts of the same command will have pushed.
    for tree, act in acts:
        if act.harm is Harm.SETS_BRANCH:
            continue
        if act.harm is Harm.TAKES_STASH:
            if act.stash is not None and act.stash < own_entries:
                own_entries -= act.verb != "stash apply"
                continue
            work = _stashed(company, tree, None if act.stash is None else act.stash - own_entries)
        else:
            suspects = None if _resident(company, tree) else company.peers_paths(tree.root)
            # Whether a stash makes an entry depends on all that has changed, not only on peers' work.
            paths = _reached(tree, act, None if act.harm is Harm.SHELVES else suspects)
            own_entries += act.harm is Harm.SHELVES and bool(paths)
            paths = paths if suspects is None else sorted(overlapping(paths, suspects))
            work = _changed(company, tree, act, paths)
        if work:
            return guard.harms_peers(act, work)
    return None


def _reached(tree: Place, act: GitAct, among: set[str] | None) -> list[str]:
    """The changed files that the act reaches. Git need not look beyond `among`."""
    return [change.path for change in uncommitted.changes(tree, act, among) if guard.is_reached(act, change)]


def _changed(company: Company, tree: Place, act: GitAct, paths: list[str]) -> Work:
    if paths and (resident := _resident(company, tree)):
        return {resident: paths}
    named = {relative(tree, pathspec, act.cwd, follow=False) for pathspec in act.pathspecs}
    boundaries = company.live_boundaries(tree.root)
    work: Work = defaultdict(list)
    for path in paths:
        edits = company.edits_of(tree.root, path)
        mine = next(filter(company.is_mine, edits), None)
        theirs = [edit for edit in edits if company.is_peers(edit) and not _is_history(tree, edit, mine)]
        if peer := guard.holder(path, theirs, mine is not None, boundaries):
            head = company.head(peer)
            may_record = mine is not None or (head is not None and head.parent == company.party)
            if not (may_record and guard.is_deliberate(act, path in named)):
                work[peer].append(path)
    return work


def _is_history(tree: Place, edit: Edit, mine: Edit | None) -> bool:
    """A peer's edit was committed, and what differs now is a later edit of the caller's."""
    return mine is not None and mine.seq > edit.seq and uncommitted.committed_since(tree, edit.path, edit.at)


def _resident(company: Company, tree: Place) -> str | None:
    """In a worktree that is not the caller's, all that has changed belongs to whoever works there."""
    if tree.root == company.place.root:
        return None
    return next((company.party_of(seat.name) for seat in company.live_peers if seat.root == tree.root), None)


def _stashed(company: Company, tree: Place, index: int | None) -> Work:
    found = ((_stasher(company, tree, stash), stash) for stash in uncommitted.stashes(tree, index))
    return {peer: stash.paths for peer, stash in found if peer}


def _stasher(company: Company, tree: Place, stash: Stash) -> str | None:
    if uncommitted.was_made_in(tree, stash):
        edits = [edit for path in stash.paths for edit in company.edits_of(tree.root, path)]
        # Git keeps whole seconds.
        last = max((e for e in edits if e.at < stash.made_at + 1000), key=lambda e: e.seq, default=None)
        return last.seat if last and company.is_peers(last) else _resident(company, tree)
    for seat in company.live_peers:
        is_elsewhere = (
            seat.root and seat.root not in (tree.root, company.place.root) and os.path.isdir(seat.root)
        )
        if seat.root and is_elsewhere and uncommitted.was_made_in(tree.worktree(seat.root), stash):
            return company.party_of(seat.name)
    return None
