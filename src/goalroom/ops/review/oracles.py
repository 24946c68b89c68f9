"""Who is asked to review a team's work."""

from goalroom.ops.base.call import Call
from goalroom.store.tables.project import SEATS


def oracles_of(call: Call, leader: str | None) -> list[str]:
    """The oracles of a leader's team, or of the team above it, or failing those the ones in no team."""
    seat = call.tx.get(SEATS, leader)
    for parent in (seat.name, seat.parent) if seat else ():
        if found := call.tx.find(SEATS, "role = 'oracle' AND parent = ?", parent):
            return [oracle.name for oracle in found]
    return [oracle.name for oracle in call.tx.find(SEATS, "role = 'oracle' AND parent IS NULL")]
