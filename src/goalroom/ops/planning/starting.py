"""Taking up a TODO: one's own, or the next that is ready."""

from typing import Any

from msgspec import field

from goalroom import workspace
from goalroom.core.ownership.pools import Assignment
from goalroom.core.planning import goals, transitions
from goalroom.core.planning.todos import UNSTARTED, Policy, Todo, TodoStatus
from goalroom.core.records import replace
from goalroom.core.refusal import LATER, NEVER, Refusal
from goalroom.core.review import claims
from goalroom.core.seats import DOERS, LEADERS, Caller, left_to_planners
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import mutation
from goalroom.ops.base.results import Result
from goalroom.ops.base.targets import OnTodo, payload
from goalroom.ops.ownership import owning
from goalroom.ops.planning.delegation import launch, new_attempt
from goalroom.ops.planning.plan import Plan, first_in
from goalroom.store.tables.goals import ATTEMPTS, TODOS
from goalroom.store.tables.pools import POOLS
from goalroom.store.tables.project import SEATS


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
    with left_to_planners(caller, "goal_status_invalid"):
        goals.check_status(goal, goals.WORKABLE)
    named = targets.need_todo(call, goal, request) if targets.names_todo(request) else None
    assigned = named or call.tx.first(
        TODOS, "holder = ? AND goal_id = ? AND status = 'delegated'", caller.name, goal.id, order="rank"
    )
    if assigned and assigned.status == "delegated" and _is_for(call, assigned):
        todo: Todo | None = _carry_on(plan, assigned)
    elif caller.role in LEADERS:
        todo = _take_own(plan, named)
    else:
        todo = _take_for_parent(plan, named, own)
    if todo is None:
        return Started(status="none_ready", next=_meanwhile(plan))
    started = Started(
        todo.id,
        todo.path,
        todo.title,
        todo.status,
        acceptance_criteria=todo.acceptance_criteria,
        validation_commands=todo.validation_commands,
        paths=todo.paths,
    )
    if todo.status == "delegated":
        started.attempt_id, started.validation_policy = todo.attempt_id, todo.validation_policy
    if own:
        started.worktree, started.owned_paths = own.root, own.owned_paths
        branch = call.tx.need(POOLS, own.goal_id).branch
        if own.root and not call.outside(workspace.merging.catch_up, call.place, own.root, branch):
            started.next = "Your worktree lacks merged work. Call update_worktree to get it."
    return started


def _meanwhile(plan: Plan) -> str:
    caller, where = plan.call.caller, "holder = ? AND goal_id = ? AND status = 'claim_returned'"
    if claimed := plan.tx.first(TODOS, where, caller.name, plan.goal.id, order="rank"):
        return " ".join(_claim_is_in(claimed))
    if caller.role == "subagent":
        return "If you were given a TODO, name it in todo_path. Nothing else is ready for you."
    return "Nothing is ready for you. Wait for a message, or stop."


def _claim_is_in(todo: Todo) -> tuple[str, str]:
    again = f"return_goal_todo_claim again, with expected_attempt_id {todo.attempt_id}"
    return (
        f"Your claim of TODO {todo.path} is in.",
        f"Wait. If its work was sent back, mend it and call {again}.",
    )


def _is_for(call: Call, todo: Todo) -> bool:
    """An attempt that names no seat is for any subagent of its parent, until one returns it."""
    caller = call.caller
    if todo.assignee is None and caller.role == "subagent":
        attempt = call.tx.get(ATTEMPTS, todo.attempt_id)
        return attempt is not None and attempt.parent == caller.parent
    return todo.assignee == caller.name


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
    if todo.holder == caller.name and todo.status == "claim_returned":
        message, step = _claim_is_in(todo)
        raise Refusal("todo_taken", message, step, LATER, holder=todo.holder)
    if todo.holder:
        message = f"{todo.holder} has TODO {todo.path}."
        raise Refusal("todo_taken", message, "Call again without naming one.", LATER, holder=todo.holder)
    with left_to_planners(caller, "node_status_invalid", "dependency_open"):
        transitions.check_status(todo, (*UNSTARTED, "in_progress"))
        transitions.check_user_not_asked(todo, caller)
        transitions.check_not_waiting(todo)
