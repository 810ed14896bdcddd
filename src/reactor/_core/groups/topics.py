"""Topics: publish and subscribe within one process.

A `Topic` is only a name. The subscribers of all topics are in the system's one `Subscriptions`, and
a topic with no subscriber has no entry there. A subscription ends when its actor stops.

A subscription is changed on its subscriber's thread, under `Subscriptions.lock`. Any thread may
publish, and takes no lock.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Concatenate, TypeVar

from reactor._base.keywords import with_keywords
from reactor._core.actors.cell import Cell
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.messaging import outboxes
from reactor._core.messaging.ref import Ref
from reactor._core.messaging.refcore import address_in, tell_all
from reactor._core.scheduling import calls
from reactor._core.scheduling.scheduler import ActorThread

A = TypeVar("A")


class Subscriptions(dict[Hashable, dict[Ref[object], Callable[..., object]]]):
    """For each topic's name, its subscribers and the method to tell each.

    It is changed under `lock`, on the subscriber's thread. A publisher takes no lock, and copies
    the one entry that it needs.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()


class Topic:
    """A name that actors subscribe to. Any thread may use it; an unused one takes no memory."""

    __module__ = "reactor"

    def __init__(self, thread: ActorThread, subscriptions: Subscriptions, name: Hashable) -> None:
        hash(name)
        self._thread = thread
        self._subscriptions = subscriptions
        self._name = name

    @property
    def subscribers(self) -> int:
        """How many actors are subscribed."""
        return len(self._audience())

    def subscribe(self, ref: Ref[A], method: Callable[Concatenate[A, ...], object]) -> None:
        """Have `method` told of each publication, in place of any given for that actor before."""
        address_in(self._thread, ref)[0].kind.resolve(method)
        if (outbox := outboxes.open_outbox()) is not None:
            earlier = self._audience().get(ref)
            undo = partial(self._unsubscribe, ref)
            if earlier is not None:
                undo = partial(self._subscribe, ref, earlier)
            # Subscribe again on confirmation, since the outbox may hold an earlier `unsubscribe`.
            outbox.track(undo, partial(self._subscribe, ref, method))
        self._subscribe(ref, method)

    def unsubscribe(self, ref: Ref[object]) -> None:
        """End that actor's subscription, if it has one."""
        address_in(self._thread, ref)
        if (outbox := outboxes.open_outbox()) is None:
            self._unsubscribe(ref)
        else:  # an undo could not give back the publications that it would miss meanwhile
            outbox.hold(partial(self._unsubscribe, ref))

    def publish(self, /, *args: object, **keywords: object) -> int:
        """Tell every subscriber, without waiting, and return how many did not refuse the message.

        For a subscriber whose mailbox is full, the publication is a dead letter.
        """
        if keywords:
            args = with_keywords(args, keywords)
        return tell_all(self._audience().copy(), args, self._thread.dead_letters)

    def _subscribe(self, ref: Ref[object], method: Callable[..., object]) -> None:
        cell, key = address_in(self._thread, ref)
        calls.wait_for_call(cell.thread, partial(self._add, cell, key, ref, method))

    def _unsubscribe(self, ref: Ref[object]) -> None:
        cell, key = address_in(self._thread, ref)
        calls.wait_for_call(cell.thread, partial(self._leave, cell, key, ref))

    def _audience(self) -> dict[Ref[object], Callable[..., object]]:
        return self._subscriptions.get(self._name, {})

    def _add(
        self, cell: Cell, key: object, ref: Ref[object], method: Callable[..., object]
    ) -> None:
        with self._subscriptions.lock:
            self._subscriptions.setdefault(self._name, {})[ref] = method
        supervision_of(cell.route(key)).observe((Topic, self._name), partial(self._remove, ref))

    def _leave(self, cell: Cell, key: object, ref: Ref[object]) -> None:
        self._remove(ref)
        target = cell.find(key)
        if target is not None:
            supervision_of(target).forget((Topic, self._name))

    def _remove(self, ref: Ref[object]) -> None:
        with self._subscriptions.lock:
            subscribers = self._subscriptions.get(self._name, {})
            if subscribers.pop(ref, None) is not None and not subscribers:
                del self._subscriptions[self._name]
