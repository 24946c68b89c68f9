"""The write guard, which a host's hook asks before each tool call and tells after it."""

from itertools import chain

from goalroom.core.ownership import guard
from goalroom.core.ownership.effects import GitAct
from goalroom.core.ownership.guard import ALLOW, Caution, Concern, ToolUse, Touch, Verdict
from goalroom.core.paths import listed
from goalroom.core.refusal import Refusal
from goalroom.core.review.authorship import Edit
from goalroom.ops.base.call import Call
from goalroom.ops.base.session import Session
from goalroom.ops.ownership.company import Company
from goalroom.store.tables.goals import EDITS
from goalroom.store.tables.guard import CAUTIONS
from goalroom.workspace.paths import relative
from goalroom.workspace.place import Place
from goalroom.workspace.writes.located import Located, read_use


def judge(session: Session, use: ToolUse) -> Verdict:
    """A command's edits are recorded here, because the report of its end comes too late.

    It may run for minutes after its edit, and Codex may never report it. By then the shell can be in another
    folder, and `rm *.py` no longer tells what it removed.
    """
    located = read_use(session.place, use)
    denial = guard.check_own_commands(use, located.effects.own_commands)
    verdict = denial or _decide(Call(session, "guard"), located)
    if use.command and verdict.decision != "deny":
        try:
            _record(session, located.touches)
        except Refusal as refusal:
            if refusal.code != "lease_lost":  # This answer also tells the agent that it lost its seat.
                raise
    return verdict


def record_edits(session: Session, use: ToolUse) -> None:
    """After a call. A file tool's edits count only now, since the user may have declined them."""
    if not use.command:
        _record(session, read_use(session.place, use).touches)


def _record(session: Session, touches: list[Touch]) -> None:
    if not (edited := list(filter(guard.is_edit, touches))):
        return
    call = Call(session, "record_edits")
    with call.writing() as tx:
        for root, path, _ in edited:
            tx.put(EDITS, Edit(call.caller.name, call.caller.agent or "", root, path, tx.seq, tx.now))
        tx.about = listed({touch.path for touch in edited}, limit=3)


def _decide(call: Call, located: Located) -> Verdict:
    if located.changes_state:
        return guard.STATE_WRITE
    if located.effects.complete and not (located.effects.writes or located.acts):
        return ALLOW
    with call.reading():
        company = Company(call)
        if denial := _trespass(company, located) or _git_harm(company, located):
            return denial
        if not located.effects.complete and company.live_peers:
            return guard.UNREADABLE
        concerns = _new_concerns(company, located.touches)
    if not concerns:
        return ALLOW
    with call.writing() as tx:
        for concern in concerns:
            tx.put(CAUTIONS, Caution(call.caller.name, concern.peer, concern.path, tx.now))
    return guard.warning(concerns)


def _trespass(company: Company, located: Located) -> Verdict | None:
    standing = company.standing
    denials = chain(
        map(standing.check_write, located.touches),
        (standing.check_worktrees(write.path) for write in located.effects.writes if write.whole),
        (standing.check_git(tree.root, act) for tree, act in located.acts),
        (_as_pool_parent(company, tree, act) for tree, act in located.acts),
    )
    return next(filter(None, denials), None)


def _as_pool_parent(company: Company, tree: Place, act: GitAct) -> Verdict | None:
    if not company.leads_pool_in(tree.root):
        return None
    named = [relative(tree, pathspec, act.cwd, follow=False) for pathspec in act.pathspecs]
    is_own = [path is not None and company.has_edited(tree.root, path) for path in named]
    return guard.check_main_workspace(act, names_only_own_edits=bool(named) and all(is_own))


def _git_harm(company: Company, located: Located) -> Verdict | None:
    if not located.acts or not company.live_peers:
        return None
    from goalroom.ops.ownership.peer_work import first_harm  # It starts git, which most calls never do.

    return first_harm(company, located.acts)


def _new_concerns(company: Company, touches: list[Touch]) -> list[Concern]:
    tx, found = company.tx, []
    for touch in touches:
        found += company.standing.concerns(touch)
        for boundary in company.boundaries:
            found += guard.boundary_concerns(touch, boundary, company.has_gone)
        for edit in company.edits_reached(touch) if touch.whole else ():
            found += guard.edit_concerns(touch, edit, tx.now)
    return [
        concern
        for concern in {(concern.peer, concern.path): concern for concern in found}.values()
        if not (given := tx.get(CAUTIONS, company.caller.name, concern.peer, concern.path))
        or given.at < concern.since
    ]
