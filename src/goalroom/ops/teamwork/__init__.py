"""Briefs and launched teams."""
