"""The programs and the import path that a worktree borrows from the checkout that has the installed tools."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from goalroom.core.paths import outers_of
from goalroom.core.review.checks import words
from goalroom.workspace import git
from goalroom.workspace.place import Place, locate

VENVS = (".venv", "venv")
# From a folder of programs to its packages: an environment's own, or those behind pyenv's shims.
_SITES = ("lib/python*/site-packages", "versions/*/lib/python*/site-packages")
# For a flat layout, setuptools installs an import hook with a table from modules to paths.
_FINDERS = "__editable___*_finder.py"
_FINDER_TABLE = re.compile(r"^(?:MAPPING|NAMESPACES)\b.*", re.MULTILINE)
_QUOTED_PATH = re.compile(r"'(/[^']+)'")
# Coming first is not enough: the other checkout would still supply a module that the work has deleted.
_HIDING = os.path.join(os.path.dirname(__file__), "hiding")
_CARGO_FOLDERS = ("CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR")
_CARGO_SETTING = re.compile(r"^[^#\n]*\b(target|build)-dir\b", re.MULTILINE)


def lender(place: Place) -> str | None:
    """The main checkout, if this is another worktree."""
    if place.common_dir and place.common_dir != place.git_dir and place.common_dir.endswith("/.git"):
        return os.path.dirname(place.common_dir)
    return None


def program(place: Place, name: str) -> str:
    """An ignored program, such as .venv/bin/pytest, is the main checkout's if this worktree has none."""
    if "/" not in name or Path(place.root, name).exists() or not (main := lender(place)):
        return name
    lent = os.path.join(main, name)
    # A tracked script that the work has deleted must stay missing.
    return lent if shutil.which(lent) and _is_ignored(locate(main), name) else name


def python_path(place: Place, env: Mapping[str, str], program: str = "") -> dict[str, str]:
    """The variables, if any are needed, that have Python import this worktree's code and no other's.

    An editable install names the checkout in which it was made. Left so, tests here would pass or fail
    on the code there.
    """
    given = [entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
    folders = [os.path.dirname(program), *env.get("PATH", "").split(os.pathsep)]
    prefixes = {Path(place.root, folder).parent for folder in folders if folder}
    prefixes |= {Path(prefix) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (prefix := env.get(name))}
    prefixes |= {Path(main, venv) for venv in VENVS} if (main := lender(place)) else set()
    sites = _sites(sorted(prefixes))
    twins = _twins(place, [*given, *_editable_sources(sites)])
    if not (own := [*twins.values(), *_redirected_finders(place, sites)]):
        return {}
    return {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys([_HIDING, *own, *given])),
        "GOALROOM_HIDDEN_SOURCES": os.pathsep.join(twins),
    }


def cargo_target(place: Place, env: Mapping[str, str]) -> dict[str, str]:
    """The variables, if any are needed, that keep Cargo out of a build folder that checkouts share.

    Cargo goes by the times of files, so it would test what another checkout built later.
    """
    homes = [Path(env.get("CARGO_HOME") or os.path.expanduser("~/.cargo"))]
    homes += [folder / ".cargo" for folder in Path(place.root).parents]
    configs = (text_of(home / name) for home in homes for name in ("config.toml", "config"))
    is_shared = any(name in env for name in _CARGO_FOLDERS) or any(map(_CARGO_SETTING.search, configs))
    return dict.fromkeys(_CARGO_FOLDERS, f"{place.root}/target") if is_shared and lender(place) else {}


def own_sources(place: Place, environment: Path) -> list[str]:
    """This worktree's folders for the code that an environment imports from another checkout."""
    sites = _sites([environment])
    return [*_twins(place, _editable_sources(sites)).values(), *_redirected_finders(place, sites)]


def as_installed(place: Place, command: str) -> str | None:
    """The command with its program named by path, if only the project's own environment has it."""
    name, *arguments = words(command)
    if "/" in name or shutil.which(name):
        return None
    for folder in (*(f"{venv}/bin" for venv in VENVS), "node_modules/.bin"):
        if shutil.which(name, path=os.path.join(place.root, folder)):
            return shlex.join([f"{folder}/{name}", *arguments])
    return None


def missing(place: Place, command: str) -> str | None:
    """Says so, with a remedy, if a check's program is not on PATH."""
    name = words(command)[0]
    if "/" in name or shutil.which(name):
        return None
    if installed := as_installed(place, command):
        return f"{name} is not on PATH. Use `{installed}` as the check."
    return f"{name} is not on PATH. Install it, or activate its environment before you start an agent."


def _is_ignored(place: Place, path: str) -> bool:
    links = (outer for outer in outers_of(os.path.normpath(path)) if Path(place.root, outer).is_symlink())
    path = next(links, path)  # Git does not look behind a link, which an environment often is.
    return bool(git.run(place, "ls-files", "--others", "--ignored", "--exclude-standard", "--", path))


def _sites(environments: list[Path]) -> list[Path]:
    return [site for prefix in environments for pattern in _SITES for site in prefix.glob(pattern)]


def _editable_sources(sites: list[Path]) -> Iterator[str]:
    """These files are read and never run, since a sandboxed agent may have written them."""
    for site in sites:
        for file in site.glob("*.pth"):
            yield from (line.rstrip() for line in text_of(file).splitlines() if os.path.isabs(line))
        for file in site.glob(_FINDERS):
            for mapping in re.findall(r"^MAPPING\b.*", text_of(file), re.MULTILINE):
                yield from map(os.path.dirname, _QUOTED_PATH.findall(mapping))


def _twins(place: Place, folders: Iterable[str]) -> dict[str, str]:
    return {folder: twin for folder in folders if (twin := _twin(place, folder))}


def _redirected_finders(place: Place, sites: list[Path]) -> list[str]:
    finders = (finder for site in sites for finder in site.glob(_FINDERS))
    return [folder for finder in finders if (folder := _redirect(place, finder))]


def _redirect(place: Place, finder: Path) -> str | None:
    """A folder with a copy of the import hook that names this worktree, to be imported in its place.

    The hook itself would supply, from the other checkout, each module that the work has deleted or moved.
    """

    def own_path(quoted: re.Match[str]) -> str:
        parent, name = os.path.split(quoted[1])
        return repr(os.path.join(twin, name)) if (twin := _twin(place, parent)) else quoted[0]

    text = text_of(finder)
    redirected = _FINDER_TABLE.sub(lambda table: _QUOTED_PATH.sub(own_path, table[0]), text)
    if redirected != text:
        with suppress(OSError):  # A sandbox may keep git's directory read-only.
            copy = Path(f"{place.git_dir}/goalroom-finders", finder.name)
            if text_of(copy) != redirected:
                copy.parent.mkdir(exist_ok=True)
                (draft := copy.with_name(os.urandom(4).hex())).write_text(redirected, "utf-8")
                draft.replace(copy)
            return str(copy.parent)
    return None


def text_of(file: Path) -> str:
    is_readable = file.is_file() and os.access(file, os.R_OK)
    return file.read_text("utf-8-sig", errors="replace") if is_readable else ""


def _twin(place: Place, folder: str) -> str | None:
    """The same folder in this worktree, if it is source in another worktree or clone of the project."""
    if not (place.common_dir and os.path.isabs(folder) and os.path.isdir(folder)):
        return None
    other = locate(folder)
    if not other.common_dir or other.root == place.root:
        return None
    twin = os.path.normpath(os.path.join(place.root, os.path.relpath(os.path.realpath(folder), other.root)))
    is_same_project = other.common_dir == place.common_dir or _packages(folder) & _packages(twin)
    return twin if is_same_project and os.path.isdir(twin) else None


def _packages(folder: str) -> set[str]:
    return {file.parent.name for file in Path(folder).glob("*/__init__.py")} - {"test", "tests"}
