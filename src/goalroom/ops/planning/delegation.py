"""Putting a TODO in someone's hands, as an attempt."""

import os
from typing import Annotated, Any

from msgspec import Meta

from goalroom.core.ownership import pools
from goalroom.core.planning import transitions
from goalroom.core.planning.todos import UNSTARTED, Policy, Todo, TodoStatus
from goalroom.core.records import replace
from goalroom.core.refusal import NEVER, Refusal, invalid
from goalroom.core.review import claims
from goalroom.core.review.claims import Attempt
from goalroom.core.seats import DOERS, PLANNERS, Caller, Seat
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import Id, mutation
from goalroom.ops.base.results import Result
from goalroom.ops.base.session import need_seat
from goalroom.ops.base.targets import OnTodo, TodoRef, payload
from goalroom.ops.ownership import owning
from goalroom.ops.planning.plan import Plan
from goalroom.ops.review import settling
from goalroom.store.tables.goals import ATTEMPTS, TODOS

RECEIPT_TOOL = "recover_goal_todo_delegation"
"""The name under which pi-goals hashes both a link and a return."""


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
    delegated = replace(
        todo,
        status="delegated",
        assignee=attempt.seat,
        attempt_id=attempt.id,
        validation_policy=attempt.policy,
        auto_accept=attempt.auto_accept,
        sealed=True,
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
        return RECEIPT_TOOL, payload(call, self)


class Linked(Result):
    attempt_id: str
    validation_policy: Policy
    node: Node
    agent: str | None = None
    run_id: str | None = None
    delegation_depth: int | None = None
    next: str | None = None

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
    if todo.sealed:
        plan.allow_weakening(todo, replace(todo, validation_policy=attempt.policy))
    attempt = replace(attempt, id=request.attempt_id or attempt.id)
    todo = launch(plan, todo, attempt)
    announce(call, todo)
    node = Node(todo.id, todo.path, todo.status)
    linked = Linked(attempt.id, attempt.policy, node, attempt.seat, attempt.run_id, attempt.depth)
    if attempt.seat is None:
        linked.next = f'Have a subagent call start_goal_todo with todo_path="{todo.path}".'
    return linked


def check_child(caller: Caller, seat: Seat) -> None:
    if seat.role not in DOERS:
        raise invalid("agent", f"{seat.name} is an {seat.role}, which only reviews.", "Name a worker.")
    if seat.parent != caller.name and not caller.is_user:
        join = f"goalroom seat set {seat.name} --role worker --parent {caller.name}"
        step = f"Name one of your own, or ask the user to run `{join}`."
        raise Refusal("forbidden", f"{seat.name} is not a child of {caller.name}.", step, NEVER)
