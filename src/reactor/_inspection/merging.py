"""Merging the snapshots of several threads or processes into one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reactor.snapshot import Snapshot, ThreadInfo

DEFAULT_LIMIT, MAX_LIMIT = 20, 500
NO_ANSWER = "it gave no answer, as when its process is starting or has ended"

# The lists that are cut to the limit, each with the key by which its largest rows come first.
RANKS: dict[str, Callable[[Any], float | tuple[float, ...]]] = {
    "busiest": lambda row: (row["load"], row["rate"], row["seconds"], row["handled"]),
    "deepest": lambda row: row["mailbox"] + row["waiting"],
    "suspended": lambda row: row["seconds"],
    "tasks": lambda row: row["seconds"],
    "waits": lambda row: row["seconds"],
    "connections": lambda row: (row["unsent"], row["inflight"], row["sent"]),
}


def check_limit(limit: int) -> int:
    if type(limit) is not int or not 1 <= limit <= MAX_LIMIT:
        raise ValueError(f"limit must be an integer from 1 to {MAX_LIMIT}, got {limit!r}")
    return limit


def blank(pid: int) -> Snapshot:
    return {
        "pid": pid,
        "program": "",
        "transport": "",
        "uptime": 0.0,
        "processes": 0,
        "actors": 0,
        "dead_letters": 0,
        "threads": [],
        "blocked": [],
        "tree": [],
        "omitted": 0,
        "busiest": [],
        "deepest": [],
        "suspended": [],
        "tasks": [],
        "waits": [],
        "listeners": [],
        "connections": [],
    }


def silent(process: int | None, thread: int, pid: int | None, reason: str = NO_ANSWER) -> Snapshot:
    """Return the part for a thread, or a whole process, about which nothing could be learnt."""
    row: ThreadInfo = {
        "process": process,
        "thread": thread,
        "pid": pid,
        "state": "silent",
        "reason": reason,
        "actors": 0,
        "queued": 0,
        "suspended": 0,
        "connections": 0,
        "rate": 0.0,
        "load": 0.0,
    }
    return blank(0) | {"threads": [row]}


def merge(pid: int, parts: list[Snapshot], limit: int) -> Snapshot:
    """Merge the parts, which must be in the order of their processes and threads."""
    whole: Any = blank(pid)
    part: Any
    for part in parts:
        for key in whole:
            if key in ("pid", "program", "transport", "uptime", "processes"):
                whole[key] = whole[key] or part[key]
            else:
                whole[key] += part[key]
    for key, rank in RANKS.items():
        whole[key] = sorted(whole[key], key=rank, reverse=True)[:limit]
    whole["listeners"].sort()
    return whole  # type: ignore[no-any-return]
