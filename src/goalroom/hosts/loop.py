"""The continuation loop: what an agent's turns cost, and whether it gets another."""

import time
from dataclasses import dataclass, field

from goalroom import workspace
from goalroom.core.planning.goals import StopReason
from goalroom.core.teamwork import briefing
from goalroom.hosts.events import Reply
from goalroom.ops.base.session import Session
from goalroom.ops.teamwork.briefing import situation
from goalroom.ops.teamwork.spending import charge

ACCOUNT_EVERY_S = 30
ACCOUNT_EVERY_TOKENS = 20_000
STALLED = "Goalroom: the last turn changed nothing, so the goal waits for you."


@dataclass
class Turn:
    automatic: bool
    id: str = ""
    began: float = field(default_factory=time.monotonic)
    last_seen: float = field(default_factory=time.monotonic)
    tokens: int = 0
    cost: float = 0.0
    failed: bool = False
    """The latest request to the model did."""


class Loop:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._prompted_at: object = None
        self._reminded: set[str] = set()
        self._spare_seconds = 0.0

    def account(self, turn: Turn, ending: StopReason) -> str:
        """Charge a finished turn to the goal. If that halts the goal, returns what to tell the user."""
        seconds, self._spare_seconds = divmod(self._spare_seconds + turn.last_seen - turn.began, 1)
        return self._charge(turn, int(seconds), auto=turn.automatic, ending=ending)

    def account_so_far(self, turn: Turn) -> str:
        """One turn can last for hours, and a budget must not wait for its end."""
        if time.monotonic() - turn.began < ACCOUNT_EVERY_S and turn.tokens < ACCOUNT_EVERY_TOKENS:
            return ""
        seconds, turn.began = int(turn.last_seen - turn.began), turn.last_seen
        return self._charge(turn, seconds)

    def _charge(self, turn: Turn, seconds: int, *, auto: bool = False, ending: StopReason = "stop") -> str:
        tokens, cost, turn.tokens, turn.cost = turn.tokens, turn.cost, 0, 0.0
        return charge(self._session, tokens=tokens, cost=cost, seconds=seconds, auto=auto, ending=ending)

    def rearm(self) -> None:
        """The user spoke, which is a change."""
        self._prompted_at = None

    def decide(self) -> Reply:
        now, notice = situation(self._session), ""
        if now.plan and (prompt := briefing.continuation(now)):
            state = now.plan.goal.revision, now.plan.tree.revision, now.standing.owes, self._content()
            if state != self._prompted_at:
                self._prompted_at = state
                return Reply(proceed=prompt)
            notice = STALLED
        loose_ends = briefing.reminders(now)
        fresh = [text for key, text in loose_ends.items() if key not in self._reminded]
        self._reminded.update(loose_ends)
        return Reply(proceed="[goalroom] " + "\n".join(fresh)) if fresh else Reply(notice=notice)

    def _content(self) -> str:
        return workspace.content.snapshot(self._session.place)
