"""Creating, reading, pausing, resuming and clearing goals."""

import os
from typing import Annotated, Any

from msgspec import Meta, field

from goalroom import workspace
from goalroom.core import cas, reasons
from goalroom.core.cas import Cas
from goalroom.core.hashing import trim
from goalroom.core.plan_text import MAX_OBJECTIVE, fits, shorten, tidy
from goalroom.core.planning import goals
from goalroom.core.planning.goals import Budget, Goal, GoalStatus, Loop, StopReason, Usage
from goalroom.core.planning.todos import CLOSED, Tree
from goalroom.core.reasons import GivenCode
from goalroom.core.records import replace
from goalroom.core.refusal import NEVER, Refusal, invalid
from goalroom.core.review import freshness
from goalroom.core.review.checks import check_runnable
from goalroom.core.seats import ANYONE, LEADERS, ONLY_USER, PLANNERS, REVIEWERS
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import UNLISTED, Count, Lines, Request, Text, mutation, query
from goalroom.ops.base.results import Part, Result, page_of
from goalroom.ops.base.session import need_seat
from goalroom.ops.base.targets import Name, OfGoal, OnGoal, TodoRef, payload
from goalroom.ops.planning.plan import next_actionable
from goalroom.store.tables.goals import GOALS, TODOS, TREES


def own_goal(call: Call, request: OnGoal) -> Goal:
    """The goal that a request names, for a caller who owns it."""
    goal = targets.need_goal(call, request)
    if not goals.owns(call.caller, goal):
        raise goals.not_yours(call.caller, goal)
    targets.check_cas(call, request.cas, goal)
    return goal


def store_goal(call: Call, goal: Goal) -> Goal:
    call.tx.put(GOALS, goal)
    call.tx.goal_id = goal.id
    call.tx.about = f"goal {goal.standing}" + (f" ({goal.reason.code})" if goal.reason else "")
    return goal


class GoalChanged(Result):
    goal_id: str
    goal_status: GoalStatus
    revision: int
    scope: str | None = None
    previous_status: GoalStatus | None = None
    additional_turns: int | None = None


class CreateGoal(Request, frozen=True):
    objective: Text
    validation_commands: Lines | None = None
    max_turns: Count | None = None
    max_tokens: Annotated[Count, UNLISTED] | None = None
    max_seconds: Annotated[Count, UNLISTED] | None = None
    scope: Name | None = None
    scope_label: Annotated[str, Meta(max_length=64), UNLISTED] | None = None
    cas: Cas | None = None

    def fingerprint(self, call: Call) -> tuple[str, dict[str, Any]]:
        return call.name, payload(call, self) | {"objective": trim(self.objective)}


@mutation(CreateGoal, PLANNERS)
def create_goal(call: Call, request: CreateGoal) -> GoalChanged:
    """Start a goal, which you then own. One may be open per scope."""
    tx, settings = call.tx, call.settings
    if not fits(objective := trim(request.objective), MAX_OBJECTIVE):
        raise invalid("objective", f"An objective has 1 to {MAX_OBJECTIVE} characters.")
    for command in (commands := tidy(request.validation_commands)):
        check_runnable(command)
    scope = targets.resolve_scope(call, request.scope) or "local"
    cas.check_revisions(request.cas, 0, None)
    if other := tx.first(GOALS, "open_scope = ?", scope):
        step = "Finish it, pass another scope such as agent, or ask the user to run `goalroom goal clear`."
        raise Refusal("goal_already_active", f"{other.id} is still {other.status} in {scope}.", step)
    turns = request.max_turns or (1 if settings.activation == "manual" else settings.max_turns)
    goal = Goal(
        id=f"goal_{os.urandom(6).hex()}",
        objective=objective,
        scope=scope,
        scope_label=request.scope_label,
        owner=None if call.caller.is_user else call.caller.name,
        by_user=call.caller.is_user,
        base=call.outside(workspace.git.head, call.place),
        checks=commands,
        loop=Loop(True, turns, custom_max_turns=request.max_turns is not None),
        budget=Budget(request.max_tokens, request.max_seconds),
        seq=tx.seq,
        created_at=tx.now,
        updated_at=tx.now,
    )
    store_goal(call, goal)
    tx.put(TREES, Tree(goal.id))
    call.session.bind_inbound(tx, goal.id)
    tx.about = shorten(objective)
    return GoalChanged(goal.id, goal.status, goal.revision, None if scope == "local" else scope)


class Summary(Part):
    total: int
    done: int
    skipped: int
    open: int
    blocked: int
    progress: float

    @classmethod
    def of(cls, tree: Tree) -> "Summary":
        done, skipped, closed = tree.count("done"), tree.count("skipped"), tree.count(*CLOSED)
        progress = closed / tree.total if tree.total else 0.0
        return cls(tree.total, done, skipped, tree.total - closed, tree.count("blocked"), progress)


class Titled(TodoRef):
    title: str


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
        GOALS, "seq < ? AND standing <> 'cleared'", request.cursor or tx.seq, order="seq DESC", limit=30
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
    shown = min(page_of(rows), 29)
    total = tx.count(GOALS) - tx.count(GOALS, "standing = 'cleared'")
    cursor = found[shown - 1].seq if shown < len(found) else None
    active = tx.count(GOALS, "open_scope IS NOT NULL")
    return GoalList(active, total, rows[:shown], cursor, status="ok" if total else "no_goal")


class PauseGoal(OnGoal, frozen=True):
    pause_reason: Text
    reason_code: GivenCode | None = None

    def fingerprint(self, call: Call) -> tuple[str, dict[str, Any]]:
        return "update_goal", payload(call, self)


@mutation(PauseGoal, PLANNERS, listed=False)
def pause_goal(call: Call, request: PauseGoal) -> GoalChanged:
    """Pause the goal and stop its loop."""
    goal = own_goal(call, request)
    reason = reasons.require(request.pause_reason, request.reason_code)
    paused = store_goal(call, goals.pause(goal, call.tx.now, reason))
    call.tell(goal.owner, "goal paused", request.pause_reason)
    return GoalChanged(goal.id, paused.status, paused.revision, previous_status=goal.status)


class ResumeGoal(OnGoal, frozen=True):
    resume_reason: Text
    additional_turns: Count | None = None


@mutation(ResumeGoal, PLANNERS)
def resume_goal(call: Call, request: ResumeGoal) -> GoalChanged:
    """Make a halted goal active again."""
    goal = own_goal(call, request)
    resumed, added = goals.resume(goal, call.tx.now, request.additional_turns, by_user=call.caller.is_user)
    reasons.require(request.resume_reason)
    if resumed.failed_reviews >= call.settings.max_failed_reviews:
        step = "Ask the user to run `goalroom goal resume`, which allows more reviews."
        raise Refusal("review_limit", f"This goal has failed {goal.failed_reviews} reviews.", step, NEVER)
    store_goal(call, resumed)
    call.tell(goal.owner, "goal resumed", request.resume_reason)
    return GoalChanged(goal.id, resumed.status, resumed.revision, None, goal.status, added)


class ClearGoal(OnGoal, frozen=True):
    def fingerprint(self, call: Call) -> tuple[str, dict[str, Any]]:
        return "update_goal", payload(call, self) | {"clear": True}


@mutation(ClearGoal, PLANNERS, listed=False)
def clear_goal(call: Call, request: ClearGoal) -> GoalChanged:
    """Put away the open goal, or else the latest complete one. The log keeps its history."""
    latest = targets.latest_goal(call, request)
    goal = own_goal(call, replace(request, goal_id=latest.id) if latest else request)
    # Starting again under a new goal would shed every check and review that this one has gathered.
    if not call.caller.is_user and (
        goal.by_user or goal.proposal or goal.checks or _has_sealed_todo(call, goal)
    ):
        message = "Only the user may clear a goal that is theirs, has checks, or has work under review."
        raise Refusal("user_only", message, "Ask the user to run `goalroom goal clear`.", NEVER)
    cleared = replace(goal, cleared=True, revision=goal.revision + 1, updated_at=call.tx.now)
    store_goal(call, replace(cleared, loop=replace(goal.loop, enabled=False)))
    return GoalChanged(goal.id, goal.status, cleared.revision)


def _has_sealed_todo(call: Call, goal: Goal) -> bool:
    return any(todo.sealed for todo in call.tx.find(TODOS, "goal_id = ?", goal.id))


class AssignGoal(OnGoal, frozen=True):
    seat: Name


@mutation(AssignGoal, ONLY_USER, listed=False)
def assign_goal(call: Call, request: AssignGoal) -> GoalChanged:
    """Make a lead or an orchestrator the goal's owner."""
    goal = own_goal(call, request)
    goals.check_not_frozen(goal)
    if (seat := need_seat(call.tx, request.seat)).role not in LEADERS:
        raise invalid("seat", f"{seat.name} is a {seat.role}.", "Name a lead or an orchestrator.")
    store_goal(call, replace(goal, owner=seat.name))
    call.tx.about = f"goal assigned to {seat.name}"
    return GoalChanged(goal.id, goal.status, goal.revision)


Amount = Annotated[float, Meta(ge=-1e15, le=1e15)]


class AccountTurn(OnGoal, frozen=True):
    tokens: Amount = 0
    seconds: Amount = 0
    cost: Amount = 0
    auto: bool = False
    stop_reason: StopReason = "stop"


@mutation(AccountTurn, PLANNERS, listed=False)
def account_turn(call: Call, request: AccountTurn) -> GoalChanged:
    """Add a finished turn to an active goal's usage, and halt the goal if it was aborted or is spent."""
    goal = own_goal(call, request)
    counted = goals.account_turn(
        goal,
        call.tx.now,
        tokens=request.tokens,
        seconds=request.seconds,
        cost=request.cost,
        auto=request.auto,
        stop=request.stop_reason,
    )
    if counted != goal:
        store_goal(call, counted)
    return GoalChanged(goal.id, counted.status, counted.revision)
