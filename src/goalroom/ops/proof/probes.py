"""Every probe: first those of this project, then the drills. A probe fails by raising a Refusal."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from goalroom.core.paths import listed
from goalroom.core.refusal import LATER, Refusal
from goalroom.ops.base.session import Session
from goalroom.ops.post.recording import ledger_folder
from goalroom.ops.proof import safety
from goalroom.ops.proof.drills import DRILLS
from goalroom.ops.proof.rehearsal import rehearse
from goalroom.ops.upkeep import fsck
from goalroom.store import ledgers


class Probe(NamedTuple):
    name: str
    claim: str
    run: Callable[[], None]


def store_intact(session: Session) -> None:
    """The hash chain holds, and each record is what the log gives."""
    fsck(session)


def ledgers_body_free(session: Session) -> None:
    """No file among the ledgers holds a body."""
    safety.require_no_bodies(session.place)


def ledgers_match_store(session: Session) -> None:
    """The ledgers hold only the store's own lines."""
    if paths := ledgers.departures(session.store, ledger_folder(session.place)):
        message = f"The store did not write all that is in {listed(paths)}."
        raise Refusal("ledger_altered", message, safety.REMOVE_LEDGER, LATER)


def network_settings_safe(session: Session) -> None:
    """Each service that is set has credentials, and TLS beyond loopback."""
    safety.require_safe_network()


OF_PROJECT = (store_intact, ledgers_body_free, ledgers_match_store, network_settings_safe)


def probes(session: Session) -> list[Probe]:
    return [
        *(Probe(look.__name__, look.__doc__ or "", partial(look, session)) for look in OF_PROJECT),
        *(Probe(drill.__name__, drill.__doc__ or "", partial(rehearse, drill)) for drill in DRILLS),
    ]
