"""Charging what an agent spends to its team's goal."""

from contextlib import closing

from goalroom.core.planning.goals import StopReason, owns
from goalroom.core.teamwork.briefing import halt_notice
from goalroom.ops.base.call import Call
from goalroom.ops.base.session import Session
from goalroom.ops.planning.goals import account_turn
from goalroom.ops.teamwork.briefing import team_goal
from goalroom.store.tables.goals import GOALS


def charge(
    session: Session,
    *,
    tokens: int,
    cost: float,
    seconds: int,
    auto: bool = False,
    ending: StopReason = "stop",
) -> str:
    """The whole team's tokens count. Time, turns and aborts count only if they are the owner's.

    If this halts the goal, returns what to tell the user.
    """
    call = Call(session, "loop")
    with call.reading():
        goal = team_goal(call)
    if not (goal and goal.status == "active"):
        return ""
    spent = {"goal_id": goal.id, "tokens": tokens, "cost": cost}
    if owns(call.caller, goal):
        session.ask(account_turn, **spent, seconds=seconds, auto=auto, stop_reason=ending)
    elif tokens:
        with closing(Session(session.place, store=session.store, seat=goal.owner)) as owner:
            owner.ask(account_turn, **spent)
    with call.reading() as tx:
        return halt_notice(tx.need(GOALS, goal.id))
