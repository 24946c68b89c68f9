"""Mission Control, the live web page."""
