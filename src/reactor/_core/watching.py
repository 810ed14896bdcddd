"""Termination notices."""

from __future__ import annotations

import contextvars
from typing import TYPE_CHECKING

from reactor._core.life import life_of

if TYPE_CHECKING:
    from reactor._core.cell import Cell


def watch(watcher: Cell, target: Cell, ref: object) -> None:
    """The entry in `watching` stays until the notice is handled, so `unwatch` can withdraw it."""
    hook = watcher.kind.on_terminated
    if hook is None:
        raise TypeError(f"{watcher.kind.cls.__name__} needs an on_terminated in order to watch")
    life = life_of(watcher)
    if life.watching is None:
        life.watching = {}
    watching = life.watching
    targets = watching.setdefault(ref, [])  # an entity may have ended and begun again
    if life.ended or target in targets:
        return
    targets.append(target)
    context = contextvars.copy_context()

    def claim() -> bool:
        if watching.get(ref) is not targets:
            return False
        targets.remove(target)
        if not targets:
            del watching[ref]
        return True

    def notify() -> None:
        watcher.notify(hook, (ref, life_of(target).failure), context, claim, None)

    life_of(target).observe(watcher, notify)


def unwatch(watcher: Cell, ref: object) -> None:
    for target in (life_of(watcher).watching or {}).pop(ref, ()):
        life_of(target).forget(watcher)


def unwatch_all(watcher: Cell) -> None:
    if watcher.life is not None and watcher.life.watching:
        for ref in list(watcher.life.watching):
            unwatch(watcher, ref)
