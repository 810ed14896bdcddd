"""Lays a snapshot out as tables. Text from the system is never read as markup or an escape."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import os
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.console import ConsoleDimensions, Group, RenderableType
from rich.filesize import decimal
from rich.layout import Layout
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from reactor._inspection import stacks
from reactor.snapshot import ActorInfo, Frame, HandlerInfo, Placed, Snapshot, ThreadInfo, TreeNode

Row = Sequence[Text | str]

ALIKE_SHOWN = 3  # siblings of one class, in the tree of the overview
BLOCKED_FRAMES = 4
REASON_WIDTH = 72
THREADS_SHOWN = 4
NEARLY_FULL = 0.8
WIDE = 110  # columns, for two panes side by side
STATE_STYLES = {"idle": "dim", "busy": "green", "restarting": "red", "stopping": "yellow"}
NO_STACK = "  its stack could not be read safely"
KEYS = "1-7 one pane   0 all   j/k scroll   p pause   q quit"


class Pane(NamedTuple):
    title: str
    # The headings, with spaces between them. A heading that ends in < is that of a text column,
    # which gets one share of the spare width for each <.
    columns: str
    rows: Callable[[Snapshot, bool], Iterator[Row]]  # the flag asks for the rows in full


def printable(text: object) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def _tree(snapshot: Snapshot, in_full: bool) -> Iterator[Row]:
    def below(nodes: list[TreeNode], omitted: int, indent: str | None, above: str) -> Iterator[Row]:
        seen: Counter[tuple[str, str]] = Counter()
        shown = []
        for node in nodes:
            seen[node["cls"], node["role"]] += 1
            if in_full or seen[node["cls"], node["role"]] <= ALIKE_SHOWN:
                shown.append(node)
        omitted += len(nodes) - len(shown)
        for node in shown:
            is_last = node is shown[-1] and not omitted
            branch = "" if indent is None else indent + ("└ " if is_last else "├ ")
            role = "" if node["role"] == "actor" else f" {node['role']}"
            name = node["path"].removeprefix(above)
            label = _actor(node["cls"] + role, name, node if indent is None else None, snapshot)
            state = Text(printable(node["state"]), STATE_STYLES.get(node["state"], ""))
            yield (
                Text.assemble((branch, "dim"), label),
                state,
                _count(node["crashes"]),
                _depth(node),
            )
            deeper = "" if indent is None else indent + ("  " if is_last else "│ ")
            yield from below(node["children"], node["omitted"], deeper, f"{node['path']}/")
        if omitted:
            yield (Text(f"{'' if indent is None else indent + '└ '}{omitted:,} more", "dim"),)

    return below(snapshot["tree"], snapshot["omitted"], None, "")


def _busiest(snapshot: Snapshot, in_full: bool) -> Iterator[Row]:
    for row in snapshot["busiest"]:
        label = _actor(row["cls"], row["path"], row, snapshot)
        yield label, f"{row['load']:.1%}", f"{row['rate']:,.0f}", f"{row['handled']:,}"


def _deepest(snapshot: Snapshot, in_full: bool) -> Iterator[Row]:
    for row in snapshot["deepest"]:
        label = _actor(row["cls"], row["path"], row, snapshot)
        yield label, _depth(row), f"{row['capacity']:,}", _count(row["waiting"])


def _waits(snapshot: Snapshot, in_full: bool) -> Iterator[Row]:
    for row in snapshot["waits"]:
        what = {"ask": "", "send": "room for ", "stop": "its stop"}[row["kind"]]
        stage = "under way" if row["begun"] else row["behind"] and f"behind {row['behind']}"
        target = Text.assemble(
            (printable(row["target"]), "cyan"),
            printable(f"  {what}{row['method'] or ''}"),
            (printable(f"  {stage or ''}"), "dim"),
        )
        waiter = Text(printable(row["waiter"] or "a caller"), "cyan" if row["waiter"] else "dim")
        yield waiter + _place(row, snapshot), target, _seconds(row["seconds"])


def _suspended(snapshot: Snapshot, in_full: bool) -> Iterator[Row]:
    rows = [(row, "") for row in snapshot["suspended"]]
    rows += [(row, "  task") for row in snapshot.get("tasks", ())]  # an older system has none
    for row, note in rows:
        label = _handler(row, snapshot) + Text(note, "dim")
        yield label, _current_line(row["stack"]), _seconds(row["seconds"])
        for frame in row["stack"] if in_full else ():
            yield "", Text(_frame(frame), "dim")


def _connections(snapshot: Snapshot, in_full: bool) -> Iterator[Row]:
    for row in snapshot["connections"]:
        notes = " tls" * row["tls"] + " paused" * (not row["reading"])
        peer = printable(f"{'from' if row['accepted'] else 'to'} {row['peer']}")
        label = _actor(row["cls"], row["path"], row, snapshot)
        unsent = Text(decimal(row["unsent"]) if row["unsent"] else "", "yellow")
        figures = _count(row["inflight"]), unsent, decimal(row["sent"])
        yield Text.assemble(peer, (notes, "yellow")), label, *figures


def _threads(snapshot: Snapshot, in_full: bool) -> Iterator[Row]:
    for row in snapshot["threads"]:
        state = Text(printable(row["state"]), "" if row["state"] == "running" else "bold red")
        counts = row["rate"], row["actors"], row["queued"], row["suspended"], row["connections"]
        figures = [f"{row['load']:.0%}", *(f"{count:,.0f}" for count in counts)]
        yield Text(_thread_name(row)), state, *(() if row["state"] == "silent" else figures)


def _thread_name(row: ThreadInfo) -> str:
    process = "main" if row["process"] is None else f"worker {row['process']}"
    return printable(f"{process} (pid {row['pid'] or '?'}), thread {row['thread']}")


PANES = {
    "1": Pane("Supervision tree", "actor< state crashes mailbox", _tree),
    "2": Pane("Busiest", "actor< load msg/s handled", _busiest),
    "3": Pane("Deepest mailboxes", "actor< mailbox bound in_line", _deepest),
    "4": Pane("Who waits on whom", "waiter< waits_for<< time", _waits),
    "5": Pane("Suspended handlers and tasks", "handler< stands_at< time", _suspended),
    "6": Pane("Connections", "peer< actor< inflight unsent sent", _connections),
    "7": Pane("Threads", "where< state load msg/s actors queued suspended connections", _threads),
}


def page(snapshot: Snapshot) -> RenderableType:
    """Lay out the whole snapshot, one pane below another, with long text folded."""
    panels = [_panel(key, snapshot, True, slice(None), fold=True) for key in "7123456"]
    alarms = [_alarm_panel(lines, fold=True) for lines in _alarms(snapshot, stacks.MAX_FRAMES)]
    return Group(_heading(snapshot), *alarms, *panels)


def screen(
    snapshot: Snapshot, room: ConsoleDimensions, only: str | None, scroll: int, paused: bool
) -> Layout:
    visible = slice(scroll, scroll + room.height)  # Rich would lay out every row, and then crop

    def pane(key: str, size: int | None = None) -> Layout:
        return Layout(_panel(key, snapshot, key == only, visible), size=size)

    def beside(*parts: Layout, ratio: int = 1) -> Layout:
        row = Layout(ratio=ratio)
        row.split_row(*parts)
        return row

    parts = [Layout(_heading(snapshot), size=1)]
    for lines in itertools.islice(_alarms(snapshot, BLOCKED_FRAMES), 2):
        parts.append(Layout(_alarm_panel(lines, fold=False), size=2 + len(lines)))
    if only:
        parts.append(pane(only))
    elif room.width < WIDE:
        parts += map(pane, "2345")
    else:
        right = Layout()
        right.split_column(pane("2"), pane("3"))
        parts.append(pane("7", 3 + min(len(snapshot["threads"]), THREADS_SHOWN)))
        parts += [beside(pane("1"), right, ratio=2), *map(pane, "456")]
    parts.append(Layout(Text(f"{'PAUSED   ' * paused}{KEYS}", "dim", no_wrap=True), size=1))
    whole = Layout()
    whole.split_column(*parts)
    return whole


def height_of(key: str, snapshot: Snapshot) -> int:
    return sum(1 for _ in PANES[key].rows(snapshot, True))


def _heading(snapshot: Snapshot) -> Text:
    facts = [f"pid {snapshot['pid']}"]
    if snapshot["transport"]:  # else no process has answered
        facts += [
            f"up {datetime.timedelta(seconds=int(snapshot['uptime']))}",
            snapshot["transport"],
            f"{snapshot['actors']:,} actors",
            f"{snapshot['dead_letters']:,} dead letters",
            *snapshot["listeners"],
        ]
    title = printable(snapshot["program"] or "reactor")
    return Text.assemble((title, "bold"), printable("".join(f"   {fact}" for fact in facts)))


def _alarms(snapshot: Snapshot, frames: int) -> Iterator[list[Text]]:
    """Yield the lines for each thread that is blocked, and then for each that is silent."""
    for row in snapshot["blocked"]:
        blocks = f" has held its loop for at least {_seconds(row['seconds'])}"
        stack = row["stack"]
        stack = stack if len(stack) <= frames else [stack[0], *stack[1 - frames :]]
        lines = [f"  {_frame(each)}" for each in stack] or [NO_STACK]
        yield [_handler(row, snapshot) + blocks, *map(Text, lines)]
    for thread in snapshot["threads"]:
        if "reason" in thread:
            lines = textwrap.wrap(printable(thread["reason"]), REASON_WIDTH)
            yield [Text(f"{_thread_name(thread)} is silent:"), *(Text(f"  {x}") for x in lines)]


def _alarm_panel(lines: list[Text], fold: bool) -> Panel:
    text = Text("\n", no_wrap=not fold, overflow="fold" if fold else "ellipsis").join(lines)
    return Panel(text, title="Blocked", title_align="left", border_style="bold red")


def _panel(key: str, snapshot: Snapshot, in_full: bool, rows: slice, fold: bool = False) -> Panel:
    pane = PANES[key]
    columns = [
        Column(
            name.rstrip("<").replace("_", " "),
            justify="left" if "<" in name else "right",
            ratio=name.count("<") or None,
            no_wrap=not (fold and "<" in name),
            overflow="fold" if fold else "ellipsis",
        )
        for name in pane.columns.split()
    ]
    table = Table(*columns, box=None, expand=True, pad_edge=False, header_style="dim")
    for row in itertools.islice(pane.rows(snapshot, in_full), rows.start, rows.stop):
        table.add_row(*row)
    title = Text.assemble(("" if fold else f"{key} ", "dim"), (pane.title, "bold"))
    content = table if table.row_count else Text("none", "dim")
    return Panel(content, title=title, title_align="left", border_style="blue")


def _actor(cls: str, path: str, where: Placed | None, snapshot: Snapshot) -> Text:
    label = Text.assemble((printable(cls), "cyan"), " ", printable(path))
    return label if where is None else label + _place(where, snapshot)


def _place(row: Placed, snapshot: Snapshot) -> Text:
    process = "" if row["process"] is None else f" w{row['process']}"
    has_threads = any(each["thread"] for each in snapshot["threads"])
    return Text(printable(process + f" t{row['thread']}" * has_threads), "dim")


def _handler(row: HandlerInfo, snapshot: Snapshot) -> Text:
    if row["cls"] is None or row["path"] is None:
        return Text(printable(row["method"] or "Something"), "cyan") + _place(row, snapshot)
    return _actor(f"{row['cls']}.{row['method']}", row["path"], row, snapshot)


def _current_line(stack: list[Frame]) -> Text:
    """Show the innermost line of the program's own code, and the functions that it called."""
    if not stack:
        return Text("")
    at = max((at for at, frame in enumerate(stack) if not stacks.is_library(frame)), default=0)
    own = f"{os.path.basename(stack[at]['file'])}:{stack[at]['line']} {stack[at]['function']}"
    called = "".join(f" > {frame['function']}" for frame in stack[at + 1 :])
    return Text.assemble(printable(own), (printable(called), "dim"))


def _frame(frame: Frame) -> str:
    file = frame["file"]
    with contextlib.suppress(OSError):
        file = file.removeprefix(f"{os.getcwd()}/")
    return printable(f"{frame['function']}  {file}:{frame['line']}")


def _depth(row: ActorInfo) -> Text:
    is_deep = row["mailbox"] > NEARLY_FULL * row["capacity"]
    return Text(_count(row["mailbox"]), "bold red" if is_deep else "")


def _count(count: int) -> str:
    return f"{count:,}" if count else ""


def _seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"
