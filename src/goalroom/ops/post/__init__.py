"""Live messages: a session's endpoint, what it sends and what it receives."""
