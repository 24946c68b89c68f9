"""One file for each subcommand, named after it."""
