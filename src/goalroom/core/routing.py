"""Who may send a direct message to whom. The sender's endpoint checks all of it, then the receiver's."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from goalroom.core.messages import URGENCY, Message, Urgency
from goalroom.core.records import Record
from goalroom.core.refusal import LATER, NEVER, Refusal

USER = "user"
DEFAULT_ROOM = "default"
RATE_WINDOW_MS = 60_000

_LEADERS = ("orchestrator", "lead")

Standing = Literal["member", "observer", "none"]


class Membership(Record, frozen=True):
    room: str
    seat: str
    standing: Standing
    set_by: str


class Party(NamedTuple):
    name: str
    role: str
    parent: str | None
    standing: Standing = "member"


def standing(room: str, seat: str, membership: Membership | None) -> Standing:
    if membership:
        return membership.standing
    return "member" if room == DEFAULT_ROOM or seat == USER else "none"


def is_above(upper: Party, lower: Party) -> bool:
    if upper.name == USER:
        return lower.name != USER
    return upper.role in _LEADERS and lower.parent == upper.name


def may_talk(sender: Party, receiver: Party) -> bool:
    if receiver.name == USER:
        return sender.role in _LEADERS
    return is_above(sender, receiver) or is_above(receiver, sender)


def check_route(message: Message, sender: Party, receiver: Party) -> None:
    if not may_talk(sender, receiver):
        ask_parent = f", or ask {sender.parent}" if sender.parent else ""
        raise Refusal(
            "topology_blocked",
            f"{sender.name} cannot message {receiver.name}: "
            "direct messages pass only between an orchestrator or lead and its own children.",
            f"Use post_goal_room or send_notice{ask_parent}.",
            NEVER,
        )
    for party in (sender, receiver):
        if party.standing == "none":
            raise Refusal(
                "not_in_room",
                f"{party.name} is not in room {message.room}.",
                "Leave roomId out, or have the seat added with set_room.",
            )
    if sender.standing == "observer":
        raise Refusal(
            "observer_cannot_send",
            f"{sender.name} only observes room {message.room}.",
            "Use post_goal_room, or have the seat made a member with set_room.",
            LATER,
        )
    if message.urgency == "force" and not is_above(sender, receiver):
        raise Refusal("force_blocked", "Force goes only from a parent to its child.", "Send it as urgent.")
    if message.urgency == "force" and not message.reason_hash:
        raise Refusal(
            "force_reason_required", "Force needs a reason.", "Give `reason`, or send it as urgent."
        )


def force_not_local(receiver: str) -> Refusal:
    return Refusal(
        "force_not_local",
        f"Force needs a local socket, and {receiver} is reached over the network.",
        "Send it as urgent.",
    )


def counted_with(urgency: Urgency) -> list[Urgency]:
    """The limits that a message uses up: every message counts toward the normal one."""
    return [limit for limit in URGENCY if limit in ("normal", urgency)]


def check_rate(message: Message, oldest: Mapping[Urgency, int | None], now: int) -> None:
    """`oldest` has, for each limit of N a minute, when the sender's Nth latest such message went."""
    for urgency, sent_at in oldest.items():
        if sent_at is not None and (wait_ms := sent_at + RATE_WINDOW_MS - now) > 0:
            which = "" if urgency == "normal" else f"{urgency} "
            raise Refusal(
                "rate_limited",
                f"{message.sender} has used up its {which}messages for this minute.",
                f"Send it in {wait_ms // 1000 + 1} s.",
                LATER,
            )


def check_not_repeated(message: Message, previous: Message | None, now: int) -> None:
    if (
        previous
        and previous.is_open
        and now < min(previous.sent_at + RATE_WINDOW_MS, previous.expires_at)
        and (previous.receiver, previous.room, previous.urgency, previous.task_hash)
        == (message.receiver, message.room, message.urgency, message.task_hash)
    ):
        raise Refusal(
            "duplicate_message",
            f"{message.receiver} already has this message as {previous.id}.",
            "Call await_messages for the answer.",
            LATER,
            msgId=previous.id,
        )


def check_may_set(
    caller: Party, seat: Party, room: str, wanted: Standing, current: Membership | None
) -> None:
    """A leader sets its own and its children's standing, but cannot undo what was set from above."""
    if caller.name != seat.name and not is_above(caller, seat):
        raise Refusal("forbidden", f"{seat.name} is not your child.", "Ask its parent or the user.", NEVER)
    if current and caller.name != USER and current.set_by in (USER, caller.parent):
        raise Refusal(
            "forbidden", f"{current.set_by} set this standing.", f"Ask {current.set_by} to change it.", NEVER
        )
    if room == DEFAULT_ROOM and wanted == "none":
        raise Refusal("last_room", "No seat leaves the default room.", "Make it an observer there instead.")
