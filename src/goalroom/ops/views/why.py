"""Why nothing is moving: the wait graph, and what else holds each open goal up."""

from collections.abc import Iterator
from itertools import islice

from goalroom.core.coordination.waits import Wait
from goalroom.core.planning.goals import Goal
from goalroom.core.planning.todos import Queue
from goalroom.core.seats import ANYONE, USER
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import Request, query
from goalroom.ops.base.results import Result
from goalroom.ops.coordination import waits
from goalroom.ops.coordination.waits import MAX_PER_SOURCE, command_for, named, with_status
from goalroom.ops.planning.plan import first_in
from goalroom.ops.views import attention
from goalroom.ops.views.attention import Snag

MAX_OF_A_KIND = 5
_TAKERS: dict[Queue, str] = {"agent": "the goal's owner", "subagent": "a worker"}


class Why(Result):
    needs_you: list[Wait]
    deadlocks: list[list[Wait]]
    waits: list[Wait]
    ended: list[str]
    """Seats that are waited on, and whose session is over."""
    remarks: list[str]


@query(Request, ANYONE, listed=False)
def get_waits(call: Call, request: Request) -> Why:
    """Who waits on whom, what needs the user, and what else holds the open goals up."""
    # First, because asking git starts the query again.
    remarks = [remark for goal in waits.open_goals(call) for remark in _remarks(call, goal)]
    graph = waits.graph(call)
    ended = attention.ended_seats(call, graph)
    between = [wait for wait in graph.waits if wait.on != USER]
    return Why(attention.needs_you(call, graph, ended), graph.deadlocks(), between, sorted(ended), remarks)


def _remarks(call: Call, goal: Goal) -> Iterator[str]:
    """What holds a goal up without being one seat's wait on another."""
    if absence := attention.absent_owner(call, goal):
        yield _sentence(absence)
    if setback := attention.gate_setback(call, goal):
        yield _sentence(setback)
    elif step := _next_step(call, goal):
        yield step
    for queue, takers in _TAKERS.items():
        if todo := first_in(call.tx, goal.id, queue):
            yield f"{named(todo)} is ready for {takers}."
    yield from map(_sentence, attention.blocked_todos(call, goal))
    for todo in with_status(call, goal.id, "in_progress", MAX_OF_A_KIND):
        yield f"{todo.holder or 'The owner'} is on {named(todo)}."
    delegated = with_status(call, goal.id, "delegated", MAX_PER_SOURCE)
    for todo in islice((todo for todo in delegated if not todo.assignee), MAX_OF_A_KIND):
        yield f"{named(todo)} is delegated to a subagent, which has not returned a claim."


def _next_step(call: Call, goal: Goal) -> str | None:
    tree = targets.tree_of(call, goal)
    if goal.status == "ready_for_oracle" and goal.decision:
        return f"The goal is approved, and its owner or you can run `{command_for(goal, 'goal complete')}`."
    if goal.status == "ready_for_oracle":
        return f"The goal awaits an independent review, which you can give: `{command_for(goal, 'review')}`."
    if goal.status == "active" and not tree.blocker_count:
        return "Every required TODO is closed: the goal's owner has to propose completion."
    return None if tree.total else "The goal has no TODOs yet."


def _sentence(snag: Snag) -> str:
    way_on = f" `{snag.settle}` settles it." if snag.settle else ""
    return f"{snag.what}. {snag.why.removesuffix('.')}.{way_on}"
