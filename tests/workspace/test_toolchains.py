"""Checks in a worktree of a project that pnpm, Yarn or Cargo looks after, laid out as they leave it."""

import json
import os
from pathlib import Path
from threading import Event

import pytest

from goalroom.hosts.wiring.suggestions import suggested_check
from goalroom.workspace import scratch as checkouts
from tests.support import need
from tests.workspace.conftest import Repo
from tests.workspace.test_borrowing import printed
from tests.workspace.test_checks import check
from tests.workspace.test_packages import installed, worker

# How a dependency is asked for, and where its copy is installed.
COPIES = {
    "yarn": ("file:./words", "node_modules/words"),
    "pnpm": ("file:words", "node_modules/.pnpm/words@file+words/node_modules/words"),
    "pnpm, injected": ("workspace:*", "node_modules/.pnpm/words@file+words_ms@2.1.3/node_modules/words"),
}


def project(tree, version):
    need("node")
    tree.write("package.json", json.dumps({"dependencies": {"words": version}}))
    tree.write("words/package.json", json.dumps({"name": "words"}))
    tree.write("words/index.js", "module.exports = 'main'\n")
    tree.write("words/old.js", "module.exports = 'old'\n")
    tree.write(".gitignore", "node_modules\n.pnp.*\n")
    tree.commit()


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def required(repo, module, program="node"):
    return printed(repo, f"{program} -p 'require(\"{module}\")'")


def edit_words(ann):
    ann.write("words/index.js", "module.exports = require('./new/word')\n")
    ann.write("words/new/word.js", "module.exports = 'work'\n")
    (ann.root / "words/old.js").unlink()


@pytest.mark.parametrize("installer", COPIES)
def test_a_package_that_was_installed_by_copying_is_the_works(tree, installer):
    version, copy = COPIES[installer]
    project(tree, version)
    for file in (tree.root / "words").iterdir():
        tree.write(f"{copy}/{file.name}", file.read_text())
    tree.write(f"{copy}/node_modules/ms/index.js", "module.exports = 'nested'\n")
    if ".pnpm" in copy:
        link(tree.root / "node_modules/words", copy.removeprefix("node_modules/"))
    ann, before = worker(tree), installed(tree.root / "node_modules")
    edit_words(ann)
    with checkouts.checkout(tree.place, ann.commit(), Event()) as place:
        for repo in (ann, Repo(Path(place.root))):
            assert required(repo, "words") == "work"
            assert required(repo, "words/node_modules/ms") == "nested"
            assert "Cannot find module" in required(repo, "words/old")
    assert installed(tree.root / "node_modules") == before


def test_a_published_package_of_the_same_name_is_left_alone(tree):
    project(tree, "^1.0.0")
    tree.write("node_modules/words/index.js", "module.exports = 'published'\n")
    assert required(worker(tree), "words") == "published"


def test_a_published_package_is_left_alone_where_a_folder_below_has_the_local_one(tree):
    tree.write("app/package.json", json.dumps({"dependencies": {"words": "file:../words"}}))
    project(tree, "^1.0.0")
    tree.write("node_modules/words/index.js", "module.exports = 'published'\n")
    tree.write("app/node_modules/words/index.js", "module.exports = 'stale'\n")
    ann = worker(tree)
    assert (required(ann, "words"), required(ann, "./app/node_modules/words")) == ("published", "main")


def test_a_copy_is_never_refreshed_through_a_link(tree, scratch):
    project(tree, "file:words")
    Repo(scratch).write("linked/index.js", "module.exports = 'linked'\n")
    link(tree.root / "node_modules/words", scratch / "linked")
    assert required(worker(tree), "words") == "linked"


def test_pnpms_launchers_do_not_supply_a_module_that_the_work_deleted(tree):
    project(tree, "workspace:*")
    link(tree.root / "node_modules/words", "../words")
    link(tree.root / "node_modules/.pnpm/node_modules/words", "../../../words")
    launcher = f'#!/bin/sh\nexport NODE_PATH="{tree.root}/node_modules/.pnpm/node_modules"\nexec node "$@"\n'
    tree.write(runner := "node_modules/.bin/runner", launcher).chmod(0o755)
    edit_words(ann := worker(tree))
    assert required(ann, "words", runner) == "work"
    assert "Cannot find module" in required(ann, "words/old", runner)
    assert required(tree, "words/old", runner) == "old"


def test_an_absolute_link_into_the_project_leads_to_the_work(tree):
    project(tree, "*")
    link(tree.root / "node_modules/words", tree.root / "words")
    edit_words(ann := worker(tree))
    assert (required(tree, "words"), required(ann, "words")) == ("main", "work")


@pytest.mark.parametrize(
    ("lock", "text", "remedy"),
    [
        ("package-lock.json", "{}", "npm ci"),
        ("pnpm-lock.yaml", "", "pnpm install --frozen-lockfile"),
        ("yarn.lock", "# yarn lockfile v1\n", "yarn install --frozen-lockfile"),
        ("yarn.lock", "__metadata:\n", "yarn install --immutable"),
    ],
)
def test_the_remedy_for_other_dependencies_names_the_projects_installer(tree, lock, text, remedy):
    tree.write(lock, text)
    project(tree, "1")
    ann = worker(tree)
    tree.write("node_modules/words/index.js")
    ann.write("package.json", "{}")
    assert remedy in printed(ann, "false")


def test_plug_and_play_gets_a_check_that_installs(tree):
    tree.write("yarn.lock", "__metadata:\n")
    project(tree, "1")
    assert suggested_check(tree.place) == "yarn test"
    tree.write(".pnp.cjs")
    installing, ann = 'sh -c "yarn install --immutable && yarn test"', worker(tree)
    assert suggested_check(tree.place) == installing
    assert installing in printed(ann, "false")
    assert printed(ann, "sh -c 'touch .pnp.cjs; false'") == ""


@pytest.mark.parametrize("name", ["PNPM_HOME", "XDG_DATA_HOME", "NODE_EXTRA_CA_CERTS"])
def test_an_installer_in_a_check_finds_the_users_store_and_certificates(tree, monkeypatch, name):
    monkeypatch.setenv(name, "chosen")
    assert printed(tree, f"printenv {name}") == "chosen"


@pytest.mark.parametrize("home", ["cargo-home", ".cargo"])
def test_cargo_does_not_build_in_a_folder_that_checkouts_share(tree, scratch, monkeypatch, home):
    monkeypatch.setenv("CARGO_HOME", str(scratch / "cargo-home"))
    ann, command = worker(tree), "printenv CARGO_TARGET_DIR CARGO_BUILD_BUILD_DIR"
    config = Repo(scratch).write(f"{home}/config.toml", "[build]\n# target-dir = '/shared'\n")
    assert check(ann, command).runs[0].exit_code == 1
    config.write_text("[build]\ntarget-dir = '/shared'\n")
    assert printed(ann, command).split() == [os.path.join(ann.root, "target")] * 2
    assert check(tree, command).runs[0].exit_code == 1
