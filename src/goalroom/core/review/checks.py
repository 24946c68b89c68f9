"""Which commands may run, what is kept of a run, and what the user has waived."""

import re
import shlex
from collections.abc import Sequence

from goalroom.core.plan_text import shorten, some
from goalroom.core.records import Record
from goalroom.core.refusal import LATER, Refusal, invalid

_SHELL_OPERATORS = frozenset({"&&", "||", "|", ";", ">", ">>", "<", "&", "2>&1"})
_TEST_FILE = (
    r"(?i:(^|/)(tests?|specs?|__tests__|conftest)[/._]|[._-](tests?|spec)\.)|[a-z](Tests?|Spec)\.\w+$"
)


class CheckRun(Record, frozen=True):
    """The latest run of a command on some content."""

    content: str
    command: str
    exit_code: int
    duration_ms: int
    output_hash: str
    ran_at: int


class InheritedCheck(Record, frozen=True):
    """A command of TODOs that are done. It must still pass when their goal is proposed."""

    goal_id: str
    command: str
    todos: int


class Leftovers(Record, frozen=True):
    """Files that checks left in a worktree, by blob id. Unchanged, they are not content."""

    root: str
    files: dict[str, str]


class Waiver(Record, frozen=True):
    """Something that the user let off. Every one is shown to the reviewer."""

    goal_id: str
    todo_path: str
    """Empty for the whole goal."""
    requirement: str
    """`checks` (having any), `check` (one command), or a term of a TODO that was weakened."""
    command: str = ""
    reason_hash: str | None = None

    def __str__(self) -> str:
        what = "having any check" if self.requirement == "checks" else f"{self.requirement} {self.command}"
        return f"{f'TODO {self.todo_path}' if self.todo_path else 'goal'}: {what.strip()}"


def words(command: str) -> list[str]:
    try:
        argv = shlex.split(command)
    except ValueError as error:
        raise invalid("command", f"The command cannot be split into words: {error}.") from None
    if not argv or "\0" in command:
        raise invalid("command", "The command is empty or holds a NUL character.")
    return argv


def check_runnable(command: str) -> None:
    argv = words(command)
    unquoted = _SHELL_OPERATORS.intersection(shlex.split(command, posix=False))
    if unquoted or re.match(r"\w+=", argv[0]):
        step = f"Give each command by itself, or name a shell: sh -c {shlex.quote(command)}"
        raise invalid("command", "No shell reads a check, so operators and VAR=value have no effect.", step)


def check_approved(commands: Sequence[str], approved: Sequence[str]) -> None:
    prefixes = [words(command) for command in approved]
    for command in commands:
        argv = words(command)
        if not any(argv[: len(prefix)] == prefix for prefix in prefixes):
            step = f"Ask the user to run `goalroom check allow {shlex.quote(command)}`."
            message = f"The user has not approved the command `{command}`."
            if approved:
                message += f" Approved: {some(f'`{shorten(each)}`' for each in approved)}."
            raise Refusal("check_not_approved", message, step, LATER, approved=list(approved))


def is_test_file(path: str) -> bool:
    return re.search(_TEST_FILE, path) is not None
