"""The event log and the current-state tables that it folds into."""
