"""The `goalroom` command."""

import gc
import os
import sys


def main() -> None:
    gc.disable()  # Start-up makes no garbage worth the time. Whatever stays running turns it back on.
    match sys.argv[1:]:
        # A hook runs around every tool call, and importing click would triple its cost.
        case ["hook", "claude" | "codex" | "pi" as host, *flags] if flags in ([], ["--wait"]):
            from goalroom.hosts import relay

            sys.exit(relay.main(host, wait=bool(flags)))
    from goalroom.cli.main import goalroom

    try:
        goalroom(prog_name="goalroom")
    except SystemExit as ending:
        # The command has closed its store, and taking the interpreter apart would add a tenth to its time.
        if not isinstance(ending.code, int):
            raise
        for stream in sys.stdout, sys.stderr:
            stream.flush()
        os._exit(ending.code)


if __name__ == "__main__":
    main()
