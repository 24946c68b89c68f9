from goalroom.core.coordination.boundaries import Appointment, Boundary, Hold, Release
from goalroom.core.coordination.notices import Notice
from goalroom.store.table import Table
from goalroom.store.transaction import Transaction

BOUNDARIES = Table("boundaries", Boundary, ("seat",))
HOLDS = Table("holds", Hold, ("action",))
APPOINTMENTS = Table("appointments", Appointment, ("id",))
RELEASES = Table("releases", Release, ("seq",), ("seat",))
NOTICES = Table("notices", Notice, ("id",), ("sender", "recipient"))


def boundaries(tx: Transaction) -> list[Boundary]:
    """The whole board, which holds at most a team's worth."""
    return tx.find(BOUNDARIES, "TRUE", order="seat")


def notices_of(tx: Transaction, seat: str) -> list[Notice]:
    return tx.find(NOTICES, "sender = ? OR recipient = ?", seat, seat)


def taken_from(tx: Transaction, seat: str) -> Release | None:
    """The receipt, if someone else released this seat's boundary and it has claimed none since."""
    last = None if tx.get(BOUNDARIES, seat) else tx.first(RELEASES, "seat = ?", seat, order="seq DESC")
    return last if last and last.released_by != seat else None
