"""A dry run of one program: those that change the shell, run other commands or print what can be known."""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import TYPE_CHECKING

from goalroom.workspace.place import locate
from goalroom.workspace.writes import git
from goalroom.workspace.writes.expansion import variable
from goalroom.workspace.writes.options import split
from goalroom.workspace.writes.programs import WRAPPERS, WRITERS, writes_of
from goalroom.workspace.writes.words import UNKNOWN

if TYPE_CHECKING:
    from goalroom.workspace.writes.shell import Shell

_MAX_XARGS_CHARS = 10_000
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh")
_ASSIGNMENT = re.compile(r"\w+=")
_WRITING_PROGRAMS = {name.split()[0] for name in (*WRITERS, *WRAPPERS)}


def is_known(name: str) -> bool:
    return name in _PROGRAMS or name in _WRITING_PROGRAMS


def execute(shell: "Shell", argv: list[str], stdin: str) -> str:
    if not argv:
        return ""
    shell.found.depth += 1
    shell.found.spend(1)
    name, rest = os.path.basename(argv[0]), argv[1:]
    if rest and f"{name} {rest[0]}" in WRAPPERS:
        name, rest = f"{name} {rest[0]}", rest[1:]
    if name in shell.functions:
        outer, shell.arguments = shell.arguments, tuple(rest)
        output = shell.run(*shell.functions[name], stdin)
        shell.arguments = outer
    elif name in WRAPPERS:
        output = _unwrap(shell, name, rest, stdin)
    elif name in _PROGRAMS:
        output = _PROGRAMS[name](shell, rest, stdin)
    else:
        shell.found.writes += writes_of(name, rest, shell.cwd, stdin)
        output = UNKNOWN
    shell.found.depth -= 1
    return output


def _unwrap(shell: "Shell", name: str, rest: list[str], stdin: str) -> str:
    wrapper = WRAPPERS[name]
    arguments = split(rest, wrapper.valued, wraps=True)
    command = arguments.operands[wrapper.skips :]
    while command and _ASSIGNMENT.match(command[0]):
        command = command[1:]
    if arguments.has(wrapper.unless):
        return UNKNOWN
    inner = shell if name in ("builtin", "command", "time") else shell.fork()
    for folder in arguments.values(wrapper.chdir):
        _cd(inner, [folder], stdin)
    return execute(inner, command, stdin)


def _cd(shell: "Shell", rest: list[str], stdin: str) -> str:
    target = (split(rest).operands or [variable(shell, "HOME")])[0]
    folder = variable(shell, "OLDPWD") if target == "-" else os.path.join(shell.cwd, target)
    shell.variables["OLDPWD"] = shell.cwd
    is_known = UNKNOWN not in folder
    folder = os.path.normpath(folder)
    # If the folder is missing, either this fails or something unread made it.
    shell.cwd = folder if is_known and (folder in shell.found.folders or os.path.isdir(folder)) else UNKNOWN
    return ""


def _pushd(shell: "Shell", rest: list[str], stdin: str) -> str:
    shell.pushed += (shell.cwd,)
    return _cd(shell, rest or [UNKNOWN], stdin)


def _popd(shell: "Shell", rest: list[str], stdin: str) -> str:
    if shell.pushed:
        shell.cwd, shell.pushed = shell.pushed[-1], shell.pushed[:-1]
    return ""


def _mkdir(shell: "Shell", rest: list[str], stdin: str) -> str:
    for name in split(rest, "-m --mode").operands:
        shell.found.folders.add(os.path.normpath(os.path.join(shell.cwd, name)))
    return ""


def _read(shell: "Shell", rest: list[str], stdin: str) -> str:
    names = split(rest, "-d -p -n -t -u").operands
    is_one_line = len(names) == 1 and stdin.count("\n") == 1
    shell.variables.update(dict.fromkeys(names, stdin.strip() if is_one_line else UNKNOWN))
    return ""


def _echo(shell: "Shell", rest: list[str], stdin: str) -> str:
    text = " ".join(rest)
    return UNKNOWN if text.startswith("-") else text + "\n"


def _cat(shell: "Shell", rest: list[str], stdin: str) -> str:
    return UNKNOWN if rest else stdin


def _shell(shell: "Shell", rest: list[str], stdin: str) -> str:
    arguments = split(rest, "-o -O --rcfile", wraps=True)
    operands = arguments.operands
    inner = shell.start_another(tuple(operands[2:]))
    if arguments.has("-n"):
        return ""
    if arguments.has("-c") and operands:
        return inner.source(operands[0], stdin)
    return UNKNOWN if operands else inner.source(stdin)


def _xargs(shell: "Shell", rest: list[str], stdin: str) -> str:
    arguments = split(rest, "-I -n -P -L -s -d -a -E --max-args --max-procs", wraps=True)
    if arguments.has("-a -d") or (arguments.has("-0 --null") and UNKNOWN not in stdin):
        stdin = UNKNOWN
    for mark in arguments.values("-I")[:1]:
        return _for_each(shell, arguments.operands, mark, stdin.splitlines())
    try:
        items = shlex.split(stdin if len(stdin) <= _MAX_XARGS_CHARS else UNKNOWN)
    except ValueError:
        items = [UNKNOWN]
    return execute(shell.fork(), [*(arguments.operands or ["echo"]), *items], UNKNOWN)


def _find(shell: "Shell", rest: list[str], stdin: str) -> str:
    rest = rest[1:] if rest[:1] in (["-H"], ["-L"], ["-P"]) else rest
    tests = next((at for at, word in enumerate(rest) if word.startswith(("-", "(", "!"))), len(rest))
    matches = [
        start if os.path.isfile(os.path.join(shell.cwd, start)) else os.path.join(start, UNKNOWN)
        for start in rest[:tests] or ["."]
    ]
    remaining = iter(rest[tests:])
    for word in remaining:
        if word == "-delete":
            execute(shell, ["rm", "--", *matches], UNKNOWN)
        elif word in ("-exec", "-ok"):
            _for_each(shell, list(takewhile(lambda word: word not in (";", "+"), remaining)), "{}", matches)
    return "".join(f"{match}\n" for match in matches)


def _for_each(shell: "Shell", template: list[str], mark: str, items: Iterable[str]) -> str:
    for item in items:
        shell.found.spend(sum(word.count(mark) for word in template) * len(item) // 100)
        execute(shell.fork(), [word.replace(mark, item) for word in template], UNKNOWN)
    return UNKNOWN


def _goalroom(shell: "Shell", rest: list[str], stdin: str) -> str:
    if "--help" not in rest or "--" in rest:
        shell.found.own_commands.update(rest[:1])
    return UNKNOWN


def _git(shell: "Shell", rest: list[str], stdin: str) -> str:
    call = git.invocation(rest, shell.cwd)
    shell.found.git += git.acts_of(call)
    shell.found.writes += writes_of("git", call.words, call.cwd, stdin)
    if call.words == ["rev-parse", "--show-toplevel"] and os.path.isdir(call.cwd):
        return locate(call.cwd).root + "\n"
    return UNKNOWN


_PROGRAMS: dict[str, Callable[["Shell", list[str], str], str]] = {
    **dict.fromkeys(_SHELLS, _shell),
    "cd": _cd,
    "pushd": _pushd,
    "popd": _popd,
    "mkdir": _mkdir,
    "read": _read,
    "echo": _echo,
    "cat": _cat,
    "xargs": _xargs,
    "find": _find,
    "git": _git,
    "goalroom": _goalroom,
    "eval": lambda shell, rest, stdin: shell.source(" ".join(rest), stdin),
    "pwd": lambda shell, rest, stdin: shell.cwd + "\n",
}
