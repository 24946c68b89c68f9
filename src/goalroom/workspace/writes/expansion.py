"""From the words of a parsed command to their text: strings, variables and substitutions."""

import os
import re
from typing import TYPE_CHECKING

from tree_sitter import Node

from goalroom.workspace.place import locate
from goalroom.workspace.writes import words
from goalroom.workspace.writes.syntax import Script
from goalroom.workspace.writes.words import UNKNOWN

if TYPE_CHECKING:
    from goalroom.workspace.writes.shell import Shell

_VARIABLE = re.compile(r"\$(\w+|@)|\$\{(\w+|@)\}")


def heredoc(shell: "Shell", body: str, is_quoted: bool) -> str:
    runs_commands = "$(" in body or "`" in body
    if is_quoted or not (runs_commands or "$" in body):
        return body
    # It expands like a string in which a double quote means nothing, except inside a substitution.
    script = shell.parse('"' + body.replace('"', UNKNOWN if runs_commands else '\\"') + '"')
    string = script.root.named_descendant_for_byte_range(0, 1)
    return word(shell, script, string) if string and not script.root.has_error else UNKNOWN


def expand(shell: "Shell", script: Script, nodes: list[Node]) -> list[str]:
    joined: list[str] = []
    for previous, node in zip([None, *nodes], nodes, strict=False):
        if script.text(node) == '"$@"':
            joined += shell.arguments
        elif previous and joined and script.is_one_word(previous, node):
            joined[-1] += word(shell, script, node)
        else:
            joined.append(word(shell, script, node))
    expanded: list[str] = []
    for text in joined:
        fields = words.expand(text, shell.cwd)
        shell.found.spend(len(fields) + len(text) // 100)
        expanded += fields
    return expanded


def word(shell: "Shell", script: Script, node: Node) -> str:
    text = script.text(node)
    match node.type:
        case "word" | "number":
            if text == "~" or text.startswith("~/"):
                return shell.variables.get("HOME", UNKNOWN) + words.unquoted(text[1:])
            return words.unquoted(text)
        case "raw_string":
            return text[1:-1]
        case "ansi_c_string" if "\\" not in text:
            return text[2:-1]
        case "string":
            return _interpolate(shell, script, node)
        case "concatenation" | "command_name":
            return "".join(word(shell, script, child) for child in node.children)
    return words.substituted(_value(shell, script, node))


def _interpolate(shell: "Shell", script: Script, node: Node) -> str:
    pieces, start = [], node.start_byte + 1
    for child in node.named_children:
        if child.type != "string_content":
            text = script.text(child)
            begins = child.start_byte + len(text) - len(text.lstrip(" \t\n"))  # It can swallow blanks.
            pieces += [words.double_quoted(script.between(start, begins)), _value(shell, script, child)]
            start = child.end_byte
    return "".join(pieces) + words.double_quoted(script.between(start, node.end_byte - 1))


def _value(shell: "Shell", script: Script, node: Node) -> str:
    if node.type == "command_substitution":
        value = shell.run(script, node).rstrip("\n")
    elif named := _VARIABLE.fullmatch(script.text(node).lstrip()):
        value = variable(shell, named[1] or named[2])
    else:
        shell.run(script, node)
        value = UNKNOWN
    shell.found.spend(len(value) // 100)
    return value


def variable(shell: "Shell", name: str) -> str:
    if name in ("@", *"123456789"):
        return " ".join(shell.arguments if name == "@" else shell.arguments[int(name) - 1 :][:1]) or UNKNOWN
    if name == "CLAUDE_PROJECT_DIR" and name not in shell.variables and os.path.isdir(shell.cwd):
        return locate(shell.cwd).root
    return shell.cwd if name == "PWD" else shell.variables.get(name, UNKNOWN)
