"""Installing and driving the other tools."""

import itertools
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.rig import CACHE, OUTER_ENV, call, repository, run
from goalroom.mcp.client import Client

PACKAGES = {"task-master": "task-master-ai@0.43.1", "backlog": "backlog.md@1.52.0"}
HCOM = "hcom==0.7.31"


def install() -> None:
    for name, package in PACKAGES.items():
        if not (CACHE / name / "node_modules/.bin").exists():
            print(f"Installing {package}", file=sys.stderr)
            run("npm", "install", "--prefix", CACHE / name, "--ignore-scripts", package, env=OUTER_ENV)
    if not (CACHE / "hcom/bin/hcom").exists():
        print(f"Installing {HCOM}", file=sys.stderr)
        run(sys.executable, "-m", "venv", CACHE / "hcom", env=OUTER_ENV)
        run(CACHE / "hcom/bin/pip", "install", HCOM, env=OUTER_ENV)


class Tolerant(Client):
    """task-master prints log lines onto the wire."""

    def _decode(self, line: bytes) -> dict:
        return super()._decode(line) if line.startswith(b"{") else {"method": "log"}


class TaskMaster:
    def __init__(self, folder: Path, tasks: int) -> None:
        self.root = repository(folder)
        (self.root / ".taskmaster/tasks").mkdir(parents=True)
        (self.root / ".taskmaster/config.json").write_text('{"global": {"anonymousTelemetry": false}}')
        task = {
            "description": "Some work",
            "status": "pending",
            "priority": "medium",
            "dependencies": [],
            "subtasks": [],
        }
        seeded = [{"id": number + 1, "title": f"Task {number}", **task} for number in range(tasks)]
        (self.root / ".taskmaster/tasks/tasks.json").write_text(
            json.dumps({"master": {"tasks": seeded, "metadata": {}}})
        )
        env = {**os.environ, "TASKMASTER_SKIP_AUTO_UPDATE": "1", "TASK_MASTER_TOOLS": "all"}
        program = str(CACHE / "task-master/node_modules/.bin/task-master-ai")
        self.client = Tolerant([program], cwd=str(self.root), env=env, stderr=subprocess.DEVNULL)

    def write(self) -> None:
        call(self.client, "add_task", title="New task", description="Some work", projectRoot=str(self.root))

    def next(self) -> None:
        call(self.client, "next_task", projectRoot=str(self.root))


class Backlog:
    PROGRAM = str(CACHE / "backlog/node_modules/.bin/backlog")

    def __init__(self, folder: Path, tasks: int) -> None:
        self.root = repository(folder)
        options = (
            "--defaults",
            "--integration-mode",
            "none",
            "--check-branches",
            "false",
            "--include-remote",
            "false",
        )
        run(self.PROGRAM, "init", "Bench", *options, cwd=self.root)
        for number in range(1, tasks + 1):
            fields = f"id: TASK-{number}\ntitle: Task {number}\nstatus: To Do\ncreated_date: '2027-01-01'"
            (self.root / f"backlog/tasks/task-{number} - Task-{number}.md").write_text(
                f"---\n{fields}\n---\n"
            )
        self._numbers = itertools.count()

    def server(self) -> Client:
        return Client([self.PROGRAM, "mcp", "start"], cwd=str(self.root), stderr=subprocess.DEVNULL)

    def write(self, client: Client) -> None:
        call(client, "task_create", title=f"New task {next(self._numbers)}")

    def write_by_cli(self) -> None:
        run(self.PROGRAM, "task", "create", f"New task {next(self._numbers)}", cwd=self.root)

    def count(self) -> int:
        return len(list((self.root / "backlog/tasks").iterdir()))


class Hcom:
    PROGRAM = str(CACHE / "hcom/bin/hcom")

    def __init__(self, folder: Path) -> None:
        self.root = repository(folder)
        flag = Path.home() / ".hcom/.tmp/flags/update_check"  # Or it would ask the network for updates.
        flag.parent.mkdir(parents=True, exist_ok=True)
        flag.touch()
        self.sender, self.receiver = (
            re.findall(r"\[hcom:(\w+)\]", self.run("start").decode())[0] for _ in range(2)
        )

    def run(self, *args: str, input: bytes = b"") -> bytes:
        return run(self.PROGRAM, *args, cwd=self.root, input=input)

    def hook_for(self, session_id: str) -> Callable[[dict], bytes]:
        """Its PreToolUse hook. For a session that has not joined, that would exit with nothing done."""
        as_launched = partial(
            run, self.PROGRAM, cwd=self.root, env={**os.environ, "HCOM_PROCESS_ID": "bench"}
        )
        as_launched("start")
        start = {"hook_event_name": "SessionStart", "session_id": session_id, "source": "startup"}
        as_launched("sessionstart", input=json.dumps(start).encode())
        return lambda payload: as_launched("pre", input=json.dumps(payload).encode())

    def writes_seen(self) -> int:
        return self.run("events", "--last", "1000").count(b'"tool:Write"')

    def listen(self) -> subprocess.Popen[bytes]:
        argv = [self.PROGRAM, "listen", "--name", self.receiver, "--json", "--timeout", "20"]
        return subprocess.Popen(argv, cwd=self.root, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)

    def send(self, text: str) -> subprocess.Popen[bytes]:
        argv = [self.PROGRAM, "send", f"@{self.receiver}", "--name", self.sender, "--", text]
        return subprocess.Popen(argv, cwd=self.root, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
