"""Reading the wait graph out of the store. Each source has a limit, so its cost is flat."""

import shlex
from collections.abc import Iterator
from itertools import islice

from goalroom.core.coordination.boundaries import recovery
from goalroom.core.coordination.waits import Graph, Standing, Wait
from goalroom.core.ownership.merges import RETURNED, WAY_ON, Candidate
from goalroom.core.paths import listed
from goalroom.core.plan_text import shorten
from goalroom.core.planning.goals import RESUMABLE, Goal
from goalroom.core.planning.todos import IN_HAND, Queue, Todo
from goalroom.core.records import replace
from goalroom.core.refusal import Refusal
from goalroom.core.review import checks
from goalroom.core.review.freshness import MEANING
from goalroom.core.seats import ANYONE, USER
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import Request, query
from goalroom.ops.base.results import Result
from goalroom.ops.coordination import board_state
from goalroom.ops.coordination.goal_room import superior
from goalroom.ops.planning.plan import first_in
from goalroom.ops.review import obstacles
from goalroom.ops.review.gate import gate_of
from goalroom.ops.review.oracles import oracles_of
from goalroom.store.tables.board import BOUNDARIES
from goalroom.store.tables.goal_room import REQUESTS
from goalroom.store.tables.goals import ATTEMPTS, GOALS, TODOS
from goalroom.store.tables.messages import open_questions
from goalroom.store.tables.pools import ASSIGNMENTS, CANDIDATES
from goalroom.store.tables.project import SEATS
from goalroom.store.tables.teams import STINTS

MAX_GOALS = 16
MAX_PER_SOURCE = 64
_TO_MEND = (*RETURNED, "rejected")
_NEXT_DECISION = {"queued": "approve", "needs_oracle": "pass", "approved": "apply"}
_TAKERS: dict[Queue, str] = {"agent": "the goal's owner", "subagent": "a worker"}


def graph(call: Call) -> Graph:
    """Every wait in the project. Call it inside a transaction."""
    waits = [*board_state.declared_waits(call.tx), *_questions(call)]
    for goal in open_goals(call):
        for source in (_goal, _todos, _user_todos, _requests, _merges):
            waits += source(call, goal)
    return Graph(wait for wait in waits if wait.waiter != wait.on or wait.on == USER)


def standing(call: Call, seat: str) -> Standing:
    found = graph(call).standing(seat)
    # No release will ever come from a holder that is gone, so its waiter has to act.
    for wait in found.waits:
        boundary = call.tx.get(BOUNDARIES, wait.on) if wait.kind in ("action", "boundary") else None
        if boundary and board_state.is_gone(call, boundary):
            found.owes.append(replace(wait, what=f"{wait.what}, but it is gone", settle=recovery(wait.on)))
    return found


def needs_you(call: Call, waits: Graph) -> list[Wait]:
    """Waits on the user, and waits on a seat that has ended. One item for each command."""
    # Starting a team again resumes its paused goal and fills its seats, so it stands for all of that.
    down = [goal for goal in open_goals(call) if team_is_down(call, goal)]
    paused = {goal.id for goal in down if goal.status == "paused"}
    found = [wait for wait in waits.waits if wait.on == USER and wait.ref not in paused]
    ended = [seat for seat in _ended(call, waits) if not (down and call.tx.get(STINTS, seat))]
    for wait in waits.waits:
        if wait.on in ended and wait.by_user:
            what = f"step in, since {wait.on} has ended and cannot {wait.what}"
            found.append(replace(wait, on=USER, what=what, settle=wait.by_user))
    for goal in down:
        what = "start the team again, which is down"
        found.append(Wait(USER, USER, "decision", goal.id, what, "goalroom run --resume", goal.updated_at))
    return list({wait.settle: wait for wait in found}.values())


def team_is_down(call: Call, goal: Goal) -> bool:
    return bool(goal.owner and _has_ended(call, goal.owner) and call.tx.get(STINTS, goal.owner))


def _ended(call: Call, waits: Graph) -> list[str]:
    return sorted(seat for seat in {wait.on for wait in waits.waits} if _has_ended(call, seat))


def _has_ended(call: Call, name: str) -> bool:
    seat = call.tx.get(SEATS, name)
    return seat is not None and seat.epoch > 0 and not call.store.engine.is_held(name)


def open_goals(call: Call) -> list[Goal]:
    return call.tx.find(GOALS, "open_scope IS NOT NULL", order="open_scope", limit=MAX_GOALS)


def command_for(goal: Goal, words: str) -> str:
    return f"goalroom {words}" + ("" if goal.scope == "local" else f" --goal {goal.id}")


def _questions(call: Call) -> Iterator[Wait]:
    for asked in open_questions(call.tx):
        settle = "goalroom listen" if asked.receiver == USER else f"zpeer_reply msgId={asked.id}"
        yield Wait(
            asked.sender, asked.receiver, "question", asked.id, f"answer {asked.id}", settle, asked.sent_at
        )


def _requests(call: Call, goal: Goal) -> Iterator[Wait]:
    for request in call.tx.find(
        REQUESTS, "goal_id = ? AND state = 'open'", goal.id, order="post", limit=MAX_PER_SOURCE
    ):
        what = f"decide {request.terms.command or request.kind} {request.id}"
        by_user = f"goalroom board decide {request.id} approve"
        settle = by_user if request.decider == USER else f"decide_request request_id={request.id}"
        yield Wait(
            request.requester,
            request.decider,
            "request",
            request.id,
            what,
            settle,
            request.created_at,
            by_user,
        )


def _goal(call: Call, goal: Goal) -> Iterator[Wait]:
    owner, since = goal.owner or USER, goal.updated_at

    def on_user(what: str, words: str) -> Wait:
        return Wait(owner, USER, "decision", goal.id, what, command_for(goal, words), since)

    can_resume = goal.status == "oracle_failed" and goal.failed_reviews < call.settings.max_failed_reviews
    if goal.status in RESUMABLE and not can_resume:
        cause = f" ({goal.reason.code})" if goal.reason else ""
        yield on_user(f"resume the goal, which is {goal.status}{cause}", "goal resume")
    elif goal.status == "ready_for_oracle" and obstacles.lacks_checks(call, goal):
        yield on_user("review the goal, which has no check", "review")
    elif goal.status == "ready_for_oracle" and goal.decision is None:
        if oracles := oracles_of(call, goal.owner):
            settle = "get_review_packet, then record_goal_oracle"
            yield Wait(
                owner,
                oracles[0],
                "review",
                goal.id,
                "review the goal",
                settle,
                since,
                command_for(goal, "review"),
            )
        elif goal.owner is None or _has_ended(call, owner):  # Otherwise it can start a fresh subagent.
            yield on_user("review the goal", "review")
    yield from _approvals(call, owner, goal.id, goal.checks, since)


def _approvals(call: Call, seat: str, ref: str, commands: tuple[str, ...], since: int) -> Iterator[Wait]:
    for command in commands:
        try:
            checks.check_approved([command], call.settings.approved_checks)
        except Refusal:
            settle = f"goalroom check allow {shlex.quote(command)}"
            yield Wait(seat, USER, "decision", ref, f"approve the check `{shorten(command)}`", settle, since)


def _with_status(call: Call, goal: Goal, *statuses: str) -> Iterator[Todo]:
    for status in statuses:
        yield from call.tx.find(
            TODOS, "goal_id = ? AND status = ?", goal.id, status, order="position", limit=MAX_PER_SOURCE
        )


def _name(todo: Todo) -> str:
    return f"TODO {todo.path} ({shorten(todo.title)})"


def _todos(call: Call, goal: Goal) -> Iterator[Wait]:
    tx = call.tx
    for todo in _with_status(call, goal, *IN_HAND):
        holder, since = todo.holder or goal.owner or USER, todo.updated_at
        yield from _approvals(call, holder, todo.id, todo.validation_commands, since)
        for needed in (tx.need(TODOS, on) for on in todo.depends_on[:MAX_PER_SOURCE] if todo.waiting):
            if needed.is_open:
                on = USER if needed.queue == "user" else needed.holder or goal.owner or USER
                settle = (
                    command_for(goal, f"todo done {needed.path}")
                    if on == USER
                    else f"finish TODO {needed.path}"
                )
                yield Wait(holder, on, "dependency", needed.id, f"finish {_name(needed)}", settle, since)
        if todo.status == "delegated" and todo.assignee:
            settle = f"start_goal_todo todo_path={todo.path}, then return_goal_todo_claim"
            parent = tx.need(ATTEMPTS, todo.attempt_id).parent
            by_user = command_for(goal, f"todo delegate {todo.path} SEAT")
            yield Wait(parent, holder, "todo", todo.id, f"finish {_name(todo)}", settle, since, by_user)
        elif todo.status == "claim_returned":
            yield from _claim(call, goal, todo, holder)


def _claim(call: Call, goal: Goal, todo: Todo, holder: str) -> Iterator[Wait]:
    attempt = call.tx.need(ATTEMPTS, todo.attempt_id)
    by_user = command_for(goal, f"review {todo.path}")
    on, then = attempt.parent, "accept_goal_todo_claim or reject_goal_todo_claim"
    if todo.asks_user:
        on = USER
    elif attempt.policy == "oracle_required" and attempt.validation is None:
        oracles = oracles_of(call, attempt.parent)
        on = oracles[0] if oracles else on
        then = "validate_goal_todo_claim" + ("" if oracles else ", both by a fresh subagent")
    elif (merge := _latest_merge(call, goal, holder)) and (
        merge.is_held_up or merge.status in (*_TO_MEND, "needs_oracle")
    ):
        return  # The merge has to move first, and the parent should not be pressed to accept without it.
    settle = by_user if on == USER else f"get_review_packet todo_path={todo.path}, then {then}"
    for waiter in dict.fromkeys((holder, attempt.parent)):
        yield Wait(waiter, on, "review", todo.id, f"review {_name(todo)}", settle, todo.updated_at, by_user)


def _user_todos(call: Call, goal: Goal) -> Iterator[Wait]:
    for todo in call.tx.find(
        TODOS, "goal_id = ? AND queue = 'user'", goal.id, order="rank", limit=MAX_PER_SOURCE
    ):
        if todo.status == "claim_returned":
            continue
        cause = f": {todo.reason.code}" if todo.reason else ""
        what, words = (
            (f"settle {_name(todo)}{cause}", "hand-back") if todo.asks_user else (f"do {_name(todo)}", "done")
        )
        settle = command_for(goal, f"todo {words} {todo.path}")
        yield Wait(goal.owner or USER, USER, "decision", todo.id, what, settle, todo.updated_at)


def _latest_merge(call: Call, goal: Goal, seat: str) -> Candidate | None:
    return call.tx.first(CANDIDATES, "goal_id = ? AND seat = ?", goal.id, seat, order="seq DESC")


def _merges(call: Call, goal: Goal) -> Iterator[Wait]:
    for own in call.tx.find(ASSIGNMENTS, "goal_id = ?", goal.id):
        if not (merge := _latest_merge(call, goal, own.seat)):
            continue
        parent, settle = superior(call, goal, merge.seat), WAY_ON[merge.status]
        if merge.status in _TO_MEND:
            yield Wait(
                parent, merge.seat, "todo", merge.id, f"mend merge {merge.id} ({merge.status})", settle
            )
        elif merge.is_held_up:
            what = f"commit or move your changes to {listed(merge.blocked_by)}, which a merge would overwrite"
            for waiter in dict.fromkeys((merge.seat, parent)):
                yield Wait(
                    waiter, USER, "decision", merge.id, what, command_for(goal, f"pool apply {merge.id}")
                )
        elif verb := _NEXT_DECISION.get(merge.status):
            on = next(iter(oracles_of(call, parent)), parent) if verb == "pass" else parent
            what = f"{'review' if verb == 'pass' else verb} merge {merge.id}"
            by_user = command_for(goal, f"pool {verb} {merge.id}")
            for waiter in dict.fromkeys((merge.seat, parent)):
                yield Wait(
                    waiter, on, "review", merge.id, what, by_user if on == USER else settle, 0, by_user
                )


def _remarks(call: Call, goal: Goal) -> Iterator[str]:
    """What holds a goal up without being one seat's wait on another. Only this part asks git."""
    tree = targets.tree_of(call, goal)
    if goal.owner is None:
        assign = command_for(goal, "goal assign SEAT")
        yield f"The goal has no owner. Start an agent and ask it to take_seat, or run `{assign}`."
    elif _has_ended(call, goal.owner) and not team_is_down(call, goal):
        yield f"The goal's owner, {goal.owner}, has ended. Start an agent and ask it to take_seat."
    if goal.status == "oracle_failed":
        yield "The oracle failed the goal: its owner has to resume it and fix the findings."
    elif goal.status == "ready_for_oracle" and (stale := gate_of(call, goal).stale):
        yield f"{MEANING[stale]} The goal's owner has to propose again."
    elif goal.status == "ready_for_oracle":
        yield (
            "The goal is approved: its owner has to complete it."
            if goal.decision
            else "The goal awaits an independent review."
        )
    elif goal.status == "active" and not tree.blocker_count:
        yield "Every required TODO is closed: the goal's owner has to propose completion."
    elif not tree.total:
        yield "The goal has no TODOs yet."
    for queue, takers in _TAKERS.items():
        if todo := first_in(call.tx, goal.id, queue):
            yield f"{_name(todo)} is ready for {takers}."
    for todo in islice(_with_status(call, goal, "blocked"), 5):
        cause = f" ({todo.reason.code})" if todo.reason else ""
        reopen = command_for(goal, f"todo reopen {todo.path} REASON")
        yield f"{_name(todo)} is blocked{cause}. `{reopen}` reopens it."
    for todo in islice(_with_status(call, goal, "in_progress"), 5):
        yield f"{todo.holder or 'The owner'} is on {_name(todo)}."
    for todo in islice((todo for todo in _with_status(call, goal, "delegated") if not todo.assignee), 5):
        yield f"{_name(todo)} is delegated to a subagent, which has not returned a claim."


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
    waits = graph(call)
    between = [wait for wait in waits.waits if wait.on != USER]
    return Why(
        needs_you(call, waits),
        waits.deadlocks(),
        between,
        _ended(call, waits),
        [remark for goal in open_goals(call) for remark in _remarks(call, goal)],
    )
