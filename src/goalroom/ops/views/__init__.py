"""What people look at: the overview, the log and the totals."""
