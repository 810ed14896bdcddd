"""Messages: the calls that can be sent, the order of handling, and the replies."""

import asyncio
import contextvars
import copy
import dataclasses
import gc
import pickle
import traceback
import weakref

import pytest

from reactor import Actor, Ref, Reply
from tests.support import Counter, Gate, Recorder, fail, hold

user = contextvars.ContextVar("user", default="nobody")


def without_wraps(method):
    return lambda self, *args: method(self, *args)


class Odd(Counter):
    def add(self, k):
        return super().add(2 * k)

    @without_wraps
    async def decorated(self, k):
        await asyncio.sleep(0)
        return k

    def forward(self, other):
        return other.ask(Counter.add, 5)

    def many(self, *args):
        return args

    def generate(self):
        yield

    def on_start(self):
        pass

    def _private(self):
        pass


async def test_tell_send_and_ask(system):
    counter = system.spawn(Counter, 10, name="hits")
    assert counter.tell(Counter.add, 1) is None
    assert await counter.send(Counter.add, 1) is None
    assert await counter.ask(Counter.add, 1, timeout=2) == 13
    assert isinstance(counter, Ref)
    assert system.lookup("hits") == counter
    assert system.lookup("misses") is None


async def test_the_method_is_resolved_on_the_actors_own_class(system):
    assert await system.spawn(Odd).ask(Counter.add, 2) == 4


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (lambda self: None, "not a method of Odd"),
        (Odd().add, "bound method"),
        (Odd.on_start, "hook"),
        (Actor.on_stop, "hook"),
        (Actor.spawn, "built-in"),
        (Recorder.note, "not a method of Odd"),
        (Odd._private, "private"),
        (Odd.__init__, "private"),
        (Odd.generate, "generator"),
        ("add", "not a method"),
        (None, "not a method"),
    ],
)
async def test_what_is_no_message_fails_at_the_sender(system, method, cause):
    ref = system.spawn(Odd)
    for operation in (ref.tell, ref.send, ref.ask):
        with pytest.raises(TypeError, match=cause):
            operation(method)


async def test_a_coroutine_or_reply_that_a_plain_method_returns_is_awaited(system):
    ref = system.spawn(Odd)
    assert await ref.ask(Odd.decorated, 3) == 3
    assert await ref.ask(Odd.forward, system.spawn(Counter)) == 5


@pytest.mark.parametrize("count", [0, 7, 8, 100])
async def test_any_number_of_arguments(system, count):
    assert await system.spawn(Odd).ask(Odd.many, *range(count)) == tuple(range(count))


@pytest.mark.parametrize("value", [None, (), (1, 2), ValueError()])
async def test_any_value_can_be_a_result(system, value):
    ref = system.spawn(Recorder)
    assert await ref.ask(Recorder.note, value) is value
    assert await asyncio.create_task(ref.ask(Recorder.note, value)) is value


async def test_frozen_dataclasses_are_actors(system):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Point(Actor):
        x: int

        def both(self):
            return self.x, self.ref

    ref = system.spawn(Point, 3)
    assert await ref.ask(Point.both) == (3, ref)


async def test_refs_compare_by_actor_and_do_not_pickle(system):
    first, second = system.spawn(Counter), system.spawn(Counter)
    assert len({first, second, copy.deepcopy(first)}) == 2
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(first)
    with pytest.raises(TypeError, match="comes from spawn"):
        Ref()


async def test_one_handler_at_a_time_across_an_await(system):
    ref = system.spawn(Recorder)
    gate = await hold(ref)
    later = asyncio.create_task(ref.ask(Recorder.note, "later"))
    await system.spawn(Recorder).ask(Recorder.run, asyncio.sleep, 0)
    assert not later.done()
    gate.open()
    assert await later == "later"


async def test_order_is_that_of_the_calls_not_the_awaits(system):
    ref = system.spawn(Recorder)
    first = ref.ask(Recorder.note, 1)
    ref.tell(Recorder.note, 2)
    third = ref.send(Recorder.note, 3)
    assert await ref.ask(Recorder.notes) == [1, 2, 3]
    assert (await third, await first, await first) == (None, 1, 1)


async def test_no_handler_runs_inside_the_call_and_an_unawaited_ask_still_runs(system):
    seen, handled = [], asyncio.Event()
    ref = system.spawn(Recorder, seen)
    ref.tell(Recorder.note, 1)
    reply = ref.ask(Recorder.call, handled.set)
    ref.stop()
    assert (seen, reply.done()) == ([], False)
    await handled.wait()
    assert (seen, reply.done()) == ([1], True)


async def test_replies_work_with_asyncios_combinators(system):
    ref = system.spawn(Counter)
    assert isinstance(reply := ref.ask(Counter.add, 0), Reply)
    assert await asyncio.wait_for(reply, 1) == 0
    assert await asyncio.gather(*(ref.ask(Counter.add, 1) for _ in range(3))) == [1, 2, 3]
    async with asyncio.TaskGroup() as group:
        task = group.create_task(ref.ask(Counter.add, 1))
    assert task.result() == await asyncio.shield(ref.ask(Counter.add, 0)) == 4


async def test_a_long_chain_of_asks_does_not_exhaust_the_stack(system):
    class Link(Actor):
        def __init__(self, following):
            self.following = following

        async def length(self):
            return 1 + await self.following.ask(Link.length) if self.following else 1

    ref = None
    for _ in range(3000):
        ref = system.spawn(Link, ref)
    assert await ref.ask(Link.length) == 3000


async def raise_at_once(error):
    raise error


async def raise_later(error):
    await asyncio.sleep(0)
    raise error


RAISERS = [(Recorder.call, fail), (Recorder.run, raise_at_once), (Recorder.run, raise_later)]


@pytest.mark.parametrize(("method", "raiser"), RAISERS)
async def test_the_asker_gets_the_exception_and_the_actor_goes_on(system, method, raiser):
    ref = system.spawn(Recorder)
    ref.tell(Recorder.note, "kept")
    for _ in range(5):  # more than it could crash
        with pytest.raises(KeyError) as caught:
            await ref.ask(method, raiser, KeyError("k"))
        assert raiser.__name__ in [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert await ref.ask(Recorder.notes) == ["kept"]


@pytest.mark.parametrize(("method", "raiser"), RAISERS)
@pytest.mark.parametrize("kind", [asyncio.CancelledError, StopIteration])
async def test_exceptions_that_mean_something_else_are_wrapped(system, method, raiser, kind):
    ref = system.spawn(Recorder)
    with pytest.raises(RuntimeError) as caught:
        await ref.ask(method, raiser, kind())
    assert isinstance(caught.value.__cause__, kind)
    assert await ref.ask(Recorder.note, 1) == 1


async def test_an_exception_whose_asker_has_gone_is_logged(system, logs):
    ref, gate = system.spawn(Recorder), Gate()

    async def fail_after_gate():
        await gate()
        raise KeyError("too late")

    asker = asyncio.create_task(ref.ask(Recorder.run, fail_after_gate))
    await gate.reached.wait()
    asker.cancel()
    gate.open()
    ref.ask(Recorder.call, fail, KeyError("never awaited"))
    await ref.ask(Recorder.notes)
    await asyncio.wait([asker])
    del asker
    gc.collect()
    assert len(logs.take("too late")) == len(logs.take("never awaited")) == 1


@pytest.mark.parametrize("mailbox", [1, 10], ids=["waiting for room", "queued"])
async def test_an_ask_that_timed_out_or_was_cancelled_is_skipped(system, mailbox):
    ref = system.spawn(Recorder, mailbox=mailbox)
    gate = await hold(ref)
    ref.tell(Recorder.note, "kept")
    unawaited = ref.ask(Recorder.note, "expired unawaited", timeout=0.001)
    cancelled = asyncio.create_task(ref.ask(Recorder.note, "cancelled"))
    with pytest.raises(TimeoutError, match="ask note to Recorder"):
        await ref.ask(Recorder.note, "expired", timeout=0.01)
    never_started = asyncio.create_task(ref.ask(Recorder.note, "cancelled before its start"))
    never_started.cancel()
    gate.open()
    cancelled.cancel()
    assert await ref.ask(Recorder.notes) == ["kept"]
    with pytest.raises(TimeoutError):
        await unawaited
    await asyncio.wait([cancelled, never_started])


async def test_a_running_handler_outlives_its_askers_timeout(system):
    ref, gate, finished = system.spawn(Recorder), Gate(), []

    async def work():
        await gate()
        finished.append(True)

    with pytest.raises(TimeoutError):
        await ref.ask(Recorder.run, work, timeout=0.05)
    gate.open()
    await ref.ask(Recorder.notes)
    assert finished == [True]


async def test_odd_timeouts(system):
    ref = system.spawn(Recorder)
    assert await ref.ask(Recorder.run, asyncio.sleep, 0, 1, timeout=float("inf")) == 1
    with pytest.raises(TimeoutError):
        await ref.ask(Recorder.note, 1, timeout=-1)
    with pytest.raises(ValueError, match="NaN"):
        ref.ask(Recorder.note, 1, timeout=float("nan"))
    assert await ref.ask(Recorder.notes) == []


async def test_tells_from_an_empty_context_share_nothing(system):
    class ContextReader(Actor):
        def __init__(self):
            self.seen, self.tokens = [], []

        def look(self, leaves):
            self.seen.append(user.get())
            if leaves != "nothing":
                token = user.set("intruder")
                if leaves == "a token":  # which keeps its context, though that is empty again
                    user.reset(token)
                    self.tokens.append(token)

        def report(self):
            return self.seen

    reader = system.spawn(ContextReader)
    empty, named = contextvars.Context(), contextvars.Context()
    named.run(user.set, "ann")
    for leaves in ["nothing", "a value", "a token"]:
        for sender in [empty, empty, named, empty]:
            sender.run(reader.tell, ContextReader.look, leaves)
            seen = await reader.ask(ContextReader.report)
    assert seen == ["nobody", "nobody", "ann", "nobody"] * 3


async def test_a_handler_runs_in_a_copy_of_its_senders_context(system):
    async def read_later():
        await asyncio.sleep(0)
        return user.get()

    ref = system.spawn(Recorder)
    user.set("at the call")
    replies = [ref.ask(Recorder.call, user.get), ref.ask(Recorder.run, read_later)]
    user.set("afterwards")
    assert [await reply for reply in replies] == ["at the call"] * 2
    await ref.ask(Recorder.call, user.set, "the handler's")
    assert user.get() == await ref.ask(Recorder.call, user.get) == "afterwards"


async def test_a_handled_message_keeps_nothing_alive(system):
    ref, payload = system.spawn(Recorder), Gate()
    alive = weakref.ref(payload)
    ref.tell(Recorder.call, id, payload)
    del payload
    await ref.ask(Recorder.notes)
    assert alive() is None


async def test_a_result_that_is_there_before_the_wait_is_given_however_late(system, clock):
    reply = system.spawn(Recorder).ask(Recorder.run, asyncio.sleep, 2, "done", timeout=1)
    await clock.advance(3)
    assert await reply == "done"
