"""A team's processes on this machine: looking at them, and ending them."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from goalroom.core.teamwork.supervision import Sight, State, state_of
from goalroom.core.teamwork.teams import Member, Team
from goalroom.live import pulse
from goalroom.ops.base.declare import Operation, R
from goalroom.ops.base.session import Session
from goalroom.ops.teamwork.teams import SeatFacts, TeamView, get_team
from goalroom.store import locks
from goalroom.team import keeper

POLL_S = 0.02
_STOP_S = 4 * keeper.GRACE_S


def ask(session: Session, operation: Operation[..., R], **arguments: object) -> R:
    given = {name: value for name, value in arguments.items() if value is not None}
    result = session.call(operation.name, given)
    assert isinstance(result, operation.result)
    return result


def wait_for(condition: Callable[[], object], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not (holds := bool(condition())) and time.monotonic() < deadline:
        time.sleep(POLL_S)
    return holds


class Seen(NamedTuple):
    member: Member
    facts: SeatFacts
    sight: Sight
    state: State


class Crew:
    """A process counts as alive only while it holds its lock, so no id here can be a stranger's."""

    def __init__(self, session: Session, name: str) -> None:
        self.session = session
        self.name = name
        self.folder = os.path.join(session.place.state, "run", "teams", name)
        self.supervisor_lock = os.path.join(self.folder, "supervisor")

    def lock_of(self, seat: str) -> str:
        return os.path.join(self.folder, f"{seat}.lock")

    def is_running(self, seat: str) -> bool:
        return locks.is_held(self.lock_of(seat))

    def running(self) -> list[str]:
        files = os.listdir(self.folder) if os.path.isdir(self.folder) else []
        seats = (file.removesuffix(".lock") for file in files if file.endswith(".lock"))
        return sorted(filter(self.is_running, seats))

    @property
    def is_supervised(self) -> bool:
        return locks.is_held(self.supervisor_lock)

    def view(self, goal_id: str | None = None, after: int | None = None) -> TeamView:
        scope = None if goal_id else "local"
        return ask(self.session, get_team, name=self.name, goal_id=goal_id, scope=scope, after=after)

    def look(self, team: Team, goal_id: str | None, after: int | None = None) -> tuple[TeamView, list[Seen]]:
        # Locks are read first, so that the view has all that an agent did before it ended.
        running = self.running()
        view = self.view(goal_id, after)
        seats = zip(team.members, view.seats, strict=True)
        return view, [self._see(team, member, facts, member.name in running) for member, facts in seats]

    def _see(self, team: Team, member: Member, facts: SeatFacts, running: bool) -> Seen:
        beat = pulse.read(self.session.place.state, member.name)
        trace = None if running else keeper.read_trace(self.lock_of(member.name))
        silent_s = facts.silent_ms / 1000
        sight = Sight(
            running=running,
            exit_code=trace.exit_code if trace else None,
            # For a host the handshake is a hook, since a server without hooks guards nothing.
            greeted=beat.doing != "unhooked" if beat else facts.has_acted and member.host is None,
            resting=beat is not None and beat.doing == "resting",
            silent_s=min(silent_s, time.time() - beat.at / 1000) if beat else silent_s,
            debts=frozenset(debt.key for debt in facts.debts),
            unhooked=beat is not None and beat.doing == "unhooked",
        )
        return Seen(member, facts, sight, state_of(sight, team.limits))

    def stop(self, seats: Iterable[str]) -> None:
        _dismiss([self.lock_of(seat) for seat in seats], _STOP_S)

    def stop_supervisor(self) -> None:
        _dismiss([self.supervisor_lock], 2 * _STOP_S)


def _dismiss(lock_paths: list[str], patience_s: float) -> None:
    for number in signal.SIGTERM, signal.SIGKILL:
        for path in filter(locks.is_held, lock_paths):
            if trace := keeper.read_trace(path):
                with suppress(ProcessLookupError):
                    os.kill(trace.pid, number)
        if wait_for(lambda: not any(map(locks.is_held, lock_paths)), patience_s):
            return
