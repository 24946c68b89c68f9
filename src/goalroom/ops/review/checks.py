"""Running checks on request."""

from goalroom.core.plan_text import tidy
from goalroom.core.planning.goals import Goal
from goalroom.core.planning.todos import Todo
from goalroom.core.records import replace
from goalroom.core.seats import MEMBERS
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import query
from goalroom.ops.base.results import Result, page_of
from goalroom.ops.base.targets import OfTodo
from goalroom.ops.ownership import owning
from goalroom.ops.review import roots, settling, verifying
from goalroom.ops.review.verifying import CheckView
from goalroom.store.tables.goals import ATTEMPTS, TODOS

OUTPUT_BYTES = 9000


class Checked(Result):
    content: str
    checks: list[CheckView]
    passed: bool | None = None
    """Absent when there was no check, which is not a pass."""

    def line(self) -> str:
        lines = [
            f"`{c.command}` exited with {c.exit_code}\n{c.tail or ''}"
            if c.exit_code
            else f"`{c.command}` passed"
            for c in self.checks
        ]
        return "\n".join(lines) or "There is no check to run."


@query(OfTodo, MEMBERS)
def run_checks(call: Call, request: OfTodo) -> Checked:
    """Run a TODO's checks; by default your own, else the goal's."""
    goal, caller = targets.need_goal(call, request), call.caller
    todo: Todo | None
    if targets.names_todo(request):
        todo = targets.need_todo(call, goal, request)
    else:
        held = call.tx.find(
            TODOS, "holder = ? AND goal_id = ?", caller.name, goal.id, order="status DESC", limit=32
        )
        # A lead that has started a TODO with no check of its own still has the goal's to run.
        todo = next((each for each in held if each.status != "in_progress" or each.validation_commands), None)
        todo = todo or _started_unseated(call, goal)
    root = owning.root_of(call)
    if todo is None:
        # A reviewer judges the proposer's worktree, wherever the reviewer sits.
        binding = goal.binding if goal.status == "ready_for_oracle" else None
        root = roots.root_of(call, binding) if binding else root
        commands = verifying.goal_checks(call, goal, binding.checks if binding else ())
    elif (
        todo.status == "claim_returned"
        and todo.attempt_id
        and (claim := call.tx.need(ATTEMPTS, todo.attempt_id).claim)
    ):
        root, commands = roots.root_of(call, claim), settling.claim_checks(call, goal, todo, claim)
    else:
        commands = verifying.unwaived(call, goal, todo.path, todo.validation_commands)
    if todo and owning.assignment_of(call.tx, caller.name):  # Its merge will have to pass these too.
        required = verifying.unwaived(call, goal, "", [*call.settings.required_checks, *goal.checks])
        commands = tidy([*commands, *required])
    verified = verifying.verify(
        call, root, commands, todo if goal.status != "complete" else None, afresh=True
    )
    if not commands:
        return Checked(verified.content, [], status="no_checks")
    checks = verified.checks if caller.is_user else _fitted(verified.checks)
    return Checked(verified.content, checks, not verified.failures)


def _started_unseated(call: Call, goal: Goal) -> Todo | None:
    """A subagent works on an attempt that names no seat, so it is the TODO's author and not its holder."""
    if call.caller.role != "subagent":
        return None
    unseated = call.tx.find(TODOS, "goal_id = ? AND status = 'delegated' AND holder IS NULL", goal.id)
    return next((todo for todo in unseated if f"seat:{call.caller.name}" in todo.authors), None)


def _fitted(checks: list[CheckView]) -> list[CheckView]:
    """Hosts cut a long result wherever they like. Failures keep their output first."""
    ranked = sorted(checks, key=lambda check: not check.exit_code)
    shown = ranked[: page_of(ranked, OUTPUT_BYTES)]
    return [check if check in shown else replace(check, tail=None) for check in checks]
