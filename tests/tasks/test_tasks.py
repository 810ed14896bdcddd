import asyncio
import concurrent.futures
import contextvars
import functools
import gc
import os
import random
import threading
import weakref

import pytest

from reactor import System
from tests.support import Gate, Recorder, fail, outcome, python


def thread_name():
    return threading.current_thread().name


async def test_a_key_that_may_be_meant_for_the_function_is_refused(system):
    words = ["bb", "c"]
    for call in ((sorted, words), (min, words), (words.sort,)):
        with pytest.raises(TypeError, match=r"key= is ambiguous.*partial\(function, key="):
            system.tasks.call(*call, key=len)
    assert await system.tasks.call(functools.partial(sorted, key=len), words, key=len) == [
        "c",
        "bb",
    ]
    assert await system.tasks.call(sorted, words, key="words") == words
    assert await system.tasks.call(len, words, key=Recorder) == 2


async def test_each_pool_has_named_threads_that_start_on_demand(system):
    assert not [thread for thread in threading.enumerate() if "reactor" in thread.name]
    for pool in ("default", "critical", "scheduled"):
        assert await system.tasks.call(thread_name, pool=pool) == f"reactor-{pool}_0"
    assert system.tasks.call(thread_name, pool="direct").result() == thread_name()
    with pytest.raises(ValueError, match="pool must be one of"):
        system.tasks.run(print, pool="fast")
    with pytest.raises(TypeError, match="expected a function"):
        system.tasks.run("print")


async def test_critical_work_never_queues_behind_the_default_pool(system):
    size = 30 * os.cpu_count()
    all_started, release = threading.Barrier(size + 1), threading.Event()
    jobs = [system.tasks.call(lambda: (all_started.wait(20), release.wait())) for _ in range(size)]
    await system.tasks.call(all_started.wait, 20, pool="critical")
    queued, cancelled = system.tasks.call(int, "1"), system.tasks.call(fail, KeyError())
    assert await system.tasks.call(int, "2", pool="critical") == 2
    assert (queued.done(), cancelled.cancel()) == (False, True)
    with pytest.raises(RuntimeError, match="use await"):
        queued.result()
    release.set()
    assert (await asyncio.gather(queued, *jobs))[0] == 1


async def test_results_errors_and_context(system, logs):
    async def read():
        return variable.get(), thread_name()

    async def fails():
        raise KeyError("in a coroutine")

    variable = contextvars.ContextVar("variable")
    variable.set(1)
    call = system.tasks.call
    assert await call(variable.get) == 1
    assert await call(functools.partial(read)) == (1, thread_name())
    assert await outcome(call(fail, KeyError())) is await outcome(call(fails)) is KeyError
    assert await outcome(call(fail, StopIteration())) is RuntimeError
    assert await outcome(call(lambda: read())) is TypeError
    system.tasks.run(fail, KeyError("on a thread"), key=1)
    system.tasks.run(fails, key=1)
    await call(int, key=1)
    assert len(logs.take("on a thread")) == len(logs.take("in a coroutine")) == 1


async def test_a_job_and_those_who_await_it_are_cancelled_together(system):
    async def wait_for(job):
        return await job

    job = system.tasks.call(asyncio.Event().wait)
    first, second = asyncio.create_task(wait_for(job)), asyncio.create_task(wait_for(job))
    await asyncio.sleep(0)
    first.cancel()
    await asyncio.wait([first, second])
    assert (job.cancelled(), first.cancelled(), second.cancelled()) == (True, True, True)


async def test_cancelling_a_job_cancels_its_coroutine(system):
    gate = Gate()
    job = system.tasks.call(gate.__call__, key="k")
    await gate.reached.wait()
    assert job.cancel()
    assert await system.tasks.call(int, "1", key="k") == 1


async def test_a_coroutine_that_is_cancelled_before_its_start_never_runs(system):
    gate = Gate()
    jobs = [system.tasks.call(gate.__call__, key="k") for _ in range(1100)]
    assert all(job.cancel() for job in jobs)
    await system.tasks.call(asyncio.sleep, 0, key="k")
    assert not gate.reached.is_set()


async def test_a_coroutine_has_a_named_task_of_its_own(system):
    async def look(suspends):
        variable.set("inside")
        task = asyncio.current_task()
        assert task in asyncio.all_tasks() and task.get_name() == look.__qualname__
        if suspends:
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0):
                    await asyncio.Event().wait()
        return task

    variable = contextvars.ContextVar("variable", default="outside")
    caller = asyncio.current_task()
    tasks = [await system.tasks.call(look, suspends) for suspends in (False, True, False)]
    tasks += await asyncio.gather(system.tasks.call(look, False), system.tasks.call(look, True))
    assert len({caller, *tasks}) == 6
    assert (asyncio.current_task(), variable.get()) == (caller, "outside")


async def test_coroutines_start_in_order_and_never_inside_the_call(system):
    async def note(item):
        seen.append(item)

    seen = []
    system.tasks.run(note, 1)
    second, third = system.tasks.call(note, 2), system.tasks.call(note, 3)
    assert seen == []
    await third
    await second
    assert seen == [1, 2, 3]


async def test_coroutines_that_never_suspend_do_not_starve_the_loop(system):
    async def again():
        if not stop:
            system.tasks.run(again)

    loop, stop = asyncio.get_running_loop(), []
    loop.call_soon(stop.append, True)
    while not stop:
        await system.tasks.call(again)
    stop.clear()
    system.tasks.run(again)
    await asyncio.sleep(0.001)
    stop.append(True)


async def test_coroutines_may_await_each_other_to_any_depth(system):
    async def depth(left):
        return left and 1 + await system.tasks.call(depth, left - 1)

    assert await system.tasks.call(depth, 3000) == 3000


async def test_a_coroutine_may_cancel_its_job_or_its_task_in_its_first_step(system):
    async def cancel(which):
        (job if which == "job" else asyncio.current_task()).cancel()
        await asyncio.Event().wait()

    for which in ("job", "task"):
        job = system.tasks.call(cancel, which, key="k")
        with pytest.raises(asyncio.CancelledError):
            await job
        assert job.cancelled()
    assert await system.tasks.call(int, "1", key="k") == 1


async def test_a_task_factory_makes_the_tasks_of_coroutines(system):
    def factory(loop, coroutine, **options):
        made.append(asyncio.Task(coroutine, loop=loop, **options))
        return made[-1]

    async def own_task():
        return asyncio.current_task()

    made = []
    system.loop.set_task_factory(factory)
    try:
        assert [await system.tasks.call(own_task)] == made
    finally:
        system.loop.set_task_factory(None)


async def test_a_task_factory_that_raises_fails_the_job(system):
    system.loop.set_task_factory(lambda *args, **options: 1 / 0)
    try:
        assert await outcome(system.tasks.call(asyncio.sleep, 0, key="k")) is ZeroDivisionError
    finally:
        system.loop.set_task_factory(None)
    assert await system.tasks.call(asyncio.sleep, 0, "next", key="k") == "next"


async def test_a_task_that_is_kept_stays_its_coroutines_own(system):
    async def keep():
        await asyncio.sleep(0)
        return asyncio.current_task()

    async def name():
        await asyncio.sleep(0)
        return asyncio.current_task().get_name()

    assert await system.tasks.call(name) == name.__qualname__
    assert await system.spawn(Recorder).ask(Recorder.run, name) != name.__qualname__
    kept = await system.tasks.call(keep)
    await asyncio.wait([kept])
    job = system.tasks.call(name)
    await asyncio.sleep(0)
    assert not kept.cancel()
    assert (await job, kept.get_name()) == (name.__qualname__, keep.__qualname__)


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("is_inspected", [False, True])
async def test_gather_gives_each_jobs_outcome(system, key, is_inspected):
    async def divide(number):
        for _ in range(number % 3):
            await asyncio.sleep(0)
        return 12 // (number - 1)

    def jobs():
        made = [system.tasks.call(divide, number, key=key) for number in range(5)]
        if is_inspected:
            assert not any(job.running() for job in made)
        return [*made, made[0], system.tasks.call(int, "7")]

    results = await asyncio.gather(*jobs(), return_exceptions=True)
    assert type(results.pop(1)) is ZeroDivisionError and results == [-12, 12, 6, 4, -12, 7]
    assert await outcome(asyncio.gather(*jobs())) is ZeroDivisionError
    assert not asyncio.isfuture(jobs()[0])


@pytest.mark.parametrize("cancelled", ["the gather", "the job", "the job, from a thread"])
@pytest.mark.parametrize("wait", [asyncio.gather, asyncio.ensure_future])
async def test_a_cancellation_reaches_the_waiter_and_the_coroutine(system, cancelled, wait):
    async def hang():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    began, ended = asyncio.Event(), asyncio.Event()
    job = system.tasks.call(hang)
    waiter = wait(job)
    await began.wait()
    await asyncio.sleep(0)  # so that a Task has begun to wait
    if cancelled == "the job, from a thread":
        assert await asyncio.to_thread(job.cancel)
    else:
        assert (job if cancelled == "the job" else waiter).cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiter
    await ended.wait()
    assert job.cancelled()


async def test_a_loop_of_gathers_over_finished_jobs_lets_the_loop_run(system):
    job, ran = system.tasks.call(asyncio.sleep, 0), []
    await job
    asyncio.get_running_loop().call_soon(ran.append, True)
    while not ran:
        await asyncio.gather(job)


async def test_another_loop_may_gather_jobs(system):
    async def gather():
        return await asyncio.gather(*[system.tasks.call(asyncio.sleep, 0, n) for n in range(3)])

    assert await asyncio.to_thread(asyncio.run, gather()) == [0, 1, 2]


@pytest.mark.parametrize("start", ["await system.tasks.call(leave)", "system.tasks.run(leave)"])
@pytest.mark.parametrize("before", ["pass", "await asyncio.sleep(0)"])
def test_an_exit_in_a_coroutine_ends_the_program(start, before):
    source = f"""if True:
        import asyncio, sys, reactor
        async def leave():
            {before}
            sys.exit(4)
        async def main(system):
            {start}
            await asyncio.Event().wait()
        reactor.run(main)
    """
    assert python("-c", source).returncode == 4


@pytest.mark.parametrize("before", ["pass", "await asyncio.sleep(0)"])
def test_a_child_forked_in_a_coroutine_ends_with_it(before):
    source = f"""if True:
        import asyncio, os, reactor
        async def fork():
            {before}
            return os.fork()
        async def main(system):
            pid = await system.tasks.call(fork)
            print("child" if pid == 0 else os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        reactor.run(main)
    """
    assert python("-c", source).stdout == "0\n"


@pytest.mark.parametrize("seed", range(3))
def test_one_key_runs_in_order_and_one_at_a_time_wherever_it_runs(seed):
    rng, running, seen = random.Random(seed), set(), {key: [] for key in range(5)}

    def step(key, number):
        assert key not in running
        running.add(key)
        os.sched_yield()
        seen[key].append(number)
        running.remove(key)

    async def async_step(key, number):
        await asyncio.sleep(0)
        step(key, number)

    with System() as system:
        jobs = [
            system.tasks.call(
                rng.choice([step, step, async_step]),
                *(number % 5, number),
                key=number % 5,
                pool=rng.choice(["default", "default", "critical", "direct"]),
            )
            for number in range(2000)
        ]
        assert [job.result() for job in concurrent.futures.as_completed(jobs)] == [None] * 2000
    assert seen == {key: list(range(key, 2000, 5)) for key in range(5)}


async def test_a_stuck_key_takes_one_thread_and_a_finished_one_no_memory(system):
    release, key = threading.Event(), Gate()
    jobs = [system.tasks.call(release.wait, key=key) for _ in range(1000)]
    assert await system.tasks.call(int, "1", key="other") == 1
    assert len([thread for thread in threading.enumerate() if "default" in thread.name]) == 2
    release.set()
    await asyncio.gather(*jobs)
    alive = weakref.ref(key)
    del key
    while gc.collect() or alive() is not None:
        await asyncio.sleep(0)  # until its thread has let go too


async def test_schedules_run_once_or_without_drift_until_cancelled(system, clock, logs):
    seen, schedule = [], system.tasks.schedule

    def note(label):
        seen.append((label, round(clock.now(), 6), thread_name().partition("_")[0]))

    async def slow():
        note("slow")
        await asyncio.sleep(2.5)

    schedule(1, note, "once")
    schedule(1, note, "never").cancel()
    repeating = [schedule(1, slow, every=1), schedule(0, fail, KeyError("each time"), every=2)]
    await clock.advance(5)
    for each in repeating:
        each.cancel()
    await clock.advance(10)
    assert sorted(seen) == [
        ("once", 1, "reactor-scheduled"),
        ("slow", 1, "MainThread"),
        ("slow", 4, "MainThread"),
    ]
    assert len(logs.take("each time")) == 3
    with pytest.raises(ValueError, match="every"):
        schedule(1, print, every=0)


async def test_shutdown_waits_for_work_and_ends_schedules(loop_factory):
    seen = []
    async with System() as system:
        for number in range(200):
            system.tasks.run(seen.append, number, key="k")
        system.tasks.run(asyncio.sleep, 0.01, key="k")
        system.tasks.run(seen.append, "last", key="k")
        system.tasks.schedule(0.001, seen.append, "never")  # due while the shutdown waits
    assert seen == [*range(200), "last"]
    with pytest.raises(RuntimeError, match="not running"):
        system.tasks.run(print)
    with pytest.raises(RuntimeError, match="has stopped"):
        system.tasks.schedule(1, print)


async def test_past_the_grace_work_is_cancelled_and_logged(loop_factory, logs):
    async with System(grace=0.01) as system:
        jobs = [system.tasks.call(asyncio.sleep, 1000, key=1), system.tasks.call(print, key=1)]
    assert [job.cancelled() for job in jobs] == [True, True]
    assert logs.take("sleep is cancelled")
    assert logs.take("print was not run")
