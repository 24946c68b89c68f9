import subprocess
from pathlib import Path

import pytest

from goalroom.workspace.place import locate


class Repo:
    def __init__(self, root: Path):
        self.root = root

    @property
    def place(self):
        return locate(str(self.root))

    def git(self, *args):
        done = subprocess.run(["git", *args], cwd=self.root, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    def write(self, path, text="text\n"):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "Save", "--allow-empty")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def new_repo(scratch):
    def make(name, source=None):
        root = scratch / name
        root.mkdir(parents=True)
        made = Repo(root)
        made.git(*(("clone", "-q", str(source.root), ".") if source else ("init", "-q")))
        return made

    return make


@pytest.fixture
def tree(new_repo):
    """A repository with one commit."""
    made = new_repo("project")
    made.write("src/app.py", "one\n")
    made.write("README.md")
    made.write(".gitignore", "ignored/\n")
    made.commit()
    return made
