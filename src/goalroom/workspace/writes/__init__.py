"""Readers that tell what a shell command or a patch would write, without running it.

They give a right answer or none: what only running the command could reveal is left out.
"""
