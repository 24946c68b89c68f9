"""A scratch home and repository, and the processes that run in them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests import support
from tests.hosts.rig.model import Model

PATIENCE_S = int(os.environ.get("GOALROOM_TEST_PATIENCE_S", 60))


def until(condition, describe=lambda: ""):
    try:
        return support.until(condition, PATIENCE_S)
    except AssertionError:
        raise AssertionError(f"Gave up waiting.\n{describe()}") from None


def pinned_hosts():
    """The folder of the pinned hosts. A host on the developer's PATH is signed in, so it is never used."""
    support.need("tmux")
    return Path(support.need("claude", os.environ.get("GOALROOM_TEST_HOSTS", ""))).parent.absolute()


class Stage:
    def __init__(self):
        self.bin = pinned_hosts()
        # pytest's own folders are too deep for the sockets that hosts create.
        self.folder = Path(tempfile.mkdtemp(prefix="gr-")).resolve()
        self.home, self.repo, scratch = (self.folder / name for name in ("home", "repo", "tmp"))
        for folder in (self.home, self.repo, scratch):
            folder.mkdir(mode=0o700)
        self.env = {
            "PATH": os.pathsep.join([str(self.bin), os.path.dirname(sys.executable), "/usr/bin", "/bin"]),
            "HOME": str(self.home),
            "TMPDIR": str(scratch),
            "XDG_RUNTIME_DIR": str(scratch),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
        }
        self.model = Model()
        self.terminals = []
        self.cleanups = []
        self.put(self.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
        self.put("README.md", "A scratch project.\n")
        self.run("git", "init", "--initial-branch=main")
        self.commit()

    def put(self, path, content):
        path = self.repo / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    def run(self, *command, check=True, input=""):
        done = subprocess.run(
            command, cwd=self.repo, env=self.env, input=input, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def goalroom(self, *arguments):
        return self.run(*support.GOALROOM, *arguments)

    def call(self, tool, /, **arguments):
        """An operation, called by the user."""
        return json.loads(self.run(*support.GOALROOM, "call", tool, json.dumps(arguments), check=False))

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--allow-empty", "--message=Save")

    def tmux(self, *arguments, check=True):
        return self.run(shutil.which("tmux"), "-S", str(self.folder / "tmux"), *arguments, check=check)

    def open(self, *command, cwd=None):
        self.terminals.append(Terminal(self, command, cwd or self.repo))
        return self.terminals[-1]

    def screens(self):
        return "\n".join(terminal.screen for terminal in self.terminals)

    def close(self):
        for terminal in self.terminals:
            terminal.kill()
        for cleanup in self.cleanups:
            cleanup()
        self.tmux("kill-server", check=False)
        self.model.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class Terminal:
    """A program in a pane of the stage's own tmux server."""

    def __init__(self, stage, command, cwd):
        self.stage = stage
        keep = ("set-option", "-g", "remain-on-exit", "on", ";")
        size = ("-x", "200", "-y", "60")
        start = ("new-session", "-d", *size, "-c", str(cwd), "-P", "-F", "#{pane_id} #{pane_pid}")
        env = ("env", "-i", "TERM=xterm-256color", *(f"{name}={value}" for name, value in stage.env.items()))
        self.pane, pid = stage.tmux("start-server", ";", *keep, *start, *env, *command).split()
        self.process = psutil.Process(int(pid))

    @property
    def screen(self):
        return self.stage.tmux("capture-pane", "-p", "-J", "-S", "-200", "-t", self.pane).rstrip()

    @property
    def visible(self):
        return self.stage.tmux("capture-pane", "-p", "-J", "-t", self.pane)

    def shows(self, text):
        until(lambda: text in self.screen, lambda: f"No {text!r} in:\n{self.screen}")

    def hides(self, text):
        until(lambda: text not in self.visible, lambda: f"Still {text!r} in:\n{self.visible}")

    def press(self, key):
        self.stage.tmux("send-keys", "-t", self.pane, key)

    def enter(self, line):
        # Pasted, because Codex takes an Enter that follows fast typing for part of the text.
        before = self.screen.count(line)
        self.stage.tmux("set-buffer", line, ";", "paste-buffer", "-p", "-t", self.pane)
        until(lambda: self.screen.count(line) > before, lambda: self.screen)
        self.press("Enter")

    def ended(self):
        dead = ("display-message", "-p", "-t", self.pane, "#{pane_dead}")
        until(lambda: self.stage.tmux(*dead).strip() == "1", lambda: self.screen)

    def kill(self):
        kill_family(self.process)


def kill_family(process):
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        until(lambda: not any(map(_alive, family)))


def _alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
