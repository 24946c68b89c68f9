"""From a host's session or subagent to its seat."""

from contextlib import closing

from goalroom.hosts.events import Identity
from goalroom.hosts.known import Host
from goalroom.ops.base.session import Session
from goalroom.store.store import Store
from goalroom.workspace.place import Place


def agent_id(host: Host, who: Identity) -> str:
    return ":".join(filter(None, (host.NAME, who.session, who.subagent)))


def parent_seat(host: Host, place: Place, store: Store, who: Identity) -> str | None:
    """The seat of a subagent's session, which another process may be serving."""
    agent = agent_id(host, Identity(who.session))
    with closing(Session(place, store=store, agent=agent, host=host.NAME)) as session:
        session.occupy()
        return session.seat
