"""A dry run of a shell command that keeps only what it would write.

This module follows statements; `expansion` works out their words, and `running` what each program does.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tree_sitter import Node

from goalroom.core.ownership.effects import Effects
from goalroom.workspace.writes import expansion, running, words
from goalroom.workspace.writes.findings import Findings, TooMuch
from goalroom.workspace.writes.programs import read_input
from goalroom.workspace.writes.syntax import REDIRECTS, Script, Step, longest_pipeline, steps
from goalroom.workspace.writes.words import UNKNOWN

MAX_COMMAND_CHARS = 500_000
MAX_PIPELINE = 1000

_OUTPUT_OPERATORS = (">", ">>", ">|", "&>", "&>>", ">&")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_PIPES = ("|", "|&")


def read_command(command: str, cwd: str) -> Effects:
    found = Findings()
    try:
        Shell(found, cwd, {"HOME": os.path.expanduser("~")}).source(command)
        complete = True
    except TooMuch:
        complete = False
    return Effects(
        list(dict.fromkeys(found.writes)),
        list(dict.fromkeys(found.git)),
        complete,
        frozenset(found.own_commands),
    )


@dataclass
class Shell:
    """Each way of running something takes its standard input and returns its output, or UNKNOWN."""

    found: Findings
    cwd: str
    variables: dict[str, str]
    functions: dict[str, tuple[Script, Node]] = field(default_factory=dict)
    pushed: tuple[str, ...] = ()
    arguments: tuple[str, ...] = (UNKNOWN,)

    def fork(self) -> "Shell":
        return replace(self, variables=dict(self.variables), functions=dict(self.functions))

    def start_another(self, arguments: tuple[str, ...]) -> "Shell":
        return Shell(self.found, self.cwd, {"HOME": expansion.variable(self, "HOME")}, arguments=arguments)

    def parse(self, text: str) -> Script:
        if len(text) > MAX_COMMAND_CHARS or longest_pipeline(text) > MAX_PIPELINE:
            raise TooMuch
        self.found.spend(len(text) // 100)
        # What was unknown in the outer shell is an unset variable in this one.
        return Script(text.replace(UNKNOWN, "${_unknown}"), self.found.is_out_of_time)

    def source(self, text: str, stdin: str = UNKNOWN) -> str:
        script = self.parse(text)
        return self.run(script, script.root, stdin)

    def run(self, script: Script, node: Node, stdin: str = UNKNOWN) -> str:
        self.found.depth += 1
        self.found.spend(1)
        output = _STATEMENTS.get(node.type, Shell.look_inside)(self, script, node, stdin)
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

    def forget_changes(self, branch: "Shell") -> None:
        """What a branch changed is unknown after it, since it may not have run."""
        if branch.cwd != self.cwd:
            self.cwd = UNKNOWN
        self.variables = {
            name: old for name, old in self.variables.items() if branch.variables.get(name) == old
        }

    def loop(self, script: Script, node: Node, stdin: str) -> str:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if variable and body:
            for value in expansion.expand(self, script, node.children_by_field_name("value")) or [UNKNOWN]:
                self.variables[script.text(variable)] = value
                self.run(script, body, stdin)
        return UNKNOWN

    def assign(self, script: Script, node: Node, stdin: str) -> str:
        name, operator, *value = node.children
        text = words.literal("".join(expansion.word(self, script, part) for part in value))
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
        name = os.path.basename(words.literal(expansion.word(self, script, parts[0])).split(" ")[0])
        if running.is_known(name) or name in self.functions:
            return running.execute(self, expansion.expand(self, script, parts), stdin)
        for part in parts[1:]:
            if part.child_count:
                self.run(script, part)
        return UNKNOWN

    def redirect(self, script: Script, node: Node, stdin: str) -> str:
        if heredoc := script.heredocs.get(node.start_byte):
            return expansion.heredoc(self, *heredoc)
        if node.type == "herestring_redirect":
            return words.literal(expansion.word(self, script, node.children[-1])) + "\n"
        operator = next((child.type for child in node.children if not child.is_named), "")
        targets = expansion.expand(self, script, node.children_by_field_name("destination")[:1])
        if len(targets) != 1 or node.has_error:
            return stdin
        if operator == "<":
            return read_input(self.cwd, targets[0])
        if operator in _OUTPUT_OPERATORS and not (operator == ">&" and targets[0].strip("0123456789-") == ""):
            self.found.writes += words.written(targets[0], self.cwd)
        return stdin


_STATEMENTS: dict[str, Callable[[Shell, Script, Node, str], str]] = {
    **dict.fromkeys(("program", "compound_statement", "do_group", "negated_command"), Shell.block),
    **dict.fromkeys(("elif_clause", "else_clause", "case_item"), Shell.block),
    **dict.fromkeys(("subshell", *_SUBSTITUTIONS), Shell.subshell),
    **dict.fromkeys(("if_statement", "case_statement", "while_statement"), Shell.branches),
    **dict.fromkeys(("list", "pipeline", "redirected_statement", "command"), Shell.chain),
    "for_statement": Shell.loop,
    "variable_assignment": Shell.assign,
    "function_definition": Shell.define,
    "ERROR": lambda shell, script, node, stdin: UNKNOWN,
}
