"""Keeps a check in one worktree from importing what only another checkout has.

This folder goes on PYTHONPATH, so it holds nothing else, and runs in the project's Python, however old.
The folders stay on `sys.path`, since they may hold the project's metadata.
"""

import os
import sys
from importlib.machinery import FileFinder, PathFinder
from importlib.util import module_from_spec

_HIDDEN = {
    os.path.realpath(each) for each in os.environ.get("GOALROOM_HIDDEN_SOURCES", "").split(os.pathsep) if each
}


class _Empty(FileFinder):
    def find_spec(self, fullname: str, target: object = None) -> None:
        return None


def _hide(folder: str) -> FileFinder:
    if os.path.realpath(folder) not in _HIDDEN:
        raise ImportError
    return _Empty(folder)


def _run_the_shadowed_one() -> None:
    later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.path_hooks.insert(0, _hide)
sys.path_importer_cache.clear()
_run_the_shadowed_one()
