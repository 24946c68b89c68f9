"""The default engine's files."""

import os
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from tests.store.tools import check, export, head_of, spoil, state_of, tree
from tests.support import refused

pytestmark = pytest.mark.sqlite_only


def test_the_store_is_made_by_the_first_write_and_is_private(project):
    assert project.user.get_goal().status == "no_goal"
    assert check(project.user).last_event == 0
    assert not project.state.exists()
    mask = os.umask(0)
    try:
        project.seat("lead", "lead", hold=True).create_goal(objective="Ship it")
    finally:
        os.umask(mask)
    made = [project.state, *project.state.rglob("*")]
    assert {"goalroom.db", "goalroom.db-wal"} <= {path.name for path in made}
    assert [path for path in made if path.lstat().st_mode & 0o077] == []


def test_worktrees_share_one_store_that_git_clean_cannot_reach(team, scratch):
    team.project.git("worktree", "add", "-q", str(scratch / "side"))
    team.project.api("lead", cwd=scratch / "side").add_goal_todo(title="From the side")
    team.project.git("clean", "-fdx")
    assert list(tree(team.project.api())) == ["1 From the side"]


WRITER = """
import sys, goalroom
with goalroom.Goalroom() as room:
    sys.stdin.read()
    for n in range(25):
        room.add_seat(name=f"s{sys.argv[1]}-{n}", role="lead")
"""


def test_writers_that_race_to_create_the_store_all_get_their_turn(project):
    options = {"cwd": project.root, "stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(n)], **options) for n in range(6)]
    for writer in writers:
        writer.stdin.close()
    assert [(writer.stderr.read(), writer.wait()) for writer in writers] == [("", 0)] * 6
    assert check(project.user).last_event == project.user.get_stats().seats == 150


def database(project):
    return project.state / "goalroom.db"


def files(project):
    return {path.name: path.read_bytes() for path in project.state.glob("goalroom.db")}


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut to a byte": lambda path: os.truncate(path, 1),
    "cut in half": lambda path: os.truncate(path, path.stat().st_size // 2),
    "header overwritten": lambda path: overwrite(path, 0, b"not a database, honest"),
    "pages overwritten": lambda path: overwrite(path, 4096, b"\xa5" * (path.stat().st_size - 4096)),
}


@pytest.fixture
def closed(team):
    """A project with some work in it, and no connection open."""
    team.add()
    for api in team.user, team.lead:
        api.session.store.close()
    return team.project


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_ruined_file_is_never_taken_for_an_empty_store(closed, damage):
    before, backup = state_of(closed.user), export(closed)
    closed.user.session.store.close()
    DAMAGE[damage](database(closed))
    ruin = files(closed)
    for _ in range(2):
        for call in closed.api().get_goal, lambda: closed.api().create_goal(objective="Again"):
            with refused("restore_blocked") as caught:
                call()
    copy = caught.value.details["diagnostic"].quarantined_to
    assert (files(closed), bool(copy)) == (ruin, bool(ruin))
    assert all(open(f"{copy}/{name}", "rb").read() == data for name, data in ruin.items())  # noqa: SIM115

    repaired = check(closed.user, repair=True)
    assert repaired.lost
    assert bool(repaired.kept_in) == bool(ruin)
    closed.user.import_path(path=str(backup))
    assert state_of(closed.api()) == before


def test_an_emptied_file_does_not_cost_the_wal_beside_it(team):
    team.add()
    wal = team.project.state / "goalroom.db-wal"
    kept = wal.read_bytes()
    subprocess.run(["cp", "/dev/null", database(team.project)], check=True)
    assert team.project.call("get_goal")["code"] == "restore_blocked"
    team.project.stack.close()
    assert wal.read_bytes() == kept != b""


def test_a_writer_notices_that_its_open_file_was_deleted(team):
    team.add()
    database(team.project).unlink()
    with refused("restore_blocked") as caught:
        team.add()
    assert caught.value.details["diagnostic"].finding.code == "store_missing"


def test_repair_keeps_the_events_before_a_cut(team):
    team.user.configure(settings={"max_fanout": 999})
    for number in range(150):
        team.add(f"Task {number} " + "x" * 500)
    team.project.stack.close()
    os.truncate(path := database(team.project), path.stat().st_size * 3 // 4 // 4096 * 4096)
    user = team.project.api()
    repaired = check(user, repair=True)
    assert 20 < repaired.last_event < 150
    assert f"Everything after event {repaired.last_event}" in repaired.lost[0]
    assert user.get_goal().summary.total == repaired.last_event - 7
    assert check(user).status == "ok"


@pytest.mark.parametrize(
    "sql",
    [
        "DROP TABLE todos",
        "DROP TABLE meta",
        "DELETE FROM meta",
        "UPDATE todos SET data = CAST(x'ff' AS TEXT)",
    ],
)
def test_a_missing_table_or_unreadable_text_is_damage(team, sql):
    team.add()
    before = state_of(team.user)
    spoil(team.project, sql)
    with refused("restore_blocked"):
        team.project.api().get_goal_todos()
    check(team.user, repair=True)
    assert state_of(team.user) == before


def test_fsck_finds_an_index_that_disagrees_with_its_table(team):
    team.add()
    with closing(apsw.Connection(str(database(team.project)))) as raw:
        raw.execute("PRAGMA writable_schema = ON")
        raw.execute(
            "UPDATE sqlite_schema SET sql = replace(sql, '(seq)', '(scope)') WHERE name = 'goals_by_age'"
        )
    with refused("restore_blocked") as caught:
        check(team.user)
    assert "goals_by_age" in caught.value.message
    assert check(team.user, repair=True).lost == []


def test_running_agents_carry_on_in_the_repaired_file(team):
    server = team.project.mcp("lead")
    server.call("add_goal_todo", title="Before")
    spoil(team.project, "DELETE FROM trees")
    with refused("restore_blocked"):
        team.lead.get_goal()
    team.project.cli("fsck --repair")
    team.add("By the API")
    server.call("add_goal_todo", title="By the server")
    team.project.stack.close()
    assert list(tree(user := team.project.api())) == ["1 Before", "2 By the API", "3 By the server"]
    assert check(user).last_event == head_of(user).seq


def test_compaction_shrinks_the_file(team):
    team.add()
    for number in range(600):
        team.lead.update_goal_todo(todo_path="1", title=f"Title {number}")
    team.project.stack.close()
    size = database(team.project).stat().st_size
    with team.project.api() as user:
        user.compact_store(keep=10)
    assert database(team.project).stat().st_size < size * 0.7


def test_an_export_cannot_be_written_over_the_store(team):
    with refused("export_failed"):
        team.user.export_store(path=str(database(team.project)))
    assert check(team.user).last_event
