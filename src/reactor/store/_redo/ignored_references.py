"""The references to an entity's data that must not make it look shared.

There are two sorts: those of a commit that is still pending, and those of the finished frames in an
error's traceback. No code changes the data through either. `task_references` finds a third sort for
one entity: those of its background tasks, whose changes `task_changes` keeps apart.

Any thread may use this module. `_lock` guards `_counts`. A finaliser may run at any point, even
under that lock, so it only appends to `_ended`, and the next reader subtracts what it finds there.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from types import FrameType

from reactor.store._commit.copies import IMMUTABLE

MAX_TASKS = 256  # of one entity; with more, their references count as other code's

_counts: dict[int, int] = {}  # by the id of the object that is referred to
_ended: deque[dict[int, int]] = deque()
_lock = threading.Lock()


class IgnoredReferences:
    """Some references, counted by id, which are ignored until `end` or until this is freed."""

    def __init__(self, counts: dict[int, int]) -> None:
        self.counts = [counts]  # emptied by `end`
        with _lock:
            _subtract_ended()
            for address, count in counts.items():
                _counts[address] = _counts.get(address, 0) + count

    def end(self) -> None:
        if self.counts:
            _ended.append(self.counts.pop())

    __del__ = end


class FrameWatch:
    """Ends some `IgnoredReferences` when a finished frame is freed or cleared.

    A frame takes no weak reference, so this is kept as its `f_trace`, which it will never call.
    """

    def __init__(self, references: IgnoredReferences) -> None:
        self.references = references

    def __del__(self) -> None:
        self.references.end()


def ignored_counts() -> dict[int, int]:
    """Return how many references to each object are ignored, by its id. Do not change the dict."""
    if _ended:
        with _lock:
            _subtract_ended()
    return _counts


def ignore_traceback(actor: object, error: BaseException) -> None:
    """Ignore the references from the error's finished frames, for as long as those live."""
    attributes = vars(actor).items()
    if all(type(each) in IMMUTABLE or name.startswith("_reactor") for name, each in attributes):
        return
    # A frame reports its code and variables only once it has finished.
    frames = [
        frame
        for frame in dict.fromkeys(_frames_of(error))
        if any(each is frame.f_code for each in gc.get_referents(frame))
    ]
    references = IgnoredReferences(references_from(list(frames)))
    for frame in frames:
        frame.f_trace = FrameWatch(references)  # type: ignore[assignment]


def task_references(actor: object) -> dict[int, int]:
    """Count, by id, the references from the variables of the actor's background tasks."""
    tasks = vars(actor).get("_reactor_tasks")
    if not tasks or len(tasks) > MAX_TASKS:
        return {}
    return references_from([each.awaitable for each in tasks])


def count_by_id(objects: Iterable[object]) -> Counter[int]:
    return Counter([id(each) for each in objects if type(each) not in IMMUTABLE])


def reference_counts(objects: list[object]) -> list[int]:
    """Return the number of references to each object, without that of the list."""
    return [count - _OVERHEAD for count in map(sys.getrefcount, objects)]


def _subtract_ended() -> None:
    while _ended:
        for address, count in _ended.popleft().items():
            _counts[address] -= count
            if not _counts[address]:
                del _counts[address]


def references_from(owners: list[object]) -> dict[int, int]:
    """Count, by id, the references from these objects and from all that only they keep alive."""
    counts: Counter[int] = Counter()
    seen = set(map(id, owners))
    while owners:
        counts.update(count_by_id(gc.get_referents(*owners)))
        found = list({id(e): e for e in gc.get_referents(*owners) if id(e) not in seen}.values())
        totals = reference_counts(found)
        owners = [e for e, total in zip(found, totals, strict=True) if total == counts[id(e)]]
        seen.update(map(id, owners))
    return dict(counts)


def _frames_of(error: BaseException) -> Iterator[FrameType]:
    """Yield the frames in the tracebacks of the error, of its causes and of a group's members."""
    errors: list[BaseException | None] = [error]
    seen = set()
    for each in errors:  # which grows meanwhile
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        errors += (each.__cause__, each.__context__)
        if isinstance(each, BaseExceptionGroup):
            errors += each.exceptions
        entry = each.__traceback__
        while entry is not None:
            yield entry.tb_frame
            entry = entry.tb_next


_OVERHEAD = next(map(sys.getrefcount, [object()]))  # it depends on the version of Python
