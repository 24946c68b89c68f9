"""A worker hands its work to the merge queue, as one commit."""

import os
from typing import Annotated

from msgspec import field

from goalroom import workspace
from goalroom.core.coordination.goal_room import Risk
from goalroom.core.hashing import text_hash
from goalroom.core.ownership.merges import (
    OPEN,
    PENDING,
    Candidate,
    Status,
)
from goalroom.core.ownership.pools import Assignment
from goalroom.core.plan_text import shorten, tidy
from goalroom.core.planning.todos import Todo
from goalroom.core.records import replace
from goalroom.core.refusal import invalid
from goalroom.core.review.checks import check_approved
from goalroom.core.seats import PLANNERS
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import (
    UNLISTED,
    Id,
    Lines,
    Request,
    Text,
    mutation,
)
from goalroom.ops.base.results import Result
from goalroom.ops.ownership import applying, owning, queue
from goalroom.ops.ownership.pools import need_assignment
from goalroom.ops.planning import returning
from goalroom.store.tables.goals import GOALS, TODOS
from goalroom.store.tables.pools import ASSIGNMENTS, CANDIDATES


class Submit(Request, frozen=True):
    seat: Annotated[Id, UNLISTED] | None = None
    summary: Text | None = None
    validation_commands: Annotated[Lines, UNLISTED] | None = None
    risk_level: Annotated[Risk, UNLISTED] | None = None
    commit: returning.Commit | None = None


class Submitted(Result):
    candidate_id: str | None = field(default=None, name="candidate_id")
    state: Status | None = None
    commit: str | None = None
    risks: tuple[str, ...] = ()


@mutation(Submit, PLANNERS | {"worker"})
def submit_merge(call: Call, request: Submit) -> Submitted:
    """Queue your worktree, or a pushed commit, to be merged."""
    tx, own = call.tx, need_assignment(call, request.seat)
    goal = tx.need(GOALS, own.goal_id)
    if bool(request.commit) == bool(own.root):
        raise invalid(
            "commit", "A worker names a commit if, and only if, it has its own clone.", returning.ELSEWHERE
        )
    if own.root and not owning.require_owned(call, own, own.root):
        tx.put(ASSIGNMENTS, replace(own, unmerged_todos=()))
        return Submitted(status="nothing_to_merge")

    held = tx.find(TODOS, "holder = ? AND goal_id = ?", own.seat, goal.id, order="rank")
    todos = [tx.need(TODOS, todo_id) for todo_id in tidy([*own.unmerged_todos, *(todo.id for todo in held)])]
    last = tx.first(CANDIDATES, "goal_id = ? AND seat = ?", goal.id, own.seat, order="seq DESC")
    earlier = last if last and last.status != "merged" else None
    check_approved(commands := tidy(request.validation_commands), call.settings.approved_checks)
    candidate = Candidate(
        f"merge_{os.urandom(6).hex()}",
        goal.id,
        own.seat,
        commit="",
        authors=tidy(
            [f"seat:{own.seat}", *call.caller.parties, *(a for todo in todos for a in todo.authors)]
        ),
        seq=tx.seq,
        todo_ids=tuple(todo.id for todo in todos),
        validation_commands=tidy([*(earlier.validation_commands if earlier else ()), *commands]),
        flagged=request.risk_level == "high" or bool(earlier and earlier.flagged),
        summary_hash=text_hash(request.summary) if request.summary else None,
    )
    applying.require_checks(call, goal, [candidate])
    if own.root:
        candidate = replace(candidate, commit=_commit(call, own, own.root, todos))
        candidate = applying.inspect(call, candidate)
    else:
        candidate = replace(candidate, commit=returning.need_commit(call, request.commit or ""))

    if earlier and earlier.status in PENDING and _is_same(earlier, candidate):
        return Submitted(earlier.id, earlier.status, earlier.commit, earlier.risks)
    if earlier and earlier.status in OPEN and earlier.status != "approved":  # That one may be being applied.
        tx.put(CANDIDATES, replace(earlier, status="superseded"))
    candidate = replace(candidate, status="needs_oracle" if candidate.lacks_oracle else "queued")
    queue.save(call, candidate, request.summary)
    return Submitted(candidate.id, candidate.status, candidate.commit, candidate.risks)


def _is_same(a: Candidate, b: Candidate) -> bool:
    return (a.commit, a.validation_commands, a.flagged) == (b.commit, b.validation_commands, b.flagged)


def _commit(call: Call, own: Assignment, root: str, todos: list[Todo]) -> str:
    titles = [shorten(todo.title, 72) for todo in todos] or [f"Add the work of {own.seat}"]
    message = "\n\n".join([*titles[:20], f"Goalroom-Seat: {own.seat}\n"])
    work = owning.work_in(call, own, root)
    return call.outside(workspace.work.commit, call.place.worktree(root), work, message)
