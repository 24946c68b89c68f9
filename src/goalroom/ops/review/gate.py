"""Where a goal stands with the gate, for people: what has passed, what is stale and why."""

from goalroom.core.planning.goals import Budget, Goal
from goalroom.core.planning.progress import hud_line
from goalroom.core.review import freshness
from goalroom.core.review.proofs import Reviewer, Verdict
from goalroom.core.seats import ANYONE
from goalroom.core.settings import Activation
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import Request, query
from goalroom.ops.base.results import Part, Result
from goalroom.ops.base.targets import OfGoal
from goalroom.ops.coordination.endings import team_is_down
from goalroom.ops.planning.goal_views import GoalView, view_goal
from goalroom.ops.review import obstacles, verifying
from goalroom.ops.review.obstacles import Blocker
from goalroom.ops.review.verifying import CheckView
from goalroom.store.tables.goals import GOALS


class Gate(Part):
    blockers: list[Blocker]
    checks: list[CheckView]
    """Their results on the proposed content."""
    next_action: str
    content: str | None = None
    stale: str | None = None
    changed: list[str] | None = None
    verdict: Verdict | None = None
    reviewer: Reviewer | None = None
    lacks_checks: bool = False
    unverified: bool = False


class Status(Result):
    activation: Activation
    goal: GoalView | None = None
    gate: Gate | None = None
    budget: Budget | None = None
    team_down: bool = False
    """The goal is open, and the launched team that has it has ended."""


def gate_of(call: Call, goal: Goal) -> Gate:
    tree, binding = targets.tree_of(call, goal), goal.binding
    stale, changed = freshness.FRESH, list[str]()
    if goal.proposal and goal.status != "complete":
        stale = freshness.of_proposal(goal, tree)
    if stale == freshness.FRESH and goal.status == "ready_for_oracle":
        stale, changed = obstacles.drift(call, goal)
    commands = binding.checks if binding else verifying.goal_checks(call, goal)
    return Gate(
        blockers=(obstacles.blockers_of(call, tree) if tree.blocker_count else [])
        + obstacles.objections(call, goal),
        checks=verifying.recorded(call, binding.content if binding else "", commands),
        next_action=freshness.next_action(goal, tree, drifted=stale != freshness.FRESH),
        content=binding.content if binding else None,
        stale=None if stale == freshness.FRESH else stale,
        changed=changed[:20] or None,
        verdict=goal.decision.verdict if goal.decision else None,
        reviewer=goal.reviewer,
        lacks_checks=not commands and obstacles.lacks_checks(call, goal),
        unverified=goal.unverified,
    )


@query(OfGoal, ANYONE, listed=False)
def get_status(call: Call, request: OfGoal) -> Status:
    """The open goal, or else the latest complete one, with its gate."""
    goal = targets.latest_goal(call, request)
    if goal is None:
        return Status(call.settings.activation, status="no_goal")
    view = view_goal(call, goal)
    down = goal.status != "complete" and team_is_down(call, goal)
    return Status(call.settings.activation, view, gate_of(call, goal), goal.budget, down, status=goal.status)


class Hud(Result):
    lines: list[str]


@query(Request, ANYONE, listed=False)
def get_hud(call: Call, request: Request) -> Hud:
    """One line of progress for each open goal, up to three, without looking at the workspace."""
    found = call.tx.find(GOALS, "open_scope IS NOT NULL", order="open_scope", limit=3)
    return Hud([hud_line(goal, targets.tree_of(call, goal)) for goal in found])
