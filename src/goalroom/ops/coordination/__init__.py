"""The board, notices, the Goal Room, handoff and the wait graph."""
