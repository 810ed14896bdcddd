"""Reads the built-in metrics.

Each `read_` function is a survey job. It runs on the thread of the runtime that it is given, and
yields often so that the thread's actors can run in between.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, cast

from reactor._core.actors.owned_tasks import BackgroundTask
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.scheduling import mailbox_depths, meter, metering
from reactor._core.scheduling.meter import Meter
from reactor.monitor._levers import Ticker
from reactor.monitor._metric import Histogram, Metric, counter, gauge, histogram
from reactor.net._pages import PAGE_SIZE
from reactor.net._runtime import NetRuntime

if TYPE_CHECKING:
    from reactor import System

LAG_INTERVAL = 0.1
FULLEST = "reactor_mailbox_fill_ratio"  # merged across threads by the maximum, not the sum

EVENTS = {
    "crashes": ("reactor_crashes_total", "Crashes of actors and of worker processes."),
    "restarts": ("reactor_restarts_total", "Restarts of actors and of worker processes."),
    "shed": ("reactor_messages_shed_total", "Messages shed for their low priority."),
    "refused": ("reactor_mailbox_full_total", "Tells that raised MailboxFull."),
    "cancelled": ("reactor_handlers_cancelled_total", "Handlers whose askers gave up."),
    "tasks": ("reactor_actor_tasks_started_total", "Calls of start_task."),
}

Steps = Generator[None, None, list[Metric]]


def start_metering(runtime: NetRuntime) -> None:
    made = Meter()
    ticker = Ticker(runtime, LAG_INTERVAL, lambda now: made.lags.add(max(now - ticker.due, 0), 1))
    ticker.start()
    metering.attach(runtime.thread, made)
    meter.process_sampling().add(1)
    supervision_of(runtime.root).observe(made, lambda: meter.process_sampling().add(-1))


def read_counts(runtime: NetRuntime) -> Steps:
    system, counts = _system_of(runtime), _meter_of(runtime)
    metrics = list(_of_thread(runtime, system._runtimes.index(runtime)))
    for method in list(counts.methods.values()):
        metrics += _of_method(method)
        yield
    tasks: Counter[str] = Counter()
    for task in list(runtime.owned_tasks):
        tasks[counts.label_of(task.cell.kind.cls.__name__)] += isinstance(task, BackgroundTask)
        yield
    for actor, events in counts.events.copy().items():
        metrics += [counter(*EVENTS[name], count, actor=actor) for name, count in events.items()]
        text = "Tasks from start_task that have not ended."
        metrics.append(gauge("reactor_actor_tasks", text, tasks[actor], actor=actor))
        yield
    for actor, traffic in list(counts.traffic.items()):
        metrics += _of_traffic(actor, traffic)
        yield
    if runtime.first is runtime:
        metrics += _of_process(system)
        metrics += system.monitor._read_sources()
    return metrics


def read_depths(runtime: NetRuntime) -> Steps:
    label_of = _meter_of(runtime).label_of
    # A class whose actors have all ended reads 0, and does not vanish.
    by_class = {actor: mailbox_depths.Depths() for actor in _meter_of(runtime).events.copy()}
    for cells in runtime.thread.registry.walk():
        mailbox_depths.add_up(cells, by_class, label_of)
        yield
    metrics: list[Metric] = []
    for actor, found in by_class.items():
        metrics += [
            gauge(name, text, value, actor=actor)
            for name, text, value in [
                ("reactor_actors", "Living actors.", found.actors),
                ("reactor_mailbox_messages", "Messages in mailboxes.", found.queued),
                ("reactor_mailbox_senders", "Senders that wait for room.", found.waiting),
                ("reactor_mailboxes_nearly_full", "Mailboxes over 80% full.", found.nearly_full),
                (FULLEST, "How full the fullest mailbox is.", found.fullest),
            ]
        ]
        yield
    return metrics


def read_nothing(runtime: NetRuntime) -> Generator[None, None, list[str]]:
    yield
    return []


def read_checks(runtime: NetRuntime) -> Generator[None, None, list[str]]:
    yield
    return _system_of(runtime).monitor._failing_checks() if runtime.first is runtime else []


def _system_of(runtime: NetRuntime) -> System:
    return cast("System", runtime.system)


def _meter_of(runtime: NetRuntime) -> Meter:
    assert runtime.thread.meter is not None  # the collector has called `start_metering`
    return runtime.thread.meter


def _seconds(name: str, text: str, timings: meter.Timings, **labels: object) -> Metric:
    copy = Histogram()
    copy.counts, copy.sum = timings.counts, timings.sum
    return histogram(name, text, copy, **labels)


def _of_method(method: meter.MethodMeter) -> Iterator[Metric]:
    labels = {"actor": method.actor, "method": method.method}
    yield counter("reactor_messages_total", "Messages handled.", method.messages, **labels)
    yield counter("reactor_handler_errors_total", "Handlers that raised.", method.errors, **labels)
    text = "From a handler's start to its end."
    yield _seconds("reactor_handler_seconds", text, method.durations, **labels)
    text = "From sending a message to the start of its handler; sampled."
    yield _seconds("reactor_mailbox_wait_seconds", text, method.waits, **labels)
    if method.streams_opened:
        count = method.streams_opened - method.streams_closed
        yield gauge("reactor_streams", "Generators that have not ended.", count, **labels)
        text = "Items that generators have sent."
        yield counter("reactor_stream_items_total", text, method.stream_items, **labels)


def _of_traffic(actor: str, traffic: meter.Traffic) -> Iterator[Metric]:
    yield gauge(
        "reactor_connections", "Open channels.", traffic.opened - traffic.closed, actor=actor
    )
    for name, text, value in [
        ("reactor_connections_opened_total", "Channels opened.", traffic.opened),
        ("reactor_received_bytes_total", "Bytes read from channels.", traffic.received),
        ("reactor_sent_bytes_total", "Bytes written to channels.", traffic.sent),
    ]:
        yield counter(name, text, value, actor=actor)


def _of_thread(runtime: NetRuntime, index: int) -> Iterator[Metric]:
    thread, pages = runtime.thread, runtime.pages.stats()
    text = "How late the loop was for a timer."
    yield _seconds("reactor_loop_lag_seconds", text, _meter_of(runtime).lags, thread=index)
    text = "Processor time of a thread that runs actors."
    yield counter("reactor_thread_cpu_seconds_total", text, time.thread_time(), thread=index)
    stolen = 0 if thread.group is None else thread.group.steal_queue.stolen
    yield counter("reactor_steals_total", "Calls taken from other threads.", stolen, thread=index)
    text = "Handlers that have started and not ended."
    yield gauge("reactor_handlers_suspended", text, len(thread.handler_tasks.suspended))
    shared = pages.shared if runtime.first is runtime else 0
    for state, count in [("in_use", pages.in_use), ("local", pages.local), ("shared", shared)]:
        yield gauge("reactor_buffer_bytes", "Pages for writes.", count * PAGE_SIZE, state=state)
    text = "Pages that neither pool had."
    yield counter("reactor_buffer_allocations_total", text, pages.allocated)


def _of_process(system: System) -> Iterator[Metric]:
    if system.process is None:  # the parent counts those of its workers
        text = "Messages and writes that were not delivered."
        yield counter("reactor_dead_letters_total", text, system.dead_letters.count)
    dispatcher = system.tasks._dispatcher
    yield gauge("reactor_tasks_unfinished", "Tasks that wait or run.", dispatcher.unfinished)
    for name, pool in dispatcher.pools.items():
        yield gauge("reactor_task_pool_size", "Threads that it may have.", pool.size, pool=name)
        yield gauge("reactor_task_pool_busy", "Threads at work.", pool.serving, pool=name)
        text = "Tasks that wait for a thread."
        yield gauge("reactor_task_pool_queued", text, len(pool.ready), pool=name)
