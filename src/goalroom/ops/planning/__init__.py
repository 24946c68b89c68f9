"""Goals, TODOs and delegation."""
