"""The arguments of `reactor store`. The store's extra is imported only when the command runs."""

import argparse
import sys

ACTIONS = {
    "tables": "list the tables and their sizes",
    "dump": "print records as JSON Lines",
    "load": "store the records of a dump; the program must be stopped",
    "reminders": "list the pending reminders",
    "tells": "list the durable tells that have yet to take effect",
    "failed": "list the tells and reminders that kept failing",
    "retry": "have the failed ones tried again, whether or not the program is running",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    for name, summary in ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary)
        action.add_argument("url", metavar="URL", help="sqlite:///app.db or postgresql://...")
        what, default = ("FILE", "standard input") if name == "load" else ("TABLE", "all")
        action.add_argument("names", nargs="*", metavar=what, help=f"default: {default}")


def run(arguments: argparse.Namespace) -> int:
    from reactor.cli._store import subcommands
    from reactor.store import StoreError

    try:
        subcommands.run(arguments.action, arguments.url, arguments.names)
    except StoreError as error:
        print(f"reactor: {error}", file=sys.stderr)
        return 1
    return 0
