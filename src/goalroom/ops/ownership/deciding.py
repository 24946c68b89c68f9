"""An oracle judges a risky merge candidate, and the parent approves and applies it."""

from goalroom.core import reasons
from goalroom.core.ownership import merges
from goalroom.core.ownership.merges import (
    ORACLE_DECISIONS,
    WAY_ON,
    Candidate,
    Decision,
    Status,
)
from goalroom.core.planning import goals
from goalroom.core.records import replace
from goalroom.core.refusal import LATER, Refusal
from goalroom.core.review import authorship
from goalroom.core.seats import REVIEWERS
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import (
    Id,
    Text,
    procedure,
)
from goalroom.ops.base.results import Result
from goalroom.ops.base.session import need_seat
from goalroom.ops.base.targets import OfGoal
from goalroom.ops.ownership import applying, owning, queue
from goalroom.ops.ownership.pools import check_parent
from goalroom.ops.review import independence
from goalroom.store.tables.goals import GOALS
from goalroom.store.tables.pools import CANDIDATES


class Decide(OfGoal, frozen=True):
    decision: Decision
    candidate_id: Id | None = None
    reason: Text | None = None


class Decided(Result):
    state: Status
    merged: list[str] = []
    commit: str | None = None
    """The branch's new tip."""


@procedure(Decide, REVIEWERS)
def decide_merge(call: Call, request: Decide) -> Decided:
    """The parent approves, then applies (with no candidate_id, all approved). An oracle passes or fails."""
    if request.decision == "apply":
        applied = applying.apply(call, lambda: _approved(call, request))
        return Decided("merged", [candidate.id for candidate in applied], applied[0].merge_commit)

    def attempt() -> Candidate:
        with call.writing():
            return _decide(call, request)

    candidate = call.persist(attempt)
    if request.decision == "approve" and candidate.status == "needs_oracle":
        applying.refuse(call, merges.oracle_required(candidate))
    return Decided(candidate.status)


def _decide(call: Call, request: Decide) -> Candidate:
    candidate, decision = queue.need_candidate(call, request.candidate_id), request.decision
    goals.check_not_frozen(call.tx.need(GOALS, candidate.goal_id))
    if decision in ORACLE_DECISIONS:
        _check_independent(call, candidate)
    else:
        check_parent(call, candidate.seat, candidate.goal_id)
    status = merges.status_after(candidate, decision)
    reason = reasons.require(request.reason).hash if status == "rejected" else None
    if decision == "approve":
        candidate = applying.inspect(call, candidate)
    if decision == "pass" or (decision == "approve" and call.caller.is_user):
        candidate = replace(candidate, reviewer=authorship.as_reviewer(call.caller))
    if decision in ("needs_oracle", "fail"):
        candidate = replace(candidate, flagged=True, reviewer=None)
    if decision == "approve" and candidate.lacks_oracle:
        status = "needs_oracle"
    candidate = replace(candidate, status=status, decided_by=call.caller.name, reason_hash=reason)
    queue.save(call, candidate, request.reason)
    return candidate


def _check_independent(call: Call, candidate: Candidate) -> None:
    if call.caller.is_user:
        return
    caller, goal = call.caller, call.tx.need(GOALS, candidate.goal_id)
    own = owning.assignment_of(call.tx, candidate.seat)
    edited = independence.edited_by(call, goal, caller.name, caller.agent)
    if independence.sits_in(call, need_seat(call.tx, candidate.seat).parent, goal.owner):
        how = "decides on this merge"
    elif independence.is_among(call, candidate.authors) or any(own and own.owns([path]) for path in edited):
        how = "worked on this candidate"
    else:
        return
    raise authorship.self_review(caller, how, "decide_merge", f"goalroom pool pass {candidate.id}")


def _approved(call: Call, request: Decide) -> list[Candidate]:
    if request.candidate_id:
        found = [queue.need_candidate(call, request.candidate_id)]
    else:
        goal = targets.need_goal(call, request)
        found = call.tx.find(CANDIDATES, "goal_id = ? AND status = 'approved'", goal.id, order="seq")
        if call.caller.name != goal.owner and not call.caller.is_user:
            found = [each for each in found if need_seat(call.tx, each.seat).parent == call.caller.name]
    if not found:
        raise Refusal("merge_not_approved", "No candidate of yours is approved.", WAY_ON["queued"], LATER)
    for candidate in found:
        check_parent(call, candidate.seat, candidate.goal_id)
        merges.status_after(candidate, "apply")
    return found
