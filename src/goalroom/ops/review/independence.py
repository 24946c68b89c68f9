"""Whether the caller had a hand in what it would judge."""

from goalroom.core.paths import listed, within
from goalroom.core.planning.goals import Goal
from goalroom.core.planning.todos import Todo
from goalroom.core.review import authorship
from goalroom.core.review.claims import Attempt
from goalroom.ops.base.call import Call
from goalroom.store.tables.goals import AUTHORS, EDITS


def check_goal(call: Call, goal: Goal) -> None:
    caller = call.caller
    if caller.is_user:
        return
    edited = edited_by(call, goal, caller.name, caller.agent)
    if edited or any(call.tx.get(AUTHORS, goal.id, party) for party in caller.parties):
        how = f"edited {listed(edited)} for this goal" if edited else "worked on this goal"
        raise authorship.self_review(caller, how, "record_goal_oracle", "goalroom review")


def check_claim(call: Call, goal: Goal, todo: Todo, attempt: Attempt) -> None:
    caller, paths = call.caller, attempt.claim.paths if attempt.claim else ()
    if caller.is_user:
        return
    edited = [p for p in edited_by(call, goal, caller.name, caller.agent) if not paths or within(paths, p)]
    ties = {
        f"edited {listed(edited)} in this claim": bool(edited),
        f"worked on TODO {todo.path}": not set(caller.parties).isdisjoint(todo.authors),
        "settles this claim": caller.name in (attempt.parent, goal.owner),
    }
    if how := next((how for how, holds in ties.items() if holds), None):
        raise authorship.self_review(caller, how, "validate_goal_todo_claim", f"goalroom review {todo.path}")


def edited_by(call: Call, goal: Goal, seat: str, agent: str | None, since: int = 0) -> list[str]:
    """The paths that hooks saw a seat, or the agent in it, write during a goal."""
    since = max(since, goal.seq)
    edits = call.tx.find(EDITS, "seat = ? AND seq >= ?", seat, since)
    if agent:
        edits += call.tx.find(EDITS, "agent = ? AND seq >= ?", agent, since)
    return sorted({edit.path for edit in edits})
