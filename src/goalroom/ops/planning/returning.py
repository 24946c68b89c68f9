"""Handing an attempt back as a claim, bound to the content that it is about."""

import os
from typing import Annotated, Any

from msgspec import Meta

from goalroom import workspace
from goalroom.core.ownership.pools import Assignment
from goalroom.core.paths import covers, listed
from goalroom.core.plan_text import tidy
from goalroom.core.planning.goals import Goal
from goalroom.core.planning.todos import Policy, Todo
from goalroom.core.records import replace
from goalroom.core.refusal import LATER, NEVER, Refusal, invalid
from goalroom.core.review import claims
from goalroom.core.review.checks import check_approved
from goalroom.core.review.claims import Attempt, Claim
from goalroom.core.seats import DOERS, Caller
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import Lines, Text, mutation
from goalroom.ops.base.results import Result
from goalroom.ops.base.targets import Name, OnGoal, payload
from goalroom.ops.ownership import owning
from goalroom.ops.planning.delegation import RECEIPT_TOOL, Node
from goalroom.ops.planning.plan import Plan
from goalroom.ops.review import independence, roots
from goalroom.ops.review.oracles import oracles_of
from goalroom.store.tables.goals import ATTEMPTS, GOALS, TODOS
from goalroom.store.tables.pools import ASSIGNMENTS
from goalroom.workspace.paths import normalise

Commit = Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{7,64}\Z")]

ELSEWHERE = "If you work in another clone, ask your parent to plan you with own_clone."


def need_attempt(call: Call, attempt_id: str, request: OnGoal) -> tuple[Plan, Todo, Attempt]:
    """An attempt names its goal, so a request need not."""
    if attempt := call.tx.get(ATTEMPTS, attempt_id):
        goal = call.tx.need(GOALS, attempt.goal_id)
        names_goal = request.goal_id is not None or request.scope is not None
        if not goal.cleared and (not names_goal or targets.need_goal(call, request).id == goal.id):
            targets.check_cas(call, request.cas, goal)
            return Plan(call, goal), call.tx.need(TODOS, attempt.todo_id), attempt
    step = "A worker gets its attempt from start_goal_todo, a reviewer from get_review_packet."
    raise Refusal("attempt_not_found", "No such attempt.", step, LATER)


class Return(OnGoal, frozen=True):
    expected_attempt_id: Name
    claim_text: Text | None = None
    claim_hash: Name | None = None
    paths: Lines | None = None
    evidence_refs: Lines | None = None
    validation_commands: Lines | None = None
    no_ship: bool | None = None
    commit: Commit | None = None

    def fingerprint(self, call: Call) -> tuple[str, dict[str, Any]]:
        return RECEIPT_TOOL, payload(call, self, rename={"expected_attempt_id": "attempt_id"})


class Returned(Result):
    attempt_id: str
    claim_hash: str
    validation_policy: Policy
    node: Node

    def line(self) -> str:
        return (
            f"claim {self.claim_hash} on TODO {self.node.todo_path} awaits review ({self.validation_policy})"
        )


@mutation(Return, DOERS)
def return_goal_todo_claim(call: Call, request: Return) -> Returned:
    """Hand in your attempt. Name the paths changed, or a pushed commit."""
    plan, todo, attempt = need_attempt(call, request.expected_attempt_id, request)
    caller = call.caller
    _check_may_return(caller, attempt)
    claims.check_unsettled(attempt)
    hashed = claims.claim_hash(request.claim_text, request.claim_hash)
    commands, evidence = tidy(request.validation_commands), tidy(request.evidence_refs)
    check_approved(commands, call.settings.approved_checks)
    own, worktree = owning.assignment_of(call.tx, caller.name), owning.root_of(call)
    root = roots.at_commit(need_commit(call, request.commit)) if request.commit else worktree
    roots.require_evidence(call, root, plan.goal, evidence)
    declared = [normalise(call.place.worktree(worktree), path) for path in tidy(request.paths)]
    if own:
        _hold_to_pool(call, own, todo, request.commit)
    edited = independence.edited_by(call, plan.goal, caller.name, caller.agent, attempt.seq)
    paths = tidy([*todo.paths, *declared, *(own.owned_paths if own else ()), *edited])
    content = roots.content_of(call, root)
    if not request.commit:
        _check_declared(call, plan.goal, worktree, content, declared)
    claim = Claim(hashed, call.tx.now, root, content, paths, evidence, commands, bool(request.no_ship))
    claim = claims.renew(attempt, replace(claim, clone=None if request.commit else roots.this_clone(call)))

    attempt = replace(attempt, status="claim_returned", seat=caller.name, agent=caller.agent, claim=claim)
    call.tx.put(ATTEMPTS, replace(attempt, validation=None))
    todo = plan.save(todo, replace(plan.credit(todo), status="claim_returned", assignee=caller.name))
    call.tx.about = f"TODO {todo.path} claimed"
    oracles = oracles_of(call, attempt.parent) if attempt.policy == "oracle_required" else []
    for reader in attempt.parent, *oracles:
        call.tell(reader, f"claim on TODO {todo.path}", request.claim_text or f"Claim {hashed}.")
    return Returned(attempt.id, hashed, attempt.policy, Node(todo.id, todo.path, todo.status))


def _check_may_return(caller: Caller, attempt: Attempt) -> None:
    if caller.name == attempt.seat or (attempt.seat is None and caller.parent == attempt.parent):
        return
    step = "Call start_goal_todo for your own."
    if caller.name == attempt.parent:
        step = "Give the attempt id to a subagent or worker."
    whose = attempt.seat or f"a child of {attempt.parent}"
    raise Refusal("forbidden", f"This attempt is for {whose}.", step, NEVER)


def _check_declared(call: Call, goal: Goal, root: str, content: str, paths: list[str]) -> None:
    """A mistyped path would bind the claim to nothing, and hide the work from its reviewer."""
    if absent := [path for path in paths if not os.path.lexists(os.path.join(root, path))]:
        changed = [path for _, path in roots.changes_between(call, root, goal.base, content)]
        if unknown := [path for path in absent if not any(covers(path, each) for each in changed)]:
            step = "Name files or folders that you changed, from the top of the repository."
            raise invalid("paths", f"These neither exist nor were deleted: {listed(unknown)}.", step)


def need_commit(call: Call, name: str) -> str:
    """The full id of a commit in the caller's clone."""
    if commit := call.outside(workspace.git.commit_of, call.place, name):
        return commit
    raise invalid("commit", f"This clone has no commit {name}.", "Pass what `git rev-parse HEAD` prints.")


def _hold_to_pool(call: Call, own: Assignment, todo: Todo, commit: str | None) -> None:
    """Another clone may lack the pool's branch, so its work is held to the plan when it is accepted."""
    if own.root and commit:
        raise invalid(
            "commit", "A claim from a pool's worktree is about its files.", f"Leave commit out. {ELSEWHERE}"
        )
    if not own.root or owning.require_owned(call, own, own.root):
        call.tx.put(ASSIGNMENTS, replace(own, unmerged_todos=tidy([*own.unmerged_todos, todo.id])))
