"""The `goalroom` command. What programs run most often is answered without importing click."""

import gc
import os
import sys

from goalroom import lean


def main() -> None:
    gc.disable()  # Start-up makes no garbage worth the time. Whatever stays running turns it back on.
    match sys.argv[1:]:
        case ["hook", "claude" | "codex" | "pi" as host, *flags] if flags in ([], ["--wait"]):
            from goalroom.hosts import relay

            sys.exit(relay.main(host, wait=bool(flags)))
        case ["call", *words] if (plain := _plain_call(words)) and not sys.stderr.isatty():
            code = _call(*plain)
        case _:
            code = _command()
    # The command has closed its store, and taking the interpreter apart would add a tenth to its time.
    for stream in sys.stdout, sys.stderr:
        stream.flush()
    os._exit(code)


def _plain_call(words: list[str]) -> tuple[str, str, str | None] | None:
    """The tool, arguments and seat of `TOOL [JSON|-] [--as SEAT]`. Any other spelling is left to click."""
    seat = None
    if len(words) > 2 and words[-2] == "--as":
        *words, _, seat = words
    match words:
        case [tool] if tool.isidentifier():
            return tool, "{}", seat
        case [tool, arguments] if tool.isidentifier() and (arguments == "-" or arguments.startswith("{")):
            return tool, arguments, seat
    return None


def _call(tool: str, arguments: str, seat: str | None) -> int:
    lean.import_msgspec()
    from goalroom.cli.calling import call

    try:
        return call(tool, arguments, seat)
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(1)


def _command() -> int:
    lean.import_msgspec()
    from goalroom.cli.main import goalroom

    try:
        goalroom(prog_name="goalroom")
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        return ending.code
    return 0


if __name__ == "__main__":
    main()
