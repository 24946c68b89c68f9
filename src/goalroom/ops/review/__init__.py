"""Checks, review packets, verdicts and the gate."""
