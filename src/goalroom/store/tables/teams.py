from goalroom.core.teamwork.supervision import Stint
from goalroom.core.teamwork.teams import Team
from goalroom.store.table import Table
from goalroom.store.transaction import Transaction

TEAMS = Table("teams", Team, ("name",))
STINTS = Table("stints", Stint, ("seat",))


def size_of_team(tx: Transaction, seat: str) -> int:
    """How many seats were launched together with this one, or 0 if it was not launched."""
    teams = tx.find(TEAMS, "TRUE") if tx.get(STINTS, seat) else []
    return max((len(team.members) for team in teams if team.has(seat)), default=0)
