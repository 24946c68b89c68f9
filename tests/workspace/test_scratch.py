"""A kept checkout has to be as good as a new one, whatever a check did in it."""

import os
import subprocess
from pathlib import Path
from threading import Event

import pytest

from goalroom.workspace import scratch as checkouts
from goalroom.workspace.content import snapshot
from tests.support import until

# Each is what a check does, and whether the checkout can serve again.
DEEDS = {
    "echo new > stray; mkdir -p ignored/deep empty; touch ignored/deep/built": True,
    "echo two > src/app.py; touch -r README.md src/app.py": True,
    "git update-index --skip-worktree README.md; echo hidden > README.md": True,
    "git rm -q README.md; git commit -qm Mine; git switch -qc mine": True,
    "chmod 444 README.md; mkdir locked; touch locked/file; chmod 555 locked src": True,
    "git init -q src; git init -q nested; touch vendor/module.py": True,
    "mv src ignored; ln -s ignored src": True,
    "mv ../../outside moved": True,
    "mv ../../outside vendor": False,
    "git sparse-checkout set docs": False,
    "touch $(git rev-parse --git-dir)/index.lock": False,
    "rm .git": False,
    "cd ..; rm -r .scratch-0; ln -s ../project .scratch-0": False,
}


@pytest.fixture
def large(tree, scratch, monkeypatch):
    monkeypatch.setattr(checkouts, "KEPT_INDEX_BYTES", 0)
    (scratch / "outside").mkdir()
    (scratch / "outside/file").touch()
    tree.write("untouched")
    tree.git("update-index", "--add", "--cacheinfo", f"160000,{tree.git('rev-parse', 'HEAD')},vendor")
    (tree.root / "vendor").mkdir()
    tree.commit()
    return tree


def checkout(repo):
    return checkouts.checkout(repo.place, repo.git("rev-parse", "HEAD"), Event())


def contents(place):
    root = Path(place.root)
    found = (path for path in root.rglob("*") if path != root / ".git")
    files = {p.relative_to(root): (p.lstat().st_mode, p.is_file() and p.read_bytes()) for p in found}
    return files, snapshot(place)


def settled(repo):
    """A checkout that is sealed in a later tick of the clock than its files were written."""

    def is_settled():
        with checkout(repo) as place:
            seal = os.stat(f"{place.git_dir}/goalroom-seal").st_ctime_ns
            return seal > os.stat(f"{place.root}/untouched").st_ctime_ns

    until(is_settled)


@pytest.mark.parametrize("deed", DEEDS)
def test_nothing_that_a_check_leaves_reaches_the_next(large, deed):
    with checkout(large) as place:
        Path(place.git_dir, "witness").touch()
        subprocess.run(["sh", "-ec", deed], cwd=place.root, check=True)
    large.write("added.py")
    large.commit()
    mine = large.write("ignored/mine")
    with checkout(large) as kept, checkout(large) as new:
        assert (kept.root, Path(kept.git_dir, "witness").exists()) == (place.root, DEEDS[deed])
        assert contents(kept) == contents(new)
    assert mine.exists()


def test_a_file_that_nothing_touched_is_not_written_again(large):
    settled(large)
    with checkout(large) as place:
        written = os.stat(f"{place.root}/untouched").st_ctime_ns
    large.write("added.py")
    large.commit()
    with checkout(large) as place:
        assert os.stat(f"{place.root}/untouched").st_ctime_ns == written


def test_new_attributes_apply_to_files_that_did_not_change(large):
    settled(large)
    large.write(".gitattributes", "* text eol=crlf\n")
    large.commit()
    with checkout(large) as place:
        assert Path(place.root, "untouched").read_bytes() == b"text\r\n"


def test_clearing_spares_a_checkout_that_is_in_use(large):
    with checkout(large) as place:
        checkouts.clear(large.place)
        assert os.path.exists(place.root)
    checkouts.clear(large.place)
    assert not os.path.exists(os.path.dirname(place.root))
    assert len(large.git("worktree", "list").splitlines()) == 1
