"""The merge queue: finding, saving and showing its candidates."""

from typing import Annotated, Literal

from msgspec import field

from goalroom.core.ownership.merges import (
    OPEN,
    WAY_ON,
    Candidate,
    Status,
)
from goalroom.core.refusal import Refusal
from goalroom.core.seats import MEMBERS
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import (
    UNLISTED,
    Count,
    Id,
    query,
)
from goalroom.ops.base.results import Part, Result, page_of
from goalroom.ops.base.session import need_seat
from goalroom.ops.base.targets import Name, OfGoal
from goalroom.ops.ownership import applying, owning
from goalroom.ops.ownership.pools import Member
from goalroom.ops.review import roots
from goalroom.ops.review.oracles import oracles_of
from goalroom.store.tables.goals import GOALS
from goalroom.store.tables.pools import ASSIGNMENTS, CANDIDATES, POOLS

_IS_OPEN = f"status IN ({', '.join('?' * len(OPEN))})"


def need_candidate(call: Call, candidate_id: str | None) -> Candidate:
    if candidate := call.tx.get(CANDIDATES, candidate_id):
        return candidate
    raise Refusal("candidate_not_found", "candidate_id names no candidate.", "Copy one from get_pool.")


def save(call: Call, candidate: Candidate, text: str | None) -> None:
    """Save a candidate, and tell those whose turn it is."""
    call.tx.put(CANDIDATES, candidate)
    standing = f"{candidate.id} of {candidate.seat} {_standing(candidate)}"
    call.tx.goal_id, call.tx.about = candidate.goal_id, standing
    parent = need_seat(call.tx, candidate.seat).parent
    readers = {
        "queued": [parent],
        "needs_oracle": [parent, *oracles_of(call, parent)],
        "rejected": [parent, candidate.seat],
    }
    for reader in readers.get(candidate.status, []):
        call.tell(reader, "merge", f"{standing}. {WAY_ON[candidate.status]}\n{text or ''}".strip())


def _standing(candidate: Candidate) -> str:
    if candidate.status == "queued" and candidate.reviewer:
        return f"was passed by {candidate.reviewer.seat}"
    return "needs an oracle" if candidate.status == "needs_oracle" else f"is {candidate.status}"


class GetPool(OfGoal, frozen=True):
    goal_id: Annotated[Name, UNLISTED] | None = None
    scope: Annotated[Name, UNLISTED] | None = None
    candidate_id: Id | None = None
    cursor: Count | None = None


class Queued(Part):
    candidate_id: str = field(name="candidate_id")
    seat: str
    state: Status
    commit: str
    risks: tuple[str, ...] = ()
    reviewer: str | None = None


class PoolView(Result):
    branch: str | None = None
    queue: list[Queued] = []
    assignments: list[Member] = []
    base: str | None = None
    checks: list[str] = []
    changed_files: list[str] = []
    next: str | None = None
    cursor: int | None = None


Section = Literal["queue", "assignments", "checks", "changed_files"]


@query(GetPool, MEMBERS)
def get_pool(call: Call, request: GetPool) -> PoolView:
    """Owners and merge candidates."""
    rows: list[tuple[Section, object]]
    if request.candidate_id:
        candidate = need_candidate(call, request.candidate_id)
        root = roots.at_commit(candidate.commit)
        base = candidate.base or owning.work_in(call, applying.assignment_for(call, candidate), root).base
        step = f"`git diff BASE COMMIT` shows the changes. {WAY_ON[candidate.status]}"
        view = PoolView(queue=[_queued(candidate)], base=base, next=step)
        commands = applying.checks_for(call, call.tx.need(GOALS, candidate.goal_id), [candidate])
        changes = roots.changes_between(call, root, base, candidate.commit)
        rows = [("checks", command) for command in commands]
        rows += [("changed_files", f"{status} {path}") for status, path in changes]
    else:
        goal = targets.latest_goal(call, request)
        if not goal or not (pool := call.tx.get(POOLS, goal.id)):
            return PoolView(status="no_pool")
        view = PoolView(pool.branch)
        queue = call.tx.find(CANDIDATES, f"goal_id = ? AND {_IS_OPEN}", goal.id, *OPEN, order="seq")
        members = call.tx.find(ASSIGNMENTS, "goal_id = ?", goal.id, order="seat")
        rows = [("queue", _queued(candidate)) for candidate in queue]
        rows += [("assignments", Member(own.seat, own.root, own.owned_paths)) for own in members]
    start = request.cursor or 0
    end = start + page_of([row for _, row in rows[start : start + 1000]], 3000)
    for section, row in rows[start:end]:
        getattr(view, section).append(row)
    view.cursor = end if end < len(rows) else None
    return view


def _queued(candidate: Candidate) -> Queued:
    reviewer = candidate.reviewer.seat if candidate.reviewer else None
    return Queued(candidate.id, candidate.seat, candidate.status, candidate.commit, candidate.risks, reviewer)
