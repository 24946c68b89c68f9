"""What a worker's own shell and a merge's checks find in a checkout that installed nothing."""

import json
import subprocess
import venv
from pathlib import Path
from threading import Event

import pytest

from goalroom.workspace import scratch as checkouts
from goalroom.workspace import worktrees
from goalroom.workspace.content import changes, snapshot
from tests.support import need
from tests.workspace.conftest import Repo
from tests.workspace.test_borrowing import INSTALLS, printed

NPM_FLAGS = "--offline --no-audit --no-fund --no-update-notifier"


def shell(repo, line):
    done = subprocess.run(["bash", "-ec", line], cwd=repo.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def worker(tree):
    root = f"{worktrees.folder(tree.place)}/ann"
    worktrees.provide(tree.place, "ann", root, worktrees.branch_of(tree.place))
    ann = Repo(Path(root))
    assert changes(ann.place, "HEAD", snapshot(ann.place)) == []
    return ann


def installed(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("install", INSTALLS)
def test_a_workers_own_venv_imports_its_work(tree, install):
    tree.write("src/app.py", "WORD = 'main'\n")
    tree.write(".gitignore", ".venv/\n")
    tree.commit()
    venv.create(tree.root / ".venv", symlinks=True)
    (site,) = tree.root.glob(".venv/lib/python*/site-packages")
    for name, text in {**INSTALLS[install], "library.py": "WORD = 'lent'"}.items():
        (site / name).write_text(text.format(src=tree.root / "src"))
    script = f"#!{tree.root}/.venv/bin/python\nimport app, library\nprint(app.WORD, library.WORD)\n"
    tree.write(".venv/bin/runner", script).chmod(0o755)

    ann = worker(tree)
    ann.write("src/app.py", "WORD = 'work'\n")
    assert shell(tree, ".venv/bin/runner") == "main lent"
    assert shell(ann, ".venv/bin/runner") == shell(ann, ". .venv/bin/activate; runner") == "work lent"
    where = shell(ann, ".venv/bin/python -c 'import sysconfig; print(sysconfig.get_path(\"purelib\"))'")
    assert Path(where).is_relative_to(ann.root)


def test_activating_never_enters_the_users_environment_though_it_is_a_link(tree, scratch):
    venv.create(scratch / "elsewhere", symlinks=True)
    (tree.root / ".venv").symlink_to(scratch / "elsewhere")
    ann = worker(tree)
    line = ". .venv/bin/activate; echo $VIRTUAL_ENV; python -c 'import sys; print(sys.prefix)'"
    assert shell(ann, line).split() == [f"{ann.root}/.venv"] * 2
    assert shell(ann, ". .venv/bin/activate; deactivate; echo $VIRTUAL_ENV$PATH") == shell(ann, "echo $PATH")


@pytest.mark.parametrize("rule", ["", "node_modules", "node_modules/", "/node_modules/*"])
def test_packages_never_become_content_whatever_the_line_endings_of_gitignore(tree, rule):
    tree.write(".gitignore", f"dist\r\n\r\n{rule}\r\n")
    tree.write("package.json", "{}")
    tree.commit()
    tree.write("node_modules/runner/run.js")
    assert (worker(tree).root / "node_modules").exists() == bool(rule)


@pytest.fixture
def node(tree, scratch):
    """A workspace with a package of its own, and an installed test runner."""
    need("npm")
    runner = Repo(scratch / "runner")
    runner.write("package.json", json.dumps({"name": "runner", "version": "1.0.0", "bin": "run.js"}))
    runner.write("run.js", "#!/usr/bin/env node\nrequire(process.cwd() + '/test.js')\n")
    shell(runner, "cd ..; tar czf runner.tgz runner")
    manifest = {
        "name": "shop",
        "workspaces": ["words"],
        "scripts": {"test": "runner"},
        "devDependencies": {"runner": f"file:{scratch}/runner.tgz"},
    }
    tree.write("package.json", json.dumps(manifest))
    tree.write("test.js", "console.log(require('@shop/words'))\n")
    tree.write("words/package.json", json.dumps({"name": "@shop/words", "version": "1.0.0"}))
    tree.write("words/index.js", "module.exports = 'main'\n")
    tree.write("fixtures/broken/package.json", "{")
    tree.write(".gitignore", "node_modules/\n")
    shell(tree, f"npm install {NPM_FLAGS}")
    tree.commit()
    return tree


def test_npm_test_runs_on_the_work_and_installing_leaves_the_users_packages_alone(node):
    node.write("node_modules/.cache/passed")
    ann, before = worker(node), installed(node.root / "node_modules")
    ann.write("words/index.js", "module.exports = 'work'\n")
    test = f"npm test --silent {NPM_FLAGS}"
    assert shell(ann, test) == "work"
    with checkouts.checkout(node.place, ann.commit(), Event()) as place:
        assert printed(Repo(Path(place.root)), test) == "work"
    shell(ann, "test ! -e node_modules/.cache; echo patched >> node_modules/runner/run.js")
    shell(ann, f"npm uninstall runner {NPM_FLAGS}")
    assert installed(node.root / "node_modules") == before


def test_packages_are_lent_only_to_work_that_asks_for_the_same(node):
    ann = worker(node)
    manifest = json.loads((ann.root / "package.json").read_text())
    edits = [
        (
            "package.json",
            "\ufeff" + json.dumps(manifest | {"scripts": {}}, indent=1).replace("\n", "\r\n"),
            True,
        ),
        ("package.json", json.dumps(manifest | {"dependencies": {"more": "1"}}), False),
        ("words/package.json", json.dumps({"dependencies": {"more": "1"}}), False),
        ("package-lock.json", "{}", False),
        ("package.json", "not JSON", False),
        (".gitignore", "", False),
    ]
    for path, text, is_lent in edits:
        ann.git("reset", "-q", "--hard", node.git("rev-parse", "HEAD"))
        ann.write(path, text)
        ann.git("commit", "-qam", "Edit")
        with checkouts.checkout(node.place, ann.git("rev-parse", "HEAD"), Event()) as place:
            output = printed(Repo(Path(place.root)), "ls node_modules")
        assert ("runner" in output) == is_lent, path
        assert ("dependencies differ" in output) == (not is_lent and path != ".gitignore")
