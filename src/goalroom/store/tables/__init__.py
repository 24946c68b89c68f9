"""The current-state tables, by subject. Their DDL is in the numbered migrations."""
