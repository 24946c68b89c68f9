"""The three things that keep any goal from completing: a stored body, a broken chain, an unsafe network."""

import os
from importlib import import_module

from goalroom.core.network import needs_extra
from goalroom.core.paths import listed
from goalroom.core.refusal import LATER, Refusal
from goalroom.live import transport
from goalroom.ops.post.recording import ledger_folder
from goalroom.store import choice, ledger_search
from goalroom.store.patrol import patrol
from goalroom.store.store import Store
from goalroom.workspace.place import Place

URL_READERS = {transport.SETTING: "goalroom.live.nats_url", choice.SETTING: "goalroom.store.postgres.url"}
REMOVE_LEDGER = (
    "Delete it, or move it out of the project. Goalroom writes its own ledgers again from the store."
)


def require_safe(place: Place, store: Store) -> None:
    require_safe_network()
    require_no_bodies(place, os.path.join(place.state, "ledger-marks.json"))
    patrol(store)


def require_no_bodies(place: Place, marks_file: str | None = None) -> None:
    primary = (place.common_dir or place.root).removesuffix("/.git")
    folders = {ledger_folder(place), os.path.join(place.state, "coms")}
    folders |= {os.path.join(root, ".pi", "coms") for root in (primary, place.root)}
    if found := ledger_search.search(sorted(folders), marks_file):
        causes = "; ".join(f"{listed([path])} {what}" for path, what in found[:3])
        raise Refusal("body_stored", f"No body may be stored, and {causes}.", REMOVE_LEDGER, LATER)


def require_safe_network() -> None:
    """Each URL is judged as it would be before a connection, and none is made."""
    for setting, reader in URL_READERS.items():
        if url := os.environ.get(setting, "").strip():
            try:
                import_module(reader).parse(url)
            except ImportError:
                raise needs_extra(setting) from None
            except Refusal as refusal:
                step = f"{refusal.next} Or unset {setting}. Then start the session again."
                raise Refusal(refusal.code, refusal.message, step, LATER) from None
