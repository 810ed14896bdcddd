"""Actors whose parent is on another thread.

A tree of cells never crosses threads. For such a child the parent has a `ChildProxy`, so that
names, the order of stopping, restarts of siblings and escalation work as they do for any other
child. The actor's real cell is a child of its own thread's `ProxiedRoot`, which decides nothing.

The proxy belongs to the parent's thread and the real cell to its own, and each posts calls to the
other. The proxy passes on stops and restarts. The root reports crashes and the actor's end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from reactor._core.actors import lifecycle, spawning, supervision
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import ActorType
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.messaging.ref import Ref
from reactor._core.scheduling import calls
from reactor._core.scheduling.scheduler import ActorThread

R = TypeVar("R")
PlacedCell = TypeVar("PlacedCell", bound=BaseCell)


class ChildProxy(BaseCell):
    """Takes the place, among a parent's children, of an actor that lives elsewhere.

    The proxy ends only after `report_end` has said that the actor has. A subclass implements
    `stop_actor` and `restart_actor`, for another thread or another process.
    """

    gone = False  # the actor has ended

    def stop_actor(self, grace: float) -> None:
        raise NotImplementedError

    def restart_actor(self, error: BaseException, delay: float) -> None:
        raise NotImplementedError

    def report_end(self, failure: BaseException | None, escalates: bool) -> None:
        """Take the news that the actor has ended: free its name, and stop the proxy."""
        supervision_state = supervision_of(self)
        supervision_state.failure, supervision_state.escalates = failure, escalates
        self.gone = True
        self.free_name()
        lifecycle.stop(self, self.host.grace)

    def report_crash(
        self, strategy: supervision.Strategy, error: BaseException, delay: float
    ) -> None:
        """Restart the siblings that the strategy names. The actor restarts where it lives."""
        if self.parent is not None and not self.stopping:
            for sibling in supervision.siblings_of(self, strategy):
                if sibling is not self:
                    sibling.restart(error, delay)

    def holds_resources(self) -> bool:
        return not self.gone

    def began_to_stop(self) -> None:
        grace = supervision_of(self).grace
        if not self.gone and grace is not None:
            self.stop_actor(grace.left())

    def restart_targets(self) -> list[BaseCell]:
        return [self]

    def restart(self, error: BaseException, delay: float) -> None:
        self.restart_actor(error, delay)


class ThreadChildProxy(ChildProxy):
    """The proxy for an actor on another thread of the same system."""

    actor: BaseCell | None = None  # the real cell, once it has been made

    def path(self) -> str:
        return BaseCell.path(self) if self.actor is None else self.actor.path()

    def stop_actor(self, grace: float) -> None:
        if self.actor is not None:
            calls.run_on(self.actor.thread, partial(lifecycle.stop, self.actor, grace))

    def restart_actor(self, error: BaseException, delay: float) -> None:
        if self.actor is not None:
            calls.run_on(self.actor.thread, partial(_restart, self.actor, error, delay))


class ProxiedRoot(BaseCell):
    """The root cell of a further thread. It reports each child's fate to the child's proxy."""

    def __init__(
        self,
        thread: ActorThread,
        parent: BaseCell | None,
        kind: ActorType,
        name: object,
    ) -> None:
        BaseCell.__init__(self, thread, parent, kind, name)
        self.proxies: dict[BaseCell, ChildProxy] = {}

    def child_failed(self, child: BaseCell) -> None:
        """Do nothing: the child's proxy escalates the failure to the real parent."""

    def restart_siblings(
        self, child: BaseCell, strategy: supervision.Strategy, error: BaseException, delay: float
    ) -> None:
        child.restart(error, delay)
        proxy = self.proxies.get(child)
        if proxy is not None:
            calls.run_on(proxy.thread, partial(proxy.report_crash, strategy, error, delay))

    def adopt(self, proxy: ThreadChildProxy, make: Callable[[BaseCell], PlacedCell]) -> PlacedCell:
        """Make the real cell for a proxy, as a child of this root and on its thread."""
        actor = make(self)
        # The state is made here, on the actor's thread, before another thread can look for it.
        supervision_state = supervision_of(actor)
        self.proxies[actor], proxy.actor = proxy, actor

        def ended() -> None:
            del self.proxies[actor]
            calls.run_on(
                proxy.thread,
                partial(proxy.report_end, supervision_state.failure, supervision_state.escalates),
            )

        supervision_state.observe(proxy, ended)
        return actor


def place(
    parent: BaseCell,
    root: BaseCell,
    kind: ActorType,
    name: str | None,
    make: Callable[[BaseCell], PlacedCell],
) -> PlacedCell:
    """Make a child of `parent` that lives on the thread of `root`, and return its real cell.

    Call this on the parent's thread. `make` runs on the other, and is given the cell to make the
    child under. If `root` is the first thread's, no proxy is needed.
    """
    if not isinstance(root, ProxiedRoot):
        return make(parent)
    return _begin_placing(parent, root, kind, name, make)()


def place_together(
    parent: BaseCell, kind: ActorType, makers: list[tuple[BaseCell, Callable[[BaseCell], BaseCell]]]
) -> None:
    """Do as `place` does for each root, in parallel. When all have ended, raise the first error."""
    steps: list[Callable[[], BaseCell]] = []
    errors: list[BaseException] = []
    try:
        for root, make in makers:
            if isinstance(root, ProxiedRoot):
                steps.append(_begin_placing(parent, root, kind, None, make))
            else:  # made on this thread, before this waits for the others
                steps.insert(0, partial(make, parent))
    except BaseException as error:
        errors.append(error)
    for step in steps:
        try:
            step()
        except BaseException as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _begin_placing(
    parent: BaseCell,
    root: ProxiedRoot,
    kind: ActorType,
    name: str | None,
    make: Callable[[BaseCell], PlacedCell],
) -> Callable[[], PlacedCell]:
    """Make the proxy and ask for the real cell. Return a function that waits for that cell."""
    spawning.check_can_spawn(parent, name)
    proxy = spawning.new_base_cell(parent, ThreadChildProxy, kind, name)

    def end_if_failed(step: Callable[[], R]) -> R:
        try:
            return step()
        except BaseException:
            proxy.report_end(None, False)
            raise

    def finish() -> PlacedCell:
        actor = end_if_failed(wait)
        if proxy.stopping:
            proxy.began_to_stop()
        elif isinstance(actor, Cell):
            proxy.ref = actor.ref or spawning.ref_to(actor, None)  # a pool has its own kind
        return actor

    adopt = partial(root.adopt, proxy, make)
    wait = end_if_failed(partial(calls.begin_call, root.thread, adopt))
    return finish


def lookup(root: BaseCell, name: str) -> Ref[Any] | None:
    """Return the `Ref` of the root's child of this name, on whichever thread the actor lives."""
    free_if_ended(root, name)
    cell = root.children.get(name) if root.children else None
    if isinstance(cell, Cell):
        return spawning.ref_of(cell)
    return None if cell is None else cell.ref


def free_if_ended(parent: BaseCell, name: object) -> None:
    """Free the name of a child on another thread that has ended.

    Someone who has heard of the end may use the name before the other thread's report has arrived.
    """
    holder = parent.children.get(name) if parent.children and isinstance(name, str) else None
    if isinstance(holder, ThreadChildProxy) and holder.actor and holder.actor.has_stopped:
        holder.free_name()


def _restart(actor: BaseCell, error: BaseException, delay: float) -> None:
    if not actor.stopping:
        for affected in actor.restart_targets():
            affected.restart(error, delay)
