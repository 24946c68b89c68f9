"""Archiving old events."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.store.tools import another, check, export, head_of, spoil, state_of
from tests.support import refused


def test_compaction_changes_neither_the_state_nor_the_export(team):
    team.complete()
    before, exported, last = state_of(team.user), export(team.project).read_bytes(), head_of(team.user).seq
    assert team.user.compact_store().archived == 0
    assert team.project.cli("compact --keep 2").stdout == f"Archived {last - 2} events.\n"
    assert [event.seq for event in team.user.get_log().events] == [last, last - 1]
    assert state_of(team.user) == before
    assert export(team.project).read_bytes() == exported
    assert check(team.user).last_event == last


def test_work_and_retries_carry_on_across_compactions(team):
    first = team.lead.add_goal_todo(title="Once", cas={"mutation_id": "once"})
    team.user.compact_store(keep=1)
    assert team.lead.add_goal_todo(title="Once", cas={"mutation_id": "once"}).created == first.created
    team.lead.complete_goal_todo(todo_path="1")
    team.propose()
    team.decide()
    team.user.compact_store(keep=1)
    assert team.finish().goal_status == "complete"
    assert check(team.user).status == "ok"


def test_compactions_run_beside_each_other_and_beside_writers(team):
    team.add()

    def write():
        for number in range(150):
            team.lead.update_goal_todo(todo_path="1", title=f"Title {number}")

    def compact(user, writer):
        archived = 0
        while not writer.done():
            archived += user.compact_store(keep=1).archived
        return archived + user.compact_store(keep=1).archived

    with ThreadPoolExecutor(3) as pool:
        writer = pool.submit(write)
        compactions = [pool.submit(compact, team.project.api(), writer) for _ in range(2)]
        writer.result()
    assert sum(each.result() for each in compactions) == check(team.user).last_event - 1
    assert team.todo("1").title == "Title 149"


def test_a_ruined_archive_costs_the_history_and_not_the_state(team):
    team.add("Before")
    team.user.compact_store(keep=1)
    team.add("After")
    before, last = state_of(team.user), head_of(team.user).seq
    spoil(team.project, "UPDATE archive SET data = ?", b"rubbish")
    with refused("restore_blocked") as caught:
        check(team.user)
    assert "archive_invalid" in caught.value.message

    assert check(team.user, repair=True).lost == [
        f"The history up to event {last}, but not the state that it led to."
    ]
    assert state_of(team.user) == before
    team.add("Later")
    team.user.compact_store(keep=1)
    assert check(team.user).last_event > last
    other = another(team.project)
    other.user.import_path(path=str(export(team.project)))
    assert state_of(other.user) == state_of(team.user)


@pytest.mark.parametrize("data", [b"rubbish", zlib.compress(b"{}")])
def test_a_ruined_baseline_costs_nothing(team, data):
    team.user.compact_store(keep=1)
    exported = export(team.project).read_bytes()
    spoil(team.project, "UPDATE baseline SET data = ? WHERE part = 0", data)
    with refused("restore_blocked") as caught:
        check(team.user)
    assert "snapshot_invalid" in caught.value.message
    assert check(team.user, repair=True).lost == []
    assert export(team.project).read_bytes() == exported
