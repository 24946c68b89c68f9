import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import Project, Team

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

KEPT = ("PATH", "CI", "PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER", "PYTEST_VERSION")


@pytest.fixture(autouse=True)
def scratch(monkeypatch):
    """A cleared environment with a fresh HOME. The folder's path is short enough for Unix sockets."""
    with tempfile.TemporaryDirectory(prefix="gr", dir="/tmp", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        for variable in list(os.environ):
            if variable not in KEPT and not variable.startswith("GOALROOM_TEST_"):
                monkeypatch.delenv(variable)
        for variable, child in ("HOME", "home"), ("TMPDIR", "tmp"), ("XDG_RUNTIME_DIR", "run"):
            (folder / child).mkdir(mode=0o700)
            monkeypatch.setenv(variable, str(folder / child))
        monkeypatch.setenv("LANG", "C.UTF-8")
        monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setattr(tempfile, "tempdir", str(folder / "tmp"))
        (folder / "home" / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
        monkeypatch.chdir(folder)
        yield folder


@pytest.fixture
def project(scratch):
    with ExitStack() as stack:
        yield Project(scratch / "repo", stack)


@pytest.fixture
def team(project):
    return Team(project)
