"""Keeping agents at work: briefs, launched teams and their supervision."""
