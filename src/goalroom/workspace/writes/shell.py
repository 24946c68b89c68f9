"""A dry run of a shell command that keeps only what it would write."""

import os
import re
import shlex
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import takewhile

from tree_sitter import Node

from goalroom.core.ownership.effects import Effects, GitAct, Write
from goalroom.workspace.place import locate
from goalroom.workspace.writes import git, words
from goalroom.workspace.writes.options import split
from goalroom.workspace.writes.programs import WRAPPERS, WRITERS, read_input, writes_of
from goalroom.workspace.writes.syntax import REDIRECTS, Script, Step, longest_pipeline, steps
from goalroom.workspace.writes.words import UNKNOWN

MAX_COMMAND_CHARS = 500_000
MAX_CPU_S = 0.5
MAX_DEPTH = 40
MAX_PIPELINE = 1000
MAX_STEPS = 20_000
_MAX_XARGS_CHARS = 10_000

_SHELLS = ("sh", "bash", "zsh", "dash", "ksh")
_OUTPUT_OPERATORS = (">", ">>", ">|", "&>", "&>>", ">&")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_PIPES = ("|", "|&")
_VARIABLE = re.compile(r"\$(\w+|@)|\$\{(\w+|@)\}")
_ASSIGNMENT = re.compile(r"\w+=")
_WRITING_PROGRAMS = {name.split()[0] for name in (*WRITERS, *WRAPPERS)}


def read_command(command: str, cwd: str) -> Effects:
    found = _Found()
    try:
        _Shell(found, cwd, {"HOME": os.path.expanduser("~")}).source(command)
        complete = True
    except _TooMuch:
        complete = False
    return Effects(
        list(dict.fromkeys(found.writes)), list(dict.fromkeys(found.git)), complete, found.reports_hook
    )


class _TooMuch(Exception):
    pass


@dataclass
class _Found:
    writes: list[Write] = field(default_factory=list)
    git: list[GitAct] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)
    """Made by the command itself, so a `cd` into one will succeed."""
    reports_hook: bool = False
    steps: int = 0
    depth: int = 0
    started: float = field(default_factory=time.thread_time)

    def is_out_of_time(self) -> bool:
        return time.thread_time() - self.started > MAX_CPU_S

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS or self.depth > MAX_DEPTH or self.is_out_of_time():
            raise _TooMuch


@dataclass
class _Shell:
    """Each way of running something takes its standard input and returns its output, or UNKNOWN."""

    found: _Found
    cwd: str
    variables: dict[str, str]
    functions: dict[str, tuple[Script, Node]] = field(default_factory=dict)
    pushed: tuple[str, ...] = ()
    arguments: tuple[str, ...] = (UNKNOWN,)

    def fork(self) -> "_Shell":
        return replace(self, variables=dict(self.variables), functions=dict(self.functions))

    def parse(self, text: str) -> Script:
        if len(text) > MAX_COMMAND_CHARS or longest_pipeline(text) > MAX_PIPELINE:
            raise _TooMuch
        self.found.spend(len(text) // 100)
        # What was unknown in the outer shell is an unset variable in this one.
        return Script(text.replace(UNKNOWN, "${_unknown}"), self.found.is_out_of_time)

    def source(self, text: str, stdin: str = UNKNOWN) -> str:
        script = self.parse(text)
        return self.run(script, script.root, stdin)

    # Statements

    def run(self, script: Script, node: Node, stdin: str = UNKNOWN) -> str:
        self.found.depth += 1
        self.found.spend(1)
        output = _STATEMENTS.get(node.type, _Shell.look_inside)(self, script, node, stdin)
        self.found.depth -= 1
        return output

    def block(self, script: Script, node: Node, stdin: str) -> str:
        outputs = []
        children = node.children
        for child, following in zip(children, [*children[1:], None], strict=False):
            if child.is_named and child.type != "comment":
                in_background = following is not None and following.type == "&"
                outputs.append((self.fork() if in_background else self).run(script, child, stdin))
        return outputs[0] if len(outputs) == 1 else UNKNOWN

    def subshell(self, script: Script, node: Node, stdin: str) -> str:
        return self.fork().block(script, node, stdin)

    def look_inside(self, script: Script, node: Node, stdin: str) -> str:
        """Anything else may still hold a command substitution."""
        for child in node.named_children:
            if child.child_count:
                self.run(script, child)
        return UNKNOWN

    def branches(self, script: Script, node: Node, stdin: str) -> str:
        branch = self.fork()
        for child in node.named_children:
            if child.type in ("elif_clause", "else_clause", "case_item"):
                self.forget_changes(branch)
                branch = self.fork()
            branch.run(script, child, stdin)
        self.forget_changes(branch)
        return UNKNOWN

    def forget_changes(self, branch: "_Shell") -> None:
        """What a branch changed is unknown after it, since it may not have run."""
        if branch.cwd != self.cwd:
            self.cwd = UNKNOWN
        self.variables = {
            name: old for name, old in self.variables.items() if branch.variables.get(name) == old
        }

    def loop(self, script: Script, node: Node, stdin: str) -> str:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if variable and body:
            for value in self.expand(script, node.children_by_field_name("value")) or [UNKNOWN]:
                self.variables[script.text(variable)] = value
                self.run(script, body, stdin)
        return UNKNOWN

    def assign(self, script: Script, node: Node, stdin: str) -> str:
        name, operator, *value = node.children
        text = words.literal("".join(self.word(script, part) for part in value))
        is_known = operator.type == "=" and len(text) <= MAX_COMMAND_CHARS
        self.variables[script.text(name)] = text if is_known else UNKNOWN
        return ""

    def define(self, script: Script, node: Node, stdin: str) -> str:
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if name and body:
            self.functions[script.text(name)] = script, body
        return ""

    def chain(self, script: Script, node: Node, stdin: str) -> str:
        chain = steps(node)
        output = UNKNOWN
        for step, following in zip(chain, [*(step.after for step in chain[1:]), ""], strict=False):
            is_piped = step.after in _PIPES
            shell = self.fork() if is_piped or following in _PIPES or step.after == "||" else self
            output = shell.step(script, step, output if is_piped else stdin)
            if step.after == "||":
                self.forget_changes(shell)
        return output if all(step.after in _PIPES for step in chain[1:]) else UNKNOWN

    def step(self, script: Script, step: Step, stdin: str) -> str:
        self.found.spend(1)
        node, redirects = step.node, step.redirects
        if node and node.has_error and node.type in ("command", "ERROR"):
            return UNKNOWN
        parts: list[Node] = []
        if node and node.type == "command":
            for child in node.named_children:
                if child.type in REDIRECTS:
                    redirects = [*redirects, child]
                elif child.type == "variable_assignment":
                    self.fork().run(script, child)
                else:
                    parts.append(child)
        for redirect in redirects:
            stdin = self.redirect(script, redirect, stdin)
            # The grammar counts the arguments after a redirect as part of it.
            parts += redirect.children_by_field_name("destination")[1:]
        if node is None or (node.type == "command" and not parts):
            return ""
        if node.type != "command":
            return self.run(script, node, stdin)
        # Most programs write nothing that could be known, so their globs are not worth expanding.
        name = os.path.basename(words.literal(self.word(script, parts[0])).split(" ")[0])
        if name in _PROGRAMS or name in _WRITING_PROGRAMS or name in self.functions:
            return self.execute(self.expand(script, parts), stdin)
        for part in parts[1:]:
            if part.child_count:
                self.run(script, part)
        return UNKNOWN

    def redirect(self, script: Script, node: Node, stdin: str) -> str:
        if heredoc := script.heredocs.get(node.start_byte):
            return self.heredoc(*heredoc)
        if node.type == "herestring_redirect":
            return words.literal(self.word(script, node.children[-1])) + "\n"
        operator = next((child.type for child in node.children if not child.is_named), "")
        targets = self.expand(script, node.children_by_field_name("destination")[:1])
        if len(targets) != 1 or node.has_error:
            return stdin
        if operator == "<":
            return read_input(self.cwd, targets[0])
        if operator in _OUTPUT_OPERATORS and not (operator == ">&" and targets[0].strip("0123456789-") == ""):
            self.found.writes += words.written(targets[0], self.cwd)
        return stdin

    def heredoc(self, body: str, is_quoted: bool) -> str:
        runs_commands = "$(" in body or "`" in body
        if is_quoted or not (runs_commands or "$" in body):
            return body
        # It expands like a string in which a double quote means nothing, except inside a substitution.
        script = self.parse('"' + body.replace('"', UNKNOWN if runs_commands else '\\"') + '"')
        string = script.root.named_descendant_for_byte_range(0, 1)
        return self.word(script, string) if string and not script.root.has_error else UNKNOWN

    # Words

    def expand(self, script: Script, nodes: list[Node]) -> list[str]:
        joined: list[str] = []
        for previous, node in zip([None, *nodes], nodes, strict=False):
            if script.text(node) == '"$@"':
                joined += self.arguments
            elif previous and joined and script.is_one_word(previous, node):
                joined[-1] += self.word(script, node)
            else:
                joined.append(self.word(script, node))
        expanded: list[str] = []
        for word in joined:
            fields = words.expand(word, self.cwd)
            self.found.spend(len(fields) + len(word) // 100)
            expanded += fields
        return expanded

    def word(self, script: Script, node: Node) -> str:
        text = script.text(node)
        match node.type:
            case "word" | "number":
                if text == "~" or text.startswith("~/"):
                    return self.variables.get("HOME", UNKNOWN) + words.unquoted(text[1:])
                return words.unquoted(text)
            case "raw_string":
                return text[1:-1]
            case "ansi_c_string" if "\\" not in text:
                return text[2:-1]
            case "string":
                return self.interpolate(script, node)
            case "concatenation" | "command_name":
                return "".join(self.word(script, child) for child in node.children)
        return words.substituted(self.value(script, node))

    def interpolate(self, script: Script, node: Node) -> str:
        pieces, start = [], node.start_byte + 1
        for child in node.named_children:
            if child.type != "string_content":
                text = script.text(child)
                begins = child.start_byte + len(text) - len(text.lstrip(" \t\n"))  # It can swallow blanks.
                pieces += [words.double_quoted(script.between(start, begins)), self.value(script, child)]
                start = child.end_byte
        return "".join(pieces) + words.double_quoted(script.between(start, node.end_byte - 1))

    def value(self, script: Script, node: Node) -> str:
        if node.type == "command_substitution":
            value = self.run(script, node).rstrip("\n")
        elif variable := _VARIABLE.fullmatch(script.text(node).lstrip()):
            value = self.variable(variable[1] or variable[2])
        else:
            self.run(script, node)
            value = UNKNOWN
        self.found.spend(len(value) // 100)
        return value

    def variable(self, name: str) -> str:
        if name in ("@", *"123456789"):
            return " ".join(self.arguments if name == "@" else self.arguments[int(name) - 1 :][:1]) or UNKNOWN
        if name == "CLAUDE_PROJECT_DIR" and name not in self.variables and os.path.isdir(self.cwd):
            return locate(self.cwd).root
        return self.cwd if name == "PWD" else self.variables.get(name, UNKNOWN)

    # Programs

    def execute(self, argv: list[str], stdin: str) -> str:
        if not argv:
            return ""
        self.found.depth += 1
        self.found.spend(1)
        name, rest = os.path.basename(argv[0]), argv[1:]
        if rest and f"{name} {rest[0]}" in WRAPPERS:
            name, rest = f"{name} {rest[0]}", rest[1:]
        if name in self.functions:
            outer, self.arguments = self.arguments, tuple(rest)
            output = self.run(*self.functions[name], stdin)
            self.arguments = outer
        elif name in WRAPPERS:
            output = self.unwrap(name, rest, stdin)
        elif name in _PROGRAMS:
            output = _PROGRAMS[name](self, rest, stdin)
        else:
            self.found.writes += writes_of(name, rest, self.cwd, stdin)
            output = UNKNOWN
        self.found.depth -= 1
        return output

    def unwrap(self, name: str, rest: list[str], stdin: str) -> str:
        wrapper = WRAPPERS[name]
        arguments = split(rest, wrapper.valued, wraps=True)
        command = arguments.operands[wrapper.skips :]
        while command and _ASSIGNMENT.match(command[0]):
            command = command[1:]
        if arguments.has(wrapper.unless):
            return UNKNOWN
        shell = self if name in ("builtin", "command", "time") else self.fork()
        for folder in arguments.values(wrapper.chdir):
            shell.cd([folder], stdin)
        return shell.execute(command, stdin)

    def cd(self, rest: list[str], stdin: str) -> str:
        target = (split(rest).operands or [self.variable("HOME")])[0]
        folder = self.variable("OLDPWD") if target == "-" else os.path.join(self.cwd, target)
        self.variables["OLDPWD"] = self.cwd
        is_known = UNKNOWN not in folder
        folder = os.path.normpath(folder)
        # If the folder is missing, either this fails or something unread made it.
        self.cwd = folder if is_known and (folder in self.found.folders or os.path.isdir(folder)) else UNKNOWN
        return ""

    def pushd(self, rest: list[str], stdin: str) -> str:
        self.pushed += (self.cwd,)
        return self.cd(rest or [UNKNOWN], stdin)

    def popd(self, rest: list[str], stdin: str) -> str:
        if self.pushed:
            self.cwd, self.pushed = self.pushed[-1], self.pushed[:-1]
        return ""

    def mkdir(self, rest: list[str], stdin: str) -> str:
        for name in split(rest, "-m --mode").operands:
            self.found.folders.add(os.path.normpath(os.path.join(self.cwd, name)))
        return ""

    def read(self, rest: list[str], stdin: str) -> str:
        names = split(rest, "-d -p -n -t -u").operands
        is_one_line = len(names) == 1 and stdin.count("\n") == 1
        self.variables.update(dict.fromkeys(names, stdin.strip() if is_one_line else UNKNOWN))
        return ""

    def echo(self, rest: list[str], stdin: str) -> str:
        text = " ".join(rest)
        return UNKNOWN if text.startswith("-") else text + "\n"

    def cat(self, rest: list[str], stdin: str) -> str:
        return UNKNOWN if rest else stdin

    def shell(self, rest: list[str], stdin: str) -> str:
        arguments = split(rest, "-o -O --rcfile", wraps=True)
        operands = arguments.operands
        inner = _Shell(self.found, self.cwd, {"HOME": self.variable("HOME")}, arguments=tuple(operands[2:]))
        if arguments.has("-n"):
            return ""
        if arguments.has("-c") and operands:
            return inner.source(operands[0], stdin)
        return UNKNOWN if operands else inner.source(stdin)

    def xargs(self, rest: list[str], stdin: str) -> str:
        arguments = split(rest, "-I -n -P -L -s -d -a -E --max-args --max-procs", wraps=True)
        if arguments.has("-a -d") or (arguments.has("-0 --null") and UNKNOWN not in stdin):
            stdin = UNKNOWN
        for mark in arguments.values("-I")[:1]:
            return self.for_each(arguments.operands, mark, stdin.splitlines())
        try:
            items = shlex.split(stdin if len(stdin) <= _MAX_XARGS_CHARS else UNKNOWN)
        except ValueError:
            items = [UNKNOWN]
        return self.fork().execute([*(arguments.operands or ["echo"]), *items], UNKNOWN)

    def find(self, rest: list[str], stdin: str) -> str:
        rest = rest[1:] if rest[:1] in (["-H"], ["-L"], ["-P"]) else rest
        tests = next((at for at, word in enumerate(rest) if word.startswith(("-", "(", "!"))), len(rest))
        matches = [
            start if os.path.isfile(os.path.join(self.cwd, start)) else os.path.join(start, UNKNOWN)
            for start in rest[:tests] or ["."]
        ]
        remaining = iter(rest[tests:])
        for word in remaining:
            if word == "-delete":
                self.execute(["rm", "--", *matches], UNKNOWN)
            elif word in ("-exec", "-ok"):
                self.for_each(list(takewhile(lambda word: word not in (";", "+"), remaining)), "{}", matches)
        return "".join(f"{match}\n" for match in matches)

    def for_each(self, template: list[str], mark: str, items: Iterable[str]) -> str:
        for item in items:
            self.found.spend(sum(word.count(mark) for word in template) * len(item) // 100)
            self.fork().execute([word.replace(mark, item) for word in template], UNKNOWN)
        return UNKNOWN

    def goalroom(self, rest: list[str], stdin: str) -> str:
        self.found.reports_hook |= rest[:1] == ["hook"] and "--help" not in rest
        return UNKNOWN

    def git(self, rest: list[str], stdin: str) -> str:
        call = git.invocation(rest, self.cwd)
        self.found.git += git.acts_of(call)
        self.found.writes += writes_of("git", call.words, call.cwd, stdin)
        if call.words == ["rev-parse", "--show-toplevel"] and os.path.isdir(call.cwd):
            return locate(call.cwd).root + "\n"
        return UNKNOWN


_STATEMENTS: dict[str, Callable[[_Shell, Script, Node, str], str]] = {
    **dict.fromkeys(("program", "compound_statement", "do_group", "negated_command"), _Shell.block),
    **dict.fromkeys(("elif_clause", "else_clause", "case_item"), _Shell.block),
    **dict.fromkeys(("subshell", *_SUBSTITUTIONS), _Shell.subshell),
    **dict.fromkeys(("if_statement", "case_statement", "while_statement"), _Shell.branches),
    **dict.fromkeys(("list", "pipeline", "redirected_statement", "command"), _Shell.chain),
    "for_statement": _Shell.loop,
    "variable_assignment": _Shell.assign,
    "function_definition": _Shell.define,
    "ERROR": lambda shell, script, node, stdin: UNKNOWN,
}

_PROGRAMS: dict[str, Callable[[_Shell, list[str], str], str]] = {
    **dict.fromkeys(_SHELLS, _Shell.shell),
    "cd": _Shell.cd,
    "pushd": _Shell.pushd,
    "popd": _Shell.popd,
    "mkdir": _Shell.mkdir,
    "read": _Shell.read,
    "echo": _Shell.echo,
    "cat": _Shell.cat,
    "xargs": _Shell.xargs,
    "find": _Shell.find,
    "git": _Shell.git,
    "goalroom": _Shell.goalroom,
    "eval": lambda shell, rest, stdin: shell.source(" ".join(rest), stdin),
    "pwd": lambda shell, rest, stdin: shell.cwd + "\n",
}
