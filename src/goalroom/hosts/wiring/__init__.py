"""Putting Goalroom into each host's project settings, and taking it out again."""
