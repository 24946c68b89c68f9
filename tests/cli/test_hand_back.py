"""An answer is a message, and so is lost unless its reader is running or the user keeps it."""

import re

import pytest

from tests.support import refused


@pytest.fixture
def asked(team):
    path = team.add(acceptance_criteria=["It's fast"])
    team.lead.block_goal_todo(todo_path=path, needs_user=True, reason="Commas?")
    return path


def test_a_kept_answer_joins_the_criteria(team, asked):
    assert "ANSWER" in team.project.cli("todo hand-back 1 --keep", code=2).stderr
    assert "todo edit" not in team.project.cli("todo hand-back 1 --keep Use commas").stderr
    assert team.todo(asked).acceptance_criteria == ("It's fast", "Use commas")
    with refused("user_only"):
        team.lead.update_goal_todo(todo_path=asked, acceptance_criteria=["It's fast"])


def test_an_answer_that_reached_nobody_comes_with_the_command_that_keeps_it(team, asked):
    said = team.project.cli("todo hand-back 1 Use commas").stderr
    assert team.todo(asked).acceptance_criteria == ("It's fast",)
    team.project.cli(re.search("goalroom (todo edit .*)", said)[1])
    assert team.todo(asked).acceptance_criteria == ("It's fast", "Use commas")


def test_an_answer_that_cannot_be_kept_leaves_the_todo_waiting(team, asked):
    team.project.cli(f"todo hand-back 1 --keep {'long ' * 1000}", code=1)
    assert team.todo(asked).status == "needs_user"
