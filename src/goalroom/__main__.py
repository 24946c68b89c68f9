"""The `goalroom` command."""

import gc


def main() -> None:
    gc.disable()  # Start-up makes no garbage worth the time. Whatever stays running turns it back on.
    from goalroom.cli.main import goalroom

    goalroom(prog_name="goalroom")


if __name__ == "__main__":
    main()
