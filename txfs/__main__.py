"""The `txfs` command."""

import gc
import sys


def main() -> None:
    """Run the command line."""
    arguments = sys.argv[1:]
    if arguments[:1] == ["hook"] and not {"-h", "--help"} & set(arguments):
        from txfs.cli.hooks import main  # Runs twice per tool call, so it does not import click.

        main.main(arguments[1:])
        return
    # Imports and large changes allocate millions of objects, and almost no reference cycles.
    gc.set_threshold(50_000)
    from txfs.cli.app import app

    try:
        app(prog_name="txfs")
    finally:
        gc.freeze()  # Skips the garbage collection at exit.


if __name__ == "__main__":
    main()
