"""Getting work into someone's hands, and back as a claim."""

import os
from typing import Annotated, Any

from msgspec import Meta, field

from goalroom import workspace
from goalroom.core.ownership import pools
from goalroom.core.ownership.pools import Assignment
from goalroom.core.paths import covers, listed
from goalroom.core.plan_text import tidy
from goalroom.core.planning import goals, transitions
from goalroom.core.planning.goals import Goal
from goalroom.core.planning.todos import UNSTARTED, Policy, Todo, TodoStatus
from goalroom.core.records import replace
from goalroom.core.refusal import LATER, NEVER, Refusal, invalid
from goalroom.core.review import claims
from goalroom.core.review.checks import Waiver, check_approved
from goalroom.core.review.claims import Attempt, Claim
from goalroom.core.seats import DOERS, LEADERS, PLANNERS, Caller, Seat
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import Id, Lines, Text, mutation
from goalroom.ops.base.results import Result
from goalroom.ops.base.session import need_seat
from goalroom.ops.base.targets import Name, OnGoal, OnTodo, TodoRef, payload
from goalroom.ops.ownership import owning
from goalroom.ops.planning.plan import Plan, first_in
from goalroom.ops.review import independence, roots, settling
from goalroom.store.tables.goals import ATTEMPTS, GOALS, TODOS, WAIVERS
from goalroom.store.tables.pools import ASSIGNMENTS, POOLS
from goalroom.store.tables.project import SEATS
from goalroom.workspace.paths import normalise

Commit = Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{7,64}\Z")]

ELSEWHERE = "If you work in another clone, ask your parent to plan you with own_clone."
_RECEIPT_TOOL = "recover_goal_todo_delegation"


class Node(TodoRef):
    status: TodoStatus


def launch(plan: Plan, todo: Todo, attempt: Attempt) -> Todo:
    """Start `attempt`, in place of any that the TODO has."""
    transitions.check_status(todo, (*UNSTARTED, "in_progress", "delegated"))
    transitions.check_user_not_asked(todo, plan.call.caller)
    if todo.status != "delegated":  # Once the user has delegated a TODO of theirs, it may be tried again.
        transitions.check_not_the_users(todo, plan.call.caller)
    transitions.check_not_waiting(todo)
    tx = plan.tx
    if own := owning.assignment_of(tx, attempt.seat):
        pools.check_can_do(own, todo.path, todo.paths)
    if tx.get(ATTEMPTS, attempt.id):
        raise Refusal("attempt_already_launched", f"{attempt.id} exists.", "Leave attempt_id out.")
    if todo.attempt_id and (earlier := tx.need(ATTEMPTS, todo.attempt_id)).status in claims.RETURNABLE:
        settling.withdraw(plan.call, earlier)
    tx.put(ATTEMPTS, attempt)
    tx.about = f"TODO {todo.path} delegated" + (f" to {attempt.seat}" if attempt.seat else "")
    terms: dict[str, Any] = {"validation_policy": attempt.policy, "auto_accept": attempt.auto_accept}
    delegated = replace(
        todo, status="delegated", assignee=attempt.seat, attempt_id=attempt.id, sealed=True, **terms
    )
    return plan.save(plan.tx.need(TODOS, todo.id), delegated)


def new_attempt(plan: Plan, todo: Todo, parent: str, seat: str | None) -> Attempt:
    """An attempt on the TODO's own terms."""
    attempt_id, tx = f"att_{os.urandom(6).hex()}", plan.tx
    attempt = Attempt(attempt_id, plan.goal.id, todo.id, parent, todo.validation_policy, tx.seq, tx.now, seat)
    return replace(attempt, auto_accept=todo.auto_accept)


def announce(call: Call, todo: Todo) -> None:
    call.tell(todo.assignee, "assignment", f"TODO {todo.path} is yours. Call start_goal_todo for its terms.")


class Link(OnTodo, frozen=True):
    agent: Id | None = None
    validation_policy: Policy | None = None
    auto_accept: bool | None = None
    attempt_id: Id | None = None
    run_id: Id | None = None
    delegation_depth: Annotated[int, Meta(ge=1, le=64)] | None = None

    def fingerprint(self, call: Call) -> tuple[str, dict[str, Any]]:
        return _RECEIPT_TOOL, payload(call, self)


class Linked(Result):
    attempt_id: str
    validation_policy: Policy
    node: Node
    agent: str | None = None
    run_id: str | None = None
    delegation_depth: int | None = None

    def line(self) -> str:
        return f"TODO {self.node.todo_path} delegated as attempt {self.attempt_id} ({self.validation_policy})"


@mutation(Link, PLANNERS)
def link_goal_todo_delegation(call: Call, request: Link) -> Linked:
    """Delegate a TODO to your child seat `agent`, or to whichever subagent you give the attempt id.
    With auto_accept, an oracle's strict PASS settles it."""
    plan, caller = Plan.open(call, request), call.caller
    todo = targets.need_todo(call, plan.goal, request)
    parent = caller.name
    if request.agent:
        try:
            seat = need_seat(call.tx, request.agent)
        except Refusal as refusal:
            refusal.next += " For a subagent, leave agent out."
            raise
        check_child(caller, seat)
        parent = (seat.parent or parent) if caller.is_user else parent
    attempt = replace(
        new_attempt(plan, todo, parent, request.agent),
        policy=request.validation_policy or todo.validation_policy,
        auto_accept=todo.auto_accept if request.auto_accept is None else request.auto_accept,
        run_id=request.run_id,
        depth=request.delegation_depth,
    )
    if todo.sealed and transitions.weakened(todo, replace(todo, validation_policy=attempt.policy)):
        if not caller.is_user:
            raise transitions.only_user_may(
                todo, "weaken its validation_policy", f"goalroom todo edit {todo.path}"
            )
        call.tx.put(WAIVERS, Waiver(plan.goal.id, todo.path, "validation_policy"))
    attempt = replace(attempt, id=request.attempt_id or attempt.id)
    todo = launch(plan, todo, attempt)
    announce(call, todo)
    node = Node(todo.id, todo.path, todo.status)
    return Linked(attempt.id, attempt.policy, node, attempt.seat, attempt.run_id, attempt.depth)


def check_child(caller: Caller, seat: Seat) -> None:
    if seat.role not in DOERS:
        raise invalid("agent", f"{seat.name} is an {seat.role}, which only reviews.", "Name a worker.")
    if seat.parent != caller.name and not caller.is_user:
        join = f"goalroom seat set {seat.name} --role worker --parent {caller.name}"
        step = f"Name one of your own, or ask the user to run `{join}`."
        raise Refusal("forbidden", f"{seat.name} is not a child of {caller.name}.", step, NEVER)


class Start(OnTodo, frozen=True):
    def fingerprint(self, call: Call) -> tuple[str, dict[str, Any]]:
        # Two workers who pick the same mutation id are not asking for the same thing.
        return call.name, payload(call, self) | {"seat": call.caller.name}


class Started(Result):
    todo_id: str | None = field(default=None, name="todo_id")
    todo_path: str | None = field(default=None, name="todo_path")
    title: str | None = None
    node_status: TodoStatus | None = None
    attempt_id: str | None = None
    validation_policy: Policy | None = None
    acceptance_criteria: tuple[str, ...] = field(default=(), name="acceptance_criteria")
    validation_commands: tuple[str, ...] = field(default=(), name="validation_commands")
    paths: tuple[str, ...] = ()
    worktree: str | None = None
    owned_paths: tuple[str, ...] = field(default=(), name="owned_paths")
    next: str | None = None


@mutation(Start, DOERS)
def start_goal_todo(call: Call, request: Start) -> Started:
    """Take your TODO, or the next ready one."""
    caller = call.caller
    goal = targets.need_goal(call, request)
    targets.check_cas(call, request.cas, goal)
    plan, own = Plan(call, goal), owning.assignment_of(call.tx, caller.name)
    goals.check_status(goal, goals.WORKABLE)
    named = targets.need_todo(call, goal, request) if targets.names_todo(request) else None
    assigned = named or call.tx.first(
        TODOS, "holder = ? AND goal_id = ? AND status = 'delegated'", caller.name, goal.id, order="rank"
    )
    if assigned and assigned.status == "delegated" and assigned.assignee == caller.name:
        todo: Todo | None = _carry_on(plan, assigned)
    elif caller.role in LEADERS:
        todo = _take_own(plan, named)
    else:
        todo = _take_for_parent(plan, named, own)
    if todo is None:
        return Started(status="none_ready", next="Nothing is ready for you. Wait for a message, or stop.")
    started = Started(todo.id, todo.path, todo.title, todo.status, paths=todo.paths)
    started.acceptance_criteria, started.validation_commands = (
        todo.acceptance_criteria,
        todo.validation_commands,
    )
    if todo.status == "delegated":
        started.attempt_id, started.validation_policy = todo.attempt_id, todo.validation_policy
    if own:
        started.worktree, started.owned_paths = own.root, own.owned_paths
        branch = call.tx.need(POOLS, own.goal_id).branch
        if own.root and not call.outside(workspace.merging.catch_up, call.place, own.root, branch):
            started.next = "Your worktree lacks merged work. Call update_worktree to get it."
    return started


def _carry_on(plan: Plan, todo: Todo) -> Todo:
    """After a rejection, the same worker may try again on the same terms."""
    attempt = plan.tx.need(ATTEMPTS, todo.attempt_id)
    plan.tx.about = f"TODO {todo.path} taken up"
    if attempt.status not in claims.RETURNABLE:
        return launch(plan, plan.credit(todo), new_attempt(plan, todo, attempt.parent, attempt.seat))
    credited = plan.credit(todo)
    return todo if credited == todo else plan.save(todo, credited)


def _take_own(plan: Plan, named: Todo | None) -> Todo | None:
    caller = plan.call.caller
    if not goals.may_plan(caller, plan.goal):
        raise goals.not_yours(caller, plan.goal)
    todo = named or first_in(plan.tx, plan.goal.id, "agent", leaves_only=True)
    if todo is None or (todo.status == "in_progress" and todo.assignee == caller.name):
        return todo
    _check_free(todo, caller)
    plan.tx.about = f"TODO {todo.path} started"
    return plan.save(todo, replace(plan.credit(todo), status="in_progress", assignee=caller.name))


def _take_for_parent(plan: Plan, named: Todo | None, own: Assignment | None) -> Todo | None:
    caller = plan.call.caller
    parent = plan.tx.get(SEATS, caller.parent)
    if parent is None or not goals.may_plan(
        Caller(parent.name, parent.role, parent.parent, parent.named), plan.goal
    ):
        raise goals.not_yours(caller, plan.goal)
    todo = named or owning.next_for(plan.tx, plan.goal.id, own)
    if todo is None:
        return None
    _check_free(todo, caller)
    if todo.owner != "subagent":
        step = f"Call again without naming one, or ask {parent.name} to delegate it."
        raise Refusal("forbidden", f"TODO {todo.path} is not open to workers.", step, NEVER)
    return launch(plan, plan.credit(todo), new_attempt(plan, todo, parent.name, caller.name))


def _check_free(todo: Todo, caller: Caller) -> None:
    if todo.holder:
        message = f"{todo.holder} has TODO {todo.path}."
        raise Refusal("todo_taken", message, "Call again without naming one.", LATER, holder=todo.holder)
    transitions.check_status(todo, (*UNSTARTED, "in_progress"))
    transitions.check_user_not_asked(todo, caller)
    transitions.check_not_waiting(todo)


def need_attempt(call: Call, attempt_id: str, request: OnGoal) -> tuple[Plan, Todo, Attempt]:
    """An attempt names its goal, so a request need not."""
    attempt = call.tx.get(ATTEMPTS, attempt_id)
    goal = call.tx.need(GOALS, attempt.goal_id) if attempt else None
    is_named = request.goal_id is not None or request.scope is not None
    if (
        not attempt
        or not goal
        or goal.cleared
        or (is_named and targets.need_goal(call, request).id != goal.id)
    ):
        step = "A worker gets its attempt from start_goal_todo, a reviewer from get_review_packet."
        raise Refusal("attempt_not_found", "No such attempt.", step, LATER)
    targets.check_cas(call, request.cas, goal)
    return Plan(call, goal), call.tx.need(TODOS, attempt.todo_id), attempt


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
        return _RECEIPT_TOOL, payload(call, self, rename={"expected_attempt_id": "attempt_id"})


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
    if caller.name != attempt.seat and (attempt.seat or caller.parent != attempt.parent):
        whose = attempt.seat or f"a child of {attempt.parent}"
        is_parent = caller.name == attempt.parent
        step = (
            "Give the attempt id to a subagent or worker."
            if is_parent
            else "Call start_goal_todo for your own."
        )
        raise Refusal("forbidden", f"This attempt is for {whose}.", step, NEVER)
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
    paths = tidy(
        [
            *todo.paths,
            *declared,
            *(own.owned_paths if own else ()),
            *independence.edited_by(call, plan.goal, caller.name, caller.agent, attempt.seq),
        ]
    )
    content = roots.content_of(call, root)
    if not request.commit:
        _check_declared(call, plan.goal, worktree, content, declared)
    claim = Claim(hashed, call.tx.now, root, content, paths, evidence, commands, bool(request.no_ship))
    claim = claims.renew(attempt, replace(claim, clone=None if request.commit else roots.this_clone(call)))

    attempt = replace(attempt, status="claim_returned", seat=caller.name, agent=caller.agent, claim=claim)
    call.tx.put(ATTEMPTS, replace(attempt, validation=None))
    todo = plan.save(todo, replace(plan.credit(todo), status="claim_returned", assignee=caller.name))
    call.tx.about = f"TODO {todo.path} claimed"
    readers = [
        attempt.parent,
        *(oracles_of(call, attempt.parent) if attempt.policy == "oracle_required" else ()),
    ]
    for reader in readers:
        call.tell(reader, f"claim on TODO {todo.path}", request.claim_text or f"Claim {hashed}.")
    return Returned(attempt.id, hashed, attempt.policy, Node(todo.id, todo.path, todo.status))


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


def oracles_of(call: Call, leader: str | None) -> list[str]:
    """The oracles of a leader's team, or of the team above it, or failing those the ones in no team."""
    seat = call.tx.get(SEATS, leader)
    for parent in (seat.name, seat.parent) if seat else ():
        if found := call.tx.find(SEATS, "role = 'oracle' AND parent = ?", parent):
            return [oracle.name for oracle in found]
    return [oracle.name for oracle in call.tx.find(SEATS, "role = 'oracle' AND parent IS NULL")]
