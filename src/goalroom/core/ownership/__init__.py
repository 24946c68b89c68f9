"""Who may write what: pools, the merge queue and the write guard."""
