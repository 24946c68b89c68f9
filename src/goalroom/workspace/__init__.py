"""The repository on disk: git, paths, content digests and running checks."""
