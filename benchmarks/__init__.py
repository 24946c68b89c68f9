"""Benchmarks. `python -m benchmarks` runs Goalroom beside its peers."""
