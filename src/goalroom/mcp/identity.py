"""Which session an MCP call belongs to."""

import os
from contextlib import suppress

from goalroom.core.refusal import Refusal
from goalroom.core.seats import Role
from goalroom.ops.base import lineage
from goalroom.ops.base.session import Session
from goalroom.workspace.place import Place

HOSTS = {"claude-code": "claude", "codex-mcp-client": "codex", "pi": "pi"}
_LAUNCHERS = frozenset({"uv", "uvx", "env", "sh", "dash", "bash", "zsh"})


class Identity:
    def __init__(self, place: Place, seat: str | None) -> None:
        self._anchor: lineage.Anchor | None = None
        above = lineage.nearest(place.state)
        if os.environ.get("GOALROOM_CHECK") or (above and above[0].pid != _host_pid()):
            # An agent that starts a server of its own does not become someone else by it.
            self._session = Session.for_process(place, seat)
            return
        self._session = Session(place, seat=seat, agent=f"mcp:{os.urandom(8).hex()}", leased=True)
        if seat:
            self._session.occupy()

    @property
    def seat(self) -> str | None:
        return self._session.seat

    def role(self, client: str | None) -> Role:
        with suppress(Refusal):  # The tools are still listed, so that a call can say what is wrong.
            return self.session(client).caller().role
        return "lead"

    def session(self, client: str | None) -> Session:
        session = self._session
        if client in HOSTS and session.leased and not self._anchor:
            session.host = HOSTS[client]
            self._anchor = lineage.Anchor(
                session.place.state, lineage.Above(_host_pid(), session.agent, session.seat, session.host)
            )
        return session

    def close(self) -> None:
        if self._anchor:
            self._anchor.release()
        self._session.close()


def _host_pid() -> int:
    import psutil

    return next(
        (parent.pid for parent in psutil.Process().parents() if parent.name() not in _LAUNCHERS), os.getppid()
    )
