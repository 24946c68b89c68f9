"""The ways of running the services that docs/scaling.md gives."""

import re
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cluster.network import HUB, Namespace
from tests.cluster.postgres import PASSWORD, SETTING, free_port, hand_over, program
from tests.support import REPOSITORY, Project, Team, until


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def test_the_commands_on_the_page_start_both_services_and_join_a_clone(home, project):
    *start, join = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/scaling.md").read_text(), re.DOTALL)
    for name in "initdb", "nats-server", "openssl":
        program(name)
    with ExitStack() as stack:
        machine = Namespace(stack)
        machine.sh(f"ip addr add {HUB}/32 dev lo")
        env = ["env", f"HOME={home}", f"ADDRESS={HUB}"]
        # As the first process of a PID namespace, the shell takes both servers with it when its input ends.
        argv = [*machine.inside, "unshare", "--pid", "--fork", *hand_over(home), *env, "bash", "-e"]
        server = stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, text=True))
        print(*start, file=server.stdin, flush=True)
        until(lambda: server.poll() is not None or machine.sh("ss -Hltn sport = 14222"), 120)
        script = f"cd {project.root}\n{join.replace('goalroom doctor', 'goalroom doctor || true')}"
        said = subprocess.run([*machine.inside, *env, "bash", "-ec", script], capture_output=True, text=True)
    assert {"✓ state", "✓ database", "✓ messages"} <= set(said.stdout.splitlines()), said


def test_projects_can_share_connections_through_a_transaction_pooler(home, scratch, postgres, monkeypatch):
    port = free_port()
    (home / "users").write_text(f'"goalroom" "{PASSWORD}"\n')
    (home / "ini").write_text(
        f"[databases]\ngoalroom = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {home}/users\n"
        "pool_mode = transaction\ndefault_pool_size = 4\n"
    )
    monkeypatch.setenv(SETTING, postgres.url("prepare=no", port=port))

    def is_listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with ExitStack() as stack:
        pooler = stack.enter_context(subprocess.Popen([*hand_over(home), program("pgbouncer"), home / "ini"]))
        stack.callback(pooler.kill)
        until(is_listening)
        teams = [Team(Project(scratch / name, stack)) for name in ("one", "two")]
        for team in teams:
            team.lead = team.project.api("lead", hold=True)
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(Team.complete, teams))
        for team in teams:
            assert [(goal.goal_id, goal.status) for goal in team.user.get_goals().goals] == [
                (team.goal_id, "complete")
            ]
