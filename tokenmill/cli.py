"""The `tokenmill` command. Each sub-command imports what it needs only when it runs."""

import argparse
import signal
from collections.abc import Sequence

from tokenmill import __version__, layout
from tokenmill.job import plain_errors


def _inspect(arguments: argparse.Namespace) -> None:
    from tokenmill.inspect.dataset import inspect_dataset

    print(inspect_dataset(arguments.dataset, arguments.block, arguments.split, arguments.json))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="tokenmill", description="Look into what the tokenmill workflow made.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "show a dataset's accounts, or decode one of its blocks"
    inspect = commands.add_parser("inspect", help=summary, description=summary)
    inspect.add_argument("dataset", help="its name, or its folder under results/packed or results/kept")
    inspect.add_argument("--block", type=int, metavar="N", help="decode this block, counted from 0; -1 is the last")
    inspect.add_argument("--split", choices=layout.SPLITS, help="the block's split (default: train)")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    inspect.set_defaults(run=_inspect)

    arguments = parser.parse_args(argv)
    if argv is None:
        # End quietly when the output goes to `head`.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with plain_errors():
        arguments.run(arguments)
