"""Confine a check as a host confines its agent's shell: no network, and writes only to the worktree."""

import os
import subprocess
import sys

from goalroom.core.refusal import LATER, Refusal
from goalroom.workspace.place import Place


def launcher(place: Place, scratch: str) -> list[str]:
    """The words that put a command in a sandbox, which has just been seen to start."""
    writable = [place.root, scratch]
    # A check that could write to these could plant a git hook or approve itself.
    guarded = [os.path.join(place.root, ".git"), place.common_dir, place.state]
    read_only = [path for path in guarded if path and os.path.exists(path)]
    words = (_seatbelt if sys.platform == "darwin" else _bubblewrap)(writable, read_only)
    try:
        probe = subprocess.run([*words, "true"], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        raise _unavailable(f"{words[0]} is not installed") from None
    if probe.returncode:
        raise _unavailable(probe.stderr.decode(errors="replace").strip()[:200])
    return words


def _bubblewrap(writable: list[str], read_only: list[str]) -> list[str]:
    words = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--cap-drop", "ALL"]
    words += ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--die-with-parent"]
    for option, paths in (("--bind", writable), ("--ro-bind", read_only)):
        words += [word for path in paths for word in (option, path, path)]
    return [*words, "--"]


def _seatbelt(writable: list[str], read_only: list[str]) -> list[str]:
    rules = [
        "(version 1) (allow default) (deny network*) (deny file-write*)",
        '(allow network-bind network-inbound (local ip "localhost:*"))',
        '(allow network-outbound (remote ip "localhost:*"))',
        '(allow file-write* (subpath "/dev"))',
    ]
    words = ["sandbox-exec"]
    for verdict, paths in (("allow", writable), ("deny", read_only)):
        for number, path in enumerate(paths):
            # As parameters, paths need no quoting in the profile's language.
            words += ["-D", f"{verdict}{number}={path}"]
            rules.append(f'({verdict} file-write* (subpath (param "{verdict}{number}")))')
    return [*words, "-p", "\n".join(rules), "--"]


def _unavailable(reason: str) -> Refusal:
    return Refusal(
        "sandbox_unavailable",
        f"Your host sandboxes its shell, so checks need a sandbox too, and none starts: {reason}.",
        "Ask the user to install bubblewrap, or to run `goalroom call run_checks` in their own terminal.",
        LATER,
    )
