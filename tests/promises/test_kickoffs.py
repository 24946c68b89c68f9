"""A kickoff stays bounded, whatever goes into it."""

from goalroom.core.records import replace
from goalroom.core.teamwork.teams import Job
from goalroom.team import roster
from goalroom.team.launcher import Launcher
from tests.support import refused


def test_a_kickoff_that_would_be_too_long_is_refused(project):
    seats = "".join(f'[seats.{name}]\ncommand = ["true"]\n' for name in ("lead", "ann", "oracle"))
    session, file = project.user.session, project.write("../team.toml", seats)
    team = replace(roster.from_file(session.place, str(file)), headless=True)
    checks = tuple(f"true {number} {'word ' * 180}".strip() for number in range(120))
    with refused("kickoff_too_large"):
        Launcher(session, team, Job("Ship it", checks), supervised=True).kickoff(team.head, again=False)
