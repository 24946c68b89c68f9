"""Pools, the merge queue and the write guard."""
