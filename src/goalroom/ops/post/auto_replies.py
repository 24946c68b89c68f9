"""Answers that the model did not send itself: a turn's last words, and a stopped goal's blocker."""

from collections.abc import Callable
from contextlib import suppress

from goalroom.core.post.messages import BLOCKER, GOAL_ENDINGS, Message
from goalroom.core.post.routing import is_above
from goalroom.core.records import replace
from goalroom.core.refusal import Refusal
from goalroom.ops.post import guards
from goalroom.ops.post.endpoint import Endpoint
from goalroom.ops.post.recording import record
from goalroom.store.tables.goals import GOALS
from goalroom.store.tables.messages import MESSAGES
from goalroom.store.transaction import Transaction

Reply = Callable[[str, str], Message]
"""Sends a text in answer to the message with an id."""


def bind(tx: Transaction, endpoint: Endpoint, goal_id: str) -> None:
    """Tie the latest request from above, if it is still open, to the goal that it led to."""
    requests = _from_turn(tx, endpoint, above_only=True)
    if requests and (latest := requests[-1]).goal_id is None:
        stored = record(tx, latest, "accepted")  # Its own commit may still be under way.
        tx.put(MESSAGES, replace(stored, goal_id=goal_id))
        endpoint.bound.add(latest.id)


def end_turn(endpoint: Endpoint, reply: Reply, text: str, msg_id: str | None, failed: bool) -> str:
    """What was sent, or why nothing was."""
    endpoint.flush()
    blocked = send_blockers(endpoint, reply)
    with endpoint.recorder.store.read() as tx:
        meant = {msg_id} if msg_id else answerable(tx, endpoint)
    endpoint.turn.clear()
    if len(meant) > 1:
        return "ambiguous_inbound"
    if not meant:
        return "blocker_sent" if blocked else "goal_open" if endpoint.bound else "no_active_inbound"
    if failed:
        return "assistant_error"
    if not text.strip():
        return "empty_response"
    return "blocker_sent" if reply(meant.pop(), text).kind == BLOCKER else "sent"


def send_blockers(endpoint: Endpoint, reply: Reply) -> bool:
    """Tell whoever waits on a goal that has stopped short. Says whether anyone was told."""
    sent = False
    for msg_id in endpoint.bound.copy():
        with endpoint.recorder.store.read() as tx:
            asked = tx.get(MESSAGES, msg_id)
            goal = tx.get(GOALS, asked.goal_id) if asked and asked.goal_id else None
        if asked and not asked.is_open:
            endpoint.bound.discard(msg_id)
        elif goal and GOAL_ENDINGS.get(goal.standing) == BLOCKER:
            with suppress(Refusal):  # The asker is away: the next call or turn tries again.
                reply(msg_id, f"Goal {goal.id} is {goal.standing}, and not complete.")
                sent = True
    return sent


def answerable(tx: Transaction, endpoint: Endpoint) -> set[str]:
    """The messages that a turn's last words could be meant for."""
    bound = filter(None, (tx.get(MESSAGES, msg_id) for msg_id in endpoint.bound.copy()))
    found = set()
    for asked in (*_from_turn(tx, endpoint), *bound):
        with suppress(Refusal):  # Its goal is still open.
            if guards.answer_kind(tx, asked) != BLOCKER:
                found.add(asked.id)
    return found


def _from_turn(tx: Transaction, endpoint: Endpoint, *, above_only: bool = False) -> list[Message]:
    """The open messages of this turn that look for an answer. A child's passing note does not."""
    own = guards.party(tx, endpoint.seat)
    current = (tx.get(MESSAGES, asked.id) or asked for asked in endpoint.turn.copy())
    return [
        asked
        for asked in current
        if (asked.is_open or asked.state == "sent")
        and asked.expires_at > tx.now
        and (is_above(guards.party(tx, asked.sender), own) or (asked.is_question and not above_only))
    ]
