"""Several coding agents, one goal, one git repository: done means verified."""
