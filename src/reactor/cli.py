"""The `reactor` command."""

import argparse
import logging
import sys
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from reactor import TransportError, bench
from reactor.transport import choose_transport, list_transports


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="reactor", description="Tools for Reactor.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("transports", help="list the installed transports and the one in use")
    bench.add_arguments(commands.add_parser("bench", help="time Reactor beside asyncio and uvloop"))
    arguments = parser.parse_args(argv)
    try:
        if arguments.command == "transports":
            _show_transports()
        else:
            bench.run(bench.workloads(), arguments)
    except (TransportError, bench.BenchError) as error:
        print(f"reactor: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _show_transports() -> None:
    logging.getLogger("reactor").setLevel(logging.ERROR)  # the table says what is broken
    chosen = None
    try:
        chosen = choose_transport()
    finally:  # a bad choice is when the list is needed most
        table = Table("transport", "package", "status", box=None)
        for info in list_transports():
            if info.problem is not None:
                status = f"unavailable: {info.problem}"
            else:
                status = "in use" if info.factory is chosen else "available"
            table.add_row(Text(info.name), Text(info.package), Text(status))
        Console().print(table)
