"""One typed function per operation: who is calling, load, decide, commit."""
