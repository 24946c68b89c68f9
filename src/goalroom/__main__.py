"""The `goalroom` command."""

import gc
import sys


def main() -> None:
    gc.disable()  # Start-up makes no garbage worth the time. Whatever stays running turns it back on.
    match sys.argv[1:]:
        # A hook runs around every tool call, and importing click would triple its cost.
        case ["hook", "claude" | "codex" | "pi" as host, *flags] if flags in ([], ["--wait"]):
            from goalroom.hosts import relay

            sys.exit(relay.main(host, wait=bool(flags)))
    from goalroom.cli.main import goalroom

    goalroom(prog_name="goalroom")


if __name__ == "__main__":
    main()
