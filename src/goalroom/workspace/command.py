"""Run one check command, within a time limit and in flat memory."""

import hashlib
import os
import selectors
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from goalroom.core.network import SECRET_SETTINGS
from goalroom.core.refusal import LATER, Refusal, invalid
from goalroom.workspace import borrowing, sandbox
from goalroom.workspace.place import Place

TAIL_BYTES = 2048
TIMED_OUT = 124  # The exit code that timeout(1) uses.
# Where tools are and how they speak. Nothing here holds a credential or reaches an agent's host.
BUILD_VARIABLES = frozenset(
    "PATH HOME USER LOGNAME SHELL TMPDIR TZ LANG LANGUAGE LC_ALL LC_CTYPE CI XDG_CACHE_HOME "  # noqa: SIM905
    "CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS LD_LIBRARY_PATH PKG_CONFIG_PATH SDKROOT DEVELOPER_DIR "
    "SSL_CERT_FILE SSL_CERT_DIR VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION PYTHONPATH "
    "PYTHONDONTWRITEBYTECODE UV_CACHE_DIR NODE_PATH NVM_DIR CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN "
    "GOPATH GOROOT GOCACHE GOMODCACHE JAVA_HOME GRADLE_USER_HOME GEM_HOME GEM_PATH DOTNET_ROOT "
    "XDG_DATA_HOME NODE_EXTRA_CA_CERTS PNPM_HOME".split()
)

_KEEPER = (sys.executable, "-E", "-P", os.path.join(os.path.dirname(__file__), "keeper.py"))
_POLL_S = 0.1


class Run(NamedTuple):
    command: str
    exit_code: int
    duration_ms: int
    output_hash: str
    tail: str
    """The end of the output, for the caller alone."""
    timed_out: bool


class Flag(Protocol):
    def is_set(self) -> bool: ...


class Terms(NamedTuple):
    timeout_s: int
    env_names: tuple[str, ...]
    sandboxed: bool
    progress: Callable[[str], None]
    cancelled: Flag


def run_command(place: Place, command: str, terms: Terms) -> Run:
    argv = _words(command)
    names = BUILD_VARIABLES.union(terms.env_names).difference(SECRET_SETTINGS)
    env = {name: value for name, value in os.environ.items() if name in names} | {"GOALROOM_CHECK": "1"}
    argv[0] = borrowing.program(place, argv[0])
    env |= borrowing.python_path(place, env, argv[0]) | borrowing.cargo_target(place, env)
    if not terms.sandboxed:
        return _watch(place, command, argv, env, terms)
    with tempfile.TemporaryDirectory(prefix="goalroom-", ignore_cleanup_errors=True) as folder:
        scratch = os.path.realpath(folder)
        env |= dict.fromkeys(("TMPDIR", "XDG_CACHE_HOME"), scratch)
        return _watch(place, command, sandbox.launcher(place, scratch) + argv, env, terms)


def _words(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError:
        words = []
    if not words or "\0" in command:
        raise invalid("validation_commands", "A check is empty, or has an unclosed quote or a NUL.")
    return words


def _watch(place: Place, command: str, argv: list[str], env: dict[str, str], terms: Terms) -> Run:
    terms.progress(f"running {command}")
    output, tail = hashlib.sha256(), b""
    started, reported_s, timed_out = time.monotonic(), 0, False
    # Leaving this block in any way closes the keeper's lifeline and waits for it to end the command.
    with _start(place, argv, env) as keeper, selectors.DefaultSelector() as selector:
        assert keeper.stdout
        selector.register(keeper.stdout, selectors.EVENT_READ)
        while not timed_out:
            if selector.select(_POLL_S):
                chunk = os.read(keeper.stdout.fileno(), 1 << 16)
                if not chunk:
                    break
                output.update(chunk)
                tail = (tail + chunk)[-TAIL_BYTES:]
            elif keeper.poll() is not None and not selector.select(0):
                break
            if terms.cancelled.is_set():
                raise Refusal("cancelled", "The checks were cancelled.", "Call again to run them.", LATER)
            elapsed_s = int(time.monotonic() - started)
            timed_out = elapsed_s >= terms.timeout_s
            if elapsed_s > reported_s:
                reported_s = elapsed_s
                terms.progress(f"running {command} ({elapsed_s} s)")
    text = tail.decode(errors="replace")
    if timed_out:
        text += f"\nEnded at the time limit of {terms.timeout_s} s."
    duration_ms = int((time.monotonic() - started) * 1000)
    exit_code = TIMED_OUT if timed_out else keeper.returncode
    return Run(command, exit_code, duration_ms, output.hexdigest(), text, timed_out)


def _start(place: Place, argv: list[str], env: dict[str, str]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [*_KEEPER, *argv],
            cwd=place.root,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # A signal to our process group must leave it alive to clean up.
        )
    except OSError as error:
        raise Refusal(
            "check_not_started", f"A check could not start: {error}.", "Repair that, then call again.", LATER
        ) from None
