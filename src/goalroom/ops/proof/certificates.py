"""Issuing a complete goal's certificate."""

from typing import Any

from goalroom.core.planning.goals import Goal
from goalroom.core.refusal import LATER, NEVER, Refusal
from goalroom.core.seats import ANYONE
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import query
from goalroom.ops.base.results import Result
from goalroom.ops.base.targets import OfGoal
from goalroom.store.tables.completions import COMPLETIONS
from goalroom.store.tables.goals import GOALS


class Certificate(Result):
    statement: dict[str, Any]


@query(OfGoal, ANYONE, listed=False)
def get_certificate(call: Call, request: OfGoal) -> Certificate:
    """The in-toto Statement of what was verified when a goal completed."""
    from goalroom.ops.proof.issuing import issue

    cleared = call.tx.get(GOALS, request.goal_id) if request.goal_id else None
    goal = targets.latest_goal(call, request) or cleared or targets.need_goal(call, request)
    if goal.status != "complete":
        raise _not_complete(call, goal)
    if not (completion := call.tx.get(COMPLETIONS, goal.id)):
        message = (
            f"{goal.id} was imported as complete. Goalroom saw none of its checks, and cannot certify it."
        )
        step = "Start a goal with the same checks (`goalroom goal new`), and complete it."
        raise Refusal("goal_unverified", message, step, NEVER)
    return Certificate(issue(call.tx, goal, completion))


def _not_complete(call: Call, goal: Goal) -> Refusal:
    way_on = f"`goalroom status --goal {goal.id}` shows the next step."
    step = "Start another with `goalroom goal new`." if goal.cleared else way_on
    if earlier := call.tx.first(GOALS, "standing = 'complete'", order="seq DESC"):
        step += f" For the last complete goal, run `goalroom certificate --goal {earlier.id}`."
    message = f"{goal.id} is {goal.standing}, and only a complete goal has a certificate."
    return Refusal("goal_status_invalid", message, step, LATER)
