"""Lend the main checkout's installed packages to a worktree that Goalroom made.

An installer that runs there must not change the user's packages, and the project's own packages have to
be the worktree's.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from goalroom.core.paths import EVERYTHING, overlap
from goalroom.workspace import borrowing, git, node
from goalroom.workspace.borrowing import text_of
from goalroom.workspace.place import Place
from goalroom.workspace.turns import turn

_INSTALL_FIELDS = (*node.DEPENDENCY_FIELDS, "overrides", "resolutions", "workspaces")
_SHARE_BLOCKS = "-c" if sys.platform == "darwin" else "--reflink=auto"
# Installers start Python through sh where its path is long, holds a blank or is relative.
_PYTHON_SCRIPT = re.compile(rb"#!(/bin/sh\n'''exec' )?.*python")
# The lender's script may spell its own path in any way, so an edited copy could still activate the lender.
_ACTIVATE = """\
deactivate() {{ PATH=${{PATH#"$VIRTUAL_ENV/bin:"}}; unset VIRTUAL_ENV; unset -f deactivate; }}
export VIRTUAL_ENV={}
export PATH="$VIRTUAL_ENV/bin:$PATH"
unset PYTHONHOME
"""


def lend_node_modules(place: Place) -> list[str]:
    """Only where the work asks for what the main checkout does, or tests would pass on other versions.

    Returns the folders that are withheld for that reason.
    """
    if not (main := borrowing.lender(place)):
        return []
    manifests = git.run(place, "ls-files", "-z", ":(glob)**/package.json", env=git.PATHSPEC_MAGIC)
    folders = [os.path.dirname(manifest) or EVERYTHING for manifest in git.split(manifests)]
    changed = [each for each in folders if not _asks_the_same(Path(main, each), Path(place.root, each))]
    withheld = []
    for folder in folders:
        name = os.path.normpath(f"{folder}/node_modules")
        if not _is_lacking(place, main, name):
            continue
        if any(overlap(folder, each) for each in changed):  # A workspace is installed as a whole.
            withheld.append(name)
        elif _would_be_ignored(place, name):
            with turn(place, "lending"):
                _copy_packages(main, place.root, name)
    if folders:
        with turn(place, "lending"), suppress(OSError):
            node.refresh_copies(Path(place.root), [Path(place.root, folder) for folder in folders])
    return withheld


def lacks_plug_and_play(place: Place) -> bool:
    main = borrowing.lender(place) or place.root
    return Path(main, node.PLUG_AND_PLAY).exists() and not Path(place.root, node.PLUG_AND_PLAY).exists()


def lend_venv(place: Place) -> None:
    """An environment that imports from this worktree first, and then from the main checkout's."""
    main = borrowing.lender(place)
    for name in borrowing.VENVS:
        if main and _is_lacking(place, main, name) and Path(main, name, "pyvenv.cfg").exists():
            lent, own = Path(main, name), Path(place.root, name)
            with suppress(OSError):  # A loan is a convenience, so one that fails stops nothing.
                own.mkdir()
                (own / ".gitignore").write_text("*\n")
                shutil.copy(lent / "pyvenv.cfg", own)
                _add_sites(lent, own, borrowing.own_sources(place, lent))
                _add_programs(lent, own)


def _is_lacking(place: Place, main: str, name: str) -> bool:
    own = os.path.join(place.root, name)
    return (
        os.path.isdir(os.path.join(main, name)) and not os.path.lexists(own) and os.path.realpath(own) == own
    )


# Node


def _asks_the_same(lent: Path, own: Path) -> bool:
    """Whether two folders with a package.json would have the same packages installed."""
    # Only the work's lock files count, since the main checkout may have one that git ignores.
    locks = [name for name in node.INSTALLERS if (own / name).exists()]
    is_locked_alike = all(text_of(lent / name) == text_of(own / name) for name in locks)
    return is_locked_alike and _dependencies(lent) == _dependencies(own)


def _dependencies(folder: Path) -> object:
    fields = node.manifest(folder)
    return text_of(folder / "package.json") if fields is None else [*map(fields.get, _INSTALL_FIELDS)]


def _would_be_ignored(place: Place, folder: str) -> bool:
    # Git is asked about a name inside it, since a blank CRLF line matches any path that ends in a slash.
    inside = f"./{folder}/package"
    return not git.attempt(place, "check-ignore", "--quiet", inside, env=git.PATHSPEC_MAGIC).returncode


def _copy_packages(main: str, root: str, name: str) -> None:
    """Links would be quicker, but npm runs the scripts of linked packages, and yarn writes through links.

    A workspace's own packages are relative links, so in the copy they lead to the worktree's.
    """
    lent, own, draft = Path(main, name), Path(root, name), Path(f"{root}.lending")
    shutil.rmtree(draft, ignore_errors=True)  # A killed process may have left it.
    with suppress(OSError, subprocess.CalledProcessError):
        subprocess.run(["cp", "-RPp", _SHARE_BLOCKS, f"{lent}/.", draft], capture_output=True, check=True)
        shutil.rmtree(draft / ".cache", ignore_errors=True)
        node.repoint(draft, main, root)
        draft.rename(own)
    shutil.rmtree(draft, ignore_errors=True)


# Python


def _add_sites(lent: Path, own: Path, sources: list[str]) -> None:
    for site in lent.glob("lib/python*/site-packages"):
        (twin := own / site.relative_to(lent)).mkdir(parents=True)
        lines = [*sources, f"import site; site.addsitedir({str(site)!a})\n"]
        (twin / "goalroom.pth").write_bytes(os.fsencode("\n".join(lines)))


def _add_programs(lent: Path, own: Path) -> None:
    """Scripts that call the lender's, since an installer could write through a link."""
    (own / "bin").mkdir()
    (own / "bin/activate").write_bytes(os.fsencode(_ACTIVATE.format(shlex.quote(str(own)))))
    for program in filter(Path.is_file, (lent / "bin").iterdir()):
        twin = own / "bin" / program.name
        if re.fullmatch(r"python[\d.]*t?", program.name):
            shutil.copy(program, twin, follow_symlinks=False)
        elif os.access(program, os.X_OK) and not program.name.lower().startswith("activate"):
            with program.open("rb") as file:
                is_python = _PYTHON_SCRIPT.match(file.read(1024))
            argv = [own / "bin/python", program] if is_python else [program]
            twin.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n'))
            twin.chmod(0o755)
