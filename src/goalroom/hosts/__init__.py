"""Claude Code, Codex and pi: their wiring and their hooks."""
