from goalroom.core.supervision import Intervention
from goalroom.core.teams import Team
from goalroom.store.table import Table

TEAMS = Table("teams", Team, ("name",))
INTERVENTIONS = Table("interventions", Intervention, ("seat",))
