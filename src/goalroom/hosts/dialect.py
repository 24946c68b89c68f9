"""The hook format that Claude Code and Codex share."""

from typing import Any

from goalroom.hosts.events import HOOK_TOOL, SERVER, Event, Kind, Reply

Json = dict[str, Any]

TIMEOUT_S = 30
"""By default, a server that hangs would hold up each tool call for ten minutes."""

KINDS: dict[str, Kind] = {
    "SessionStart": "start",
    "SubagentStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before_tool",
    "PostToolUse": "after_tool",
    "Stop": "stop",
    "SubagentStop": "leave",
}


def tool_hook(*fields: str) -> Json:
    """A hook that hands these fields of the payload to the server. `a.b` names a field of a field."""
    template: Json = {}
    for field in ("hook_event_name", "session_id", *fields):
        outer, _, inner = field.rpartition(".")
        (template.setdefault(outer, {}) if outer else template)[inner] = f"${{{field}}}"
    return {"type": "mcp_tool", "server": SERVER, "tool": HOOK_TOOL, "input": template, "timeout": TIMEOUT_S}


def render(event: Event, reply: Reply) -> Json:
    # Never `continue: false`: beside a denial it makes Codex run the tool after all.
    specific: Json = {}
    if reply.deny:
        specific = {"permissionDecision": "deny", "permissionDecisionReason": reply.deny}
    elif reply.context:
        specific = {"additionalContext": reply.context}
    rendered: Json = {"hookSpecificOutput": {"hookEventName": event.name, **specific}} if specific else {}
    if reply.proceed:
        rendered |= {"decision": "block", "reason": reply.proceed}
    if reply.notice:
        rendered["systemMessage"] = reply.notice
    return rendered
