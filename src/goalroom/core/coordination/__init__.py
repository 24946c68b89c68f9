"""Peers keeping apart and in step: the board, notices, the Goal Room and who waits on whom."""
