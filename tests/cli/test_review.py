"""`goalroom review` where there is nobody to ask."""


def test_without_a_terminal_it_says_how_to_give_the_verdict(team):
    team.ready()
    assert "--pass, or --fail" in team.project.cli("review").stderr
    assert team.project.cli("review --json").stderr == ""
    assert "--fail" not in team.project.cli("review --pass").stderr
