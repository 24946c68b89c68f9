"""Message bodies, which live in memory and on sockets only."""
