"""Lists the workloads by name, each with its contenders."""

import importlib.util
from collections.abc import Callable
from functools import partial

from reactor.bench import (
    actors,
    apps,
    callers,
    cores,
    features,
    keywords,
    memory,
    metrics,
    om,
    pools,
    processes,
    programs,
    services,
    sockets,
    streams,
)
from reactor.bench._model import Sample, Settings, Workload

LOOPS = ("reactor", "asyncio", "uvloop")
ECHO_SERVERS = ("reactor", "asyncio", "asyncio tuned", "uvloop", "uvloop streams")


def workloads() -> dict[str, Workload]:
    def echo(shape: str, handler: str, kind: str, settings: Settings) -> Sample:
        command = sockets.server_command(handler if kind == "reactor" else kind, settings.transport)
        return sockets.measure_echo(command, shape, settings.seconds)

    def add(
        name: str,
        summary: str | None,
        measure: Callable[[str, Settings], Sample],
        kinds: tuple[str, ...] = LOOPS,
        unit: str = "ops/s",
    ) -> None:
        contenders = {kind: partial(measure, kind) for kind in kinds}
        found[name] = Workload(name, summary or name, dict(contenders), unit)

    found: dict[str, Workload] = {}
    on_one_loop: dict[str, actors.Program] = {
        "ask": actors.ask,
        "ask-chain": actors.ask_chain,
        "ask-suspend": actors.ask_suspend,
        "ask-wait": actors.ask_wait,
        "tell": actors.tell,
        "tell-async": actors.tell_async,
        "tell-suspend": actors.tell_suspend,
        "tell-wait": actors.tell_wait,
        "gather": callers.gather,
        "gather-suspend": callers.gather_suspend,
        "gather-8": callers.gather_handful,
        "gather-own": callers.gather_own,
        "gather-own-wait": callers.gather_own_wait,
        "callers-suspend": callers.callers_suspend,
        "callers-wait": callers.callers_wait,
        "ring": actors.ring,
        "spawn": actors.spawn_many,
        "fan-in": programs.fan_in,
        "fan-out": programs.fan_out,
        "fork-join": programs.fork_join,
        "philosophers": programs.philosophers,
        "tree": programs.tree,
        "timers": services.timers_cancelled,
        "timers-fired": services.timers_fired,
        "entities": services.entities,
        "ycsb": services.ycsb,
        "timeout": features.timeout,
        "batches": features.batches,
        "publish": features.publish,
        "blocking": features.blocking,
        "task": features.task,
        "task-async": features.task_async,
        "task-suspend": features.task_suspend,
        "task-gather": features.task_gather,
        "lock": features.lock,
        "lock-contended": features.lock_contended,
    }
    for name, program in on_one_loop.items():
        add(name, program.__doc__, partial(actors.measure, program))
    add("ask-thread", actors.measure_ask_from_thread.__doc__, actors.measure_ask_from_thread)
    for call in (keywords.ask_keywords, keywords.tell_keywords):
        add(call.__name__.replace("_", "-"), call.__doc__, call, keywords.CONTENDERS)
    burst = actors.measure_tell_burst
    add("tell-burst", burst.__doc__, burst, ("reactor", "bursts of 1,000"))
    on_threads = cores.cpu_threads, cores.cpu_stealing, cores.cpu_pool, cores.cpu_send
    for scaling in (*on_threads, cores.send_across):
        add(scaling.__name__.replace("_", "-"), scaling.__doc__, scaling, ("reactor", "one thread"))
    for across in (cores.ask_across, cores.tell_across):
        add(across.__name__.replace("_", "-"), across.__doc__, across, ("reactor", "uvloop"))
    for spread in (processes.cpu_processes, processes.cpu_process_pool):
        add(spread.__name__.replace("_", "-"), spread.__doc__, spread, ("reactor", "one process"))
    mappers = "reactor", "one process", "executor", f"executor, chunks of {pools.CHUNK_SIZE}"
    add("map-processes", pools.map_processes.__doc__, pools.map_processes, mappers)
    sizes = "reactor", "a hundredth of the items"
    add("map-memory", pools.map_memory.__doc__, pools.map_memory, sizes, "bytes")
    between = [processes.ask_process, processes.ask_process_1000]
    between += [processes.array_process] if importlib.util.find_spec("numpy") else []
    for each in between:
        add(each.__name__.replace("_", "-"), each.__doc__, each, ("reactor", "executor"))
    add("import", features.import_time.__doc__, features.import_time, LOOPS[:2])
    add("keyed-tasks", services.keyed_tasks.__doc__, services.keyed_tasks, ("reactor", "executor"))
    if importlib.util.find_spec("msgspec"):
        from reactor.bench import growth, store  # they need the extra

        found |= store.workloads() | growth.workloads()
    if importlib.util.find_spec("llvmlite"):
        found |= om.workloads()
    for shape, (connections, size) in sockets.ECHO_SHAPES.items():
        summary = f"TCP echo, {size // 1024} KiB on {connections} connection(s)"
        add(shape, summary, partial(echo, shape, "reactor"), ECHO_SERVERS)
    add(
        "echo-async",
        "TCP echo through an async handler, 1 KiB on 64 connections",
        partial(echo, "echo", "reactor async"),
        ("reactor", "asyncio streams", "uvloop streams"),
    )
    found |= streams.workloads()
    found |= apps.workloads()
    if importlib.util.find_spec("prometheus_client"):
        for each in (metrics.ask_metrics, metrics.echo_metrics):
            add(each.__name__.replace("_", "-"), each.__doc__, each, ("reactor", "metrics off"))
    if importlib.util.find_spec("opentelemetry") and importlib.util.find_spec("opentelemetry.sdk"):
        from reactor.bench.tracing import ask_tracing  # it needs the SDK

        kinds = "reactor", "none sampled", "tracing off"
        add("ask-tracing", ask_tracing.__doc__, ask_tracing, kinds)
    idle_actor, idle_connection = memory.idle_actor, sockets.measure_idle_connection
    add("idle-actor", idle_actor.__doc__, partial(actors.measure, idle_actor), unit="bytes")
    add("idle-resident", memory.idle_resident.__doc__, memory.idle_resident, unit="bytes")
    # No uvloop here: tracemalloc does not see all that libuv allocates.
    add("idle-connection", idle_connection.__doc__, idle_connection, LOOPS[:2], "bytes")
    return found
