"""What in a copy of `node_modules` would still lead to the main checkout's code, and its repair."""

import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from goalroom.workspace.borrowing import text_of

INSTALLERS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile && pnpm test",
    "yarn.lock": "yarn install --frozen-lockfile && yarn test",
    "bun.lock": "bun install --frozen-lockfile && bun run test",
    "package-lock.json": "npm ci && npm test",
    "npm-shrinkwrap.json": "npm ci && npm test",
}
"""For each lock file, a line of shell that installs and then tests."""
DEPENDENCY_FIELDS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
PLUG_AND_PLAY = ".pnp.cjs"
"""What Yarn installs in place of `node_modules`. Its paths hold only in the folder where it was made."""


def installing_check(root: str) -> str:
    lines = (line for lock, line in INSTALLERS.items() if Path(root, lock).exists())
    line = next(lines, "npm install --no-package-lock && npm test")
    if "__metadata:" in text_of(Path(root, "yarn.lock")):  # Yarn 2 renamed the option.
        line = line.replace("yarn install --frozen-lockfile", "yarn install --immutable")
    return f'sh -c "{line}"'


def manifest(folder: Path) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(text_of(folder / "package.json"), type=dict)
    except (msgspec.DecodeError, RecursionError):
        return None  # A test fixture may be broken on purpose.


def repoint(packages: Path, main: str, root: str) -> None:
    """Have absolute links, and the NODE_PATH in pnpm's launchers, name `root` where they name `main`."""
    folders = [str(packages)]
    for folder in folders:  # It grows as folders are found.
        for entry in list(os.scandir(folder)):
            if entry.is_symlink():
                if f"{(target := os.readlink(entry))}/".startswith(f"{main}/"):
                    os.unlink(entry)
                    os.symlink(root + target.removeprefix(main), entry)
            elif entry.is_dir():
                folders.append(entry.path)
            elif folder.endswith("/.bin") and (text := Path(entry).read_bytes()).startswith(b"#!"):
                Path(entry).write_bytes(text.replace(os.fsencode(f"{main}/"), os.fsencode(f"{root}/")))


def refresh_copies(root: Path, folders: list[Path]) -> None:
    """Yarn and pnpm install a `file:` or injected package by copying it, so an edit would go untested."""
    for folder, name, source in _own_dependencies(root, folders):
        installs = [each / "node_modules" for each in (folder, *folder.parents) if each.is_relative_to(root)]
        # Node takes the nearest. One further out may be a published package of the same name.
        nearest = [packages for packages in installs if (packages / name).exists()][:1]
        stores = [store for packages in installs for store in packages.glob(".pnpm/*file+*/node_modules")]
        for packages in (*nearest, *stores):
            copy = packages / name
            if copy.is_dir() and copy.resolve() == copy and packages in copy.parents:
                _mirror(source, copy)


def _own_dependencies(root: Path, folders: list[Path]) -> Iterator[tuple[Path, str, Path]]:
    """Who asks for a package whose source is in this worktree, under which name, and that source."""
    manifests = {folder: manifest(folder) or {} for folder in folders}
    named = {str(fields.get("name")): folder for folder, fields in manifests.items()}
    for folder, fields in manifests.items():
        for wanted in map(fields.get, DEPENDENCY_FIELDS):
            for name, version in wanted.items() if isinstance(wanted, dict) else ():
                if str(version).startswith(("file:", "./", "../")):
                    source = Path(os.path.realpath(folder / version.removeprefix("file:")))
                elif str(version).startswith("workspace:") and name in named:
                    source = named[name].resolve()
                else:
                    continue
                if source.is_relative_to(root) and source.is_dir():
                    yield folder, name, source


def _mirror(source: Path, copy: Path) -> None:
    """Files that are right stay untouched, since another check may be reading them."""
    names = {*os.listdir(source), *os.listdir(copy)} - {"node_modules", ".git"}
    for wanted, found in ((source / name, copy / name) for name in names):
        if _is_folder(wanted) and _is_folder(found):
            _mirror(wanted, found)
        elif not (wanted.is_file() and found.is_file() and filecmp.cmp(wanted, found, shallow=False)):
            if _is_folder(found):
                shutil.rmtree(found)
            found.unlink(missing_ok=True)
            if _is_folder(wanted):
                found.mkdir()
                _mirror(wanted, found)
            elif wanted.is_symlink() or wanted.is_file():
                shutil.copy(wanted, found, follow_symlinks=False)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
