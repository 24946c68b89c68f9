"""Reading a goal, and listing them all."""

from msgspec import field

from goalroom.core.plan_text import shorten
from goalroom.core.planning.goals import Goal, GoalStatus, Loop, Usage
from goalroom.core.review import freshness
from goalroom.core.seats import ANYONE, REVIEWERS
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import Count, Request, query
from goalroom.ops.base.results import Part, Result, page_of
from goalroom.ops.base.targets import OfGoal
from goalroom.ops.planning.plan import next_actionable
from goalroom.ops.planning.summary import Summary, Titled
from goalroom.store.tables.goals import GOALS

_ROWS_READ = 30


class Revisions(Part):
    goal: int
    todos: int


class Completion(Part):
    completion_ready: bool
    blocker_count: int


class GoalView(Result):
    goal_id: str | None = None
    revision: int | None = None
    objective: str | None = None
    scope: str | None = None
    owner: str | None = None
    reason: str | None = None
    revisions: Revisions | None = None
    summary: Summary | None = None
    usage: Usage | None = None
    loop: Loop | None = None
    completion: Completion | None = None
    proposal_hash: str | None = None
    oracle_decision_hash: str | None = None
    next_action: str | None = None
    next_todo: Titled | None = None

    def line(self) -> str:
        if self.summary is None:
            return "No such goal." if self.status == "not_found" else "No goal is open."
        lines = {
            "objective": shorten(self.objective or "", 200),
            "todos": f"{self.summary.done}/{self.summary.total} done, {self.summary.open} open",
            "proposal": self.proposal_hash,
            "oracle": self.oracle_decision_hash,
            "next": self.next_action,
            "next todo": self.next_todo and f"{self.next_todo.todo_path} {shorten(self.next_todo.title)}",
        }
        heading = f"goal {self.goal_id} {self.status} (revision {self.revision})"
        return "\n".join([heading, *(f"{label}: {value}" for label, value in lines.items() if value)])


@query(OfGoal, ANYONE)
def get_goal(call: Call, request: OfGoal) -> GoalView:
    """The goal, its progress and the next step."""
    goal = targets.find_goal(call, request)
    if goal is None:
        return GoalView(status="no_goal" if request.goal_id is None else "not_found")
    return view_goal(call, goal)


def view_goal(call: Call, goal: Goal) -> GoalView:
    tree = targets.tree_of(call, goal)
    todo = next_actionable(call.tx, tree)
    return GoalView(
        status=goal.status,
        goal_id=goal.id,
        revision=goal.revision,
        objective=goal.objective,
        scope=None if goal.scope == "local" else goal.scope,
        owner=goal.owner,
        reason=goal.reason.code if goal.reason else None,
        revisions=Revisions(goal.revision, tree.revision),
        summary=Summary.of(tree),
        usage=goal.usage,
        loop=goal.loop,
        completion=Completion(not tree.blocker_count, tree.blocker_count),
        proposal_hash=goal.proposal.proposal_hash if goal.proposal else None,
        oracle_decision_hash=goal.decision.oracle_decision_hash if goal.decision else None,
        next_action=freshness.next_action(goal, tree),
        next_todo=Titled(todo.id, todo.path, todo.title) if todo else None,
    )


class GoalRow(Part):
    goal_id: str = field(name="goal_id")
    scope: str
    status: GoalStatus
    revision: int
    todos: int
    objective: str
    scope_label: str | None = None


class GoalList(Result):
    active_count: int
    total_count: int
    goals: list[GoalRow]
    cursor: int | None = None


class GetGoals(Request, frozen=True):
    cursor: Count | None = None


@query(GetGoals, REVIEWERS | {"check"})
def get_goals(call: Call, request: GetGoals) -> GoalList:
    """Goals in every scope, newest first."""
    tx = call.tx
    found = tx.find(
        GOALS,
        "seq < ? AND standing <> 'cleared'",
        request.cursor or tx.seq,
        order="seq DESC",
        limit=_ROWS_READ,
    )
    rows = [
        GoalRow(
            g.id,
            g.scope,
            g.status,
            g.revision,
            targets.tree_of(call, g).total,
            shorten(g.objective, 200),
            g.scope_label,
        )
        for g in found
    ]
    shown = min(page_of(rows), _ROWS_READ - 1)
    total = tx.count(GOALS) - tx.count(GOALS, "standing = 'cleared'")
    cursor = found[shown - 1].seq if shown < len(found) else None
    active = tx.count(GOALS, "open_scope IS NOT NULL")
    return GoalList(active, total, rows[:shown], cursor, status="ok" if total else "no_goal")
