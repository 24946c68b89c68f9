"""Readers of other tools' files. They refuse with the file and line, and write nothing."""
