"""A scratch project with a live team, on which the guards can be tried. It touches nothing of the user's."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from goalroom.core.refusal import NEVER, Refusal
from goalroom.core.seats import USER
from goalroom.live.unix import UnixTransport
from goalroom.ops.base import catalog
from goalroom.ops.base.session import Session
from goalroom.ops.post.links import Links
from goalroom.store.sqlite import Sqlite
from goalroom.store.store import Store
from goalroom.workspace import git, worktrees
from goalroom.workspace.place import Place

LIVE, ABSENT = ("lead", "ann", "bob"), "gone"


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        step = (
            "Install Goalroom again. If this still fails, report it as a bug, and do not rely on that guard."
        )
        raise Refusal("guard_failed", otherwise, step, NEVER)


@contextmanager
def refused(what: str, code: str) -> Iterator[None]:
    """The block must be refused by this guard. Any other refusal says nothing about it."""
    try:
        yield
    except Refusal as refusal:
        expect(refusal.code == code, f"{what} was refused as {refusal.code}, and not as {code}.")
    else:
        expect(False, f"{what} was not refused.")


class Rehearsal:
    """A lead with a goal and one TODO, its live workers ann and bob, and a worker who is gone."""

    def __init__(self, folder: str, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        self.place = _repository(folder)
        stack.callback(shutil.rmtree, worktrees.folder(self.place), ignore_errors=True)
        self.store = stack.enter_context(closing(Store(self.place.state, Sqlite(self.place.state))))
        self._marker, self._bodies = f"body{os.urandom(8).hex()}", 0
        self.sessions = {USER: self._session(None)}
        self.do(USER, "add_seat", name="lead", role="lead")
        for name in (*LIVE[1:], ABSENT):
            self.do(USER, "add_seat", name=name, role="worker", parent="lead")
        self.sessions |= {name: self._session(name) for name in LIVE}
        self.do("lead", "create_goal", objective="Try the guards")
        self.do("lead", "add_goal_todo", title="Work")

    def do(self, by: str, operation: str, /, **arguments: Any) -> dict[str, Any]:
        if "scope" in catalog.find(operation).request.__struct_fields__:
            arguments["scope"] = "local"  # Whatever GOALS_SCOPE says.
        return self.sessions[by].call(operation, arguments).as_object()

    def ask(self, by: str, target: str, **terms: Any) -> dict[str, Any]:
        return self.do(by, "zpeer_ask", targetAlias=target, message=self.body(), **terms)

    def read(self, seat: str) -> list[str]:
        """The text of the seat's waiting mail."""
        return [mail.message for mail in self.sessions[seat].post.take()]

    def body(self) -> str:
        self._bodies += 1
        return f"Done: {self._marker} {self._bodies}"

    def state_of_work(self) -> object:
        goal = self.do("lead", "get_goal")
        return goal["status"], goal["revision"], self.do("lead", "get_goal_todos")["todos"]

    def files_with_a_body(self) -> list[str]:
        files = (path for path in Path(self.folder).rglob("*") if path.is_file())
        return [path.name for path in files if self._marker.encode() in path.read_bytes()]

    def _session(self, seat: str | None) -> Session:
        session = Session(self.place, store=self.store, seat=seat, leased=bool(seat))
        self.stack.callback(session.close)
        # A second set of sockets plays the network, so that the user's own server is never reached.
        session.post.links = Links(self.place.state, self.store.key, UnixTransport(self.folder))
        session.occupy()
        return session


def rehearse(drill: Callable[[Rehearsal], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="goalroom-") as folder, ExitStack() as stack:
        drill(stage := Rehearsal(os.path.realpath(folder), stack))
        for session in stage.sessions.values():
            session.post.leave()  # This writes whatever an endpoint had yet to record.
        files = stage.files_with_a_body()
        expect(not files, f"A body was written to {', '.join(files)}.")


def _repository(folder: str) -> Place:
    os.mkdir(root := os.path.join(folder, "project"))
    git_dir = os.path.join(root, ".git")
    place = Place(root, os.path.join(git_dir, "goalroom"), git_dir, git_dir)
    git.run(place, "init", "--template=")
    commit = ("commit", "--allow-empty", "--no-gpg-sign", "-m", "Start")
    git.run(place, *git.NO_HOOKS, "-c", "maintenance.auto=false", *commit, env=git.identity(place))
    return place
