"""`OmActor`: in this process, in worker processes, and on other nodes."""

import asyncio
import inspect
import logging
import sys

import pytest

from reactor import Actor, Ref, System, handler
from reactor.om import Budget, BudgetExceeded, OmActor, OmError
from reactor.testing import Probe
from tests.cluster.support import cluster_of, key_on
from tests.support import ROOT, Counter, Recorder, hold, python

COUNT_DOWN = "down{rearrange {dequote choose {{done}} {down - n {1}} > n {0}} {n}}"


async def test_definitions_belong_to_one_actor_and_change_between_messages(system):
    one, other = system.spawn(OmActor, "f{+ {1}}"), system.spawn(OmActor)
    before = one.ask(OmActor.run, "f", 1)
    one.tell(OmActor.define, "f{+ {2}}")
    assert (await one.ask(OmActor.run, "f", 1), await before) == (3, 2)
    assert await one.ask(OmActor.definitions) == "f{+ {2}}"
    assert await other.ask(OmActor.evaluate, "f copy", 1) == "f{1}{1}"


async def test_a_faulty_message_does_not_crash_the_actor(system, logs):
    actor = system.spawn(OmActor, "", None, Budget(steps=10_000))
    await actor.ask(OmActor.define, "kept{{yes}} loop{loop}")
    faults = [
        (OmActor.run, "/ {1} {0}", OmError),
        (OmActor.run, "loop", BudgetExceeded),
        (OmActor.run, None, TypeError),
        (OmActor.evaluate, "loop", BudgetExceeded),
        (OmActor.define, "kept{", OmError),
    ]
    for method, text, error in faults:
        actor.tell(method, text)
        with pytest.raises(error):
            await actor.ask(method, text)
    assert await actor.ask(OmActor.run, "kept") == "yes"
    assert [level for level, _ in logs.entries].count(logging.ERROR) == 0
    assert len(logs.take("refused a message")) == len(faults)


@pytest.mark.parametrize(
    ("method", "arguments", "expected"),
    [
        (OmActor.run, ("down", 3000), "done"),
        (OmActor.evaluate, ("down", 3000), "{done}"),
        (OmActor.define, ("long{" + "{} " * 30_000 + "}",), None),
    ],
    ids=["run", "evaluate", "define"],
)
async def test_long_work_lets_other_actors_run_and_keeps_the_order(
    system, method, arguments, expected
):
    actor, counter = system.spawn(OmActor, COUNT_DOWN), system.spawn(Counter)
    long, later = actor.ask(method, *arguments), actor.ask(OmActor.run, "{later}")
    turns = 0
    while not long.done():
        assert not later.done()
        turns = await counter.ask(Counter.add, 1)
        await asyncio.sleep(0)
    assert (await long, await later, turns > 2) == (expected, "later", True)


async def test_output_goes_to_the_targets_and_nowhere_else(system):
    seen = []
    notes, counter = system.spawn(Recorder, seen), system.spawn(Counter, name="counter")
    targets = {"café": (notes, Recorder.note), "add": (counter, Counter.add)}
    actor = system.spawn(OmActor, "", targets)
    assert await actor.ask(OmActor.run, "{reply} café {{1}{a}} add * {2}", 4) == "reply"
    assert await actor.ask(OmActor.run, "do", "café", "chosen") is None
    assert await actor.ask(OmActor.evaluate, "add {1}") == "add{1}"
    for program, complaint in [
        ("add {1} counter {1}", "'counter' is not defined"),
        ("add {1} café {1} {2}", "the message to 'café' does not fit"),
        ("add {1} café +", "needs more operands"),
    ]:
        with pytest.raises(OmError, match=complaint):
            await actor.ask(OmActor.run, program)
    assert await notes.ask(Recorder.notes) == [[1, "a"], "chosen"]
    assert await counter.ask(Counter.add, 0) == 8


async def test_the_actor_waits_for_a_full_target_and_survives_a_stopped_one(system, logs):
    notes = system.spawn(Recorder, mailbox=2)
    actor = system.spawn(OmActor, "", {"out": (notes, Recorder.note)})
    gate = await hold(notes)
    replies = [actor.ask(OmActor.run, "out", number) for number in range(5)]
    replies.append(actor.ask(OmActor.run, " ".join(f"out {{{n}}}" for n in range(5, 200))))
    await replies[1]
    assert not replies[2].done()
    gate.open()
    await asyncio.gather(*replies)
    assert await notes.ask(Recorder.notes) == list(range(200))
    await notes.stop()
    assert await actor.ask(OmActor.run, "{fine}" + " out {1}" * 70) == "fine"
    assert logs.take("dead letter")


async def test_many_messages_are_checked_cheaply_and_all_before_any_is_sent(system, monkeypatch):
    class Tally(Actor):
        total = 0

        def add(self, amount=1):
            self.total += amount
            return self.total

    tally, binds, bind = system.spawn(Tally), [], inspect.Signature.bind
    monkeypatch.setattr(inspect.Signature, "bind", lambda *args: binds.append(1) or bind(*args))
    actor = system.spawn(OmActor, "", {"add": (tally, Tally.add)})
    with pytest.raises(OmError, match="does not fit"):
        await actor.ask(OmActor.run, "add add {2} " * 700 + "{3}")
    assert await actor.ask(OmActor.run, "{done} " + "add add {2} " * 700) == "done"
    assert (await tally.ask(Tally.add, 0), len(binds)) == (2100, 3)


async def test_a_static_or_a_class_method_is_a_target(system):
    seen = []

    class Sink(Actor):
        @staticmethod
        def static(value):
            seen.append(value)

        @classmethod
        def of_class(cls, value):
            seen.append(value)

    sink = system.spawn(Sink)
    actor = system.spawn(OmActor, "", {"a": (sink, Sink.static), "b": (sink, Sink.of_class)})
    await actor.ask(OmActor.run, "a {1} b {2}")
    with pytest.raises(OmError, match="does not fit"):
        await actor.ask(OmActor.run, "a")
    await sink.stop()
    assert seen == [1, 2]


async def test_bad_targets_are_refused(system):
    counter = system.spawn(Counter)
    with pytest.raises(ValueError, match="a name that no operation has, got 'drop'"):
        system.spawn(OmActor, "", {"drop": (counter, Counter.add)})
    with pytest.raises(TypeError, match=r"must be \(ref, Class.method\)"):
        system.spawn(OmActor, "", {"out": counter})


async def test_a_subclass_s_environment_refuses_output_that_names_a_target(system):
    class Own(OmActor):
        def apply(self, program):
            return self.environment.run(program)

    actor = system.spawn(Own, "", {"add": (system.spawn(Counter), Counter.add)})
    for program in ("{1} add {2}", "drop {} " * 5000 + "add {2}"):
        with pytest.raises(OmError, match="names the target 'add'"):
            await actor.ask(Own.apply, program)
    assert await actor.ask(Own.apply, "{1}") == 1


async def test_a_target_s_annotations_are_not_evaluated(system):
    """From Python 3.14, an annotation may use a name that exists only for the type checker."""
    source = "class Typed(Actor):\n def take(self, value: Unknown): pass"
    names = {"Actor": Actor, "__name__": __name__}
    exec(source if sys.version_info >= (3, 14) else source.replace("Unknown", "'Unknown'"), names)
    typed = system.spawn(names["Typed"])
    actor = system.spawn(OmActor, "", {"out": (typed, names["Typed"].take)})
    assert await actor.ask(OmActor.run, "{sent} out {1}") == "sent"


async def test_an_om_actor_as_a_target_and_as_a_probe(system):
    probe = Probe(system, OmActor)
    actor = system.spawn(OmActor, "", {"next": (probe.ref, OmActor.run)})
    await actor.ask(OmActor.run, "next {neg} {1}")
    await probe.expect(OmActor.run, "neg", 1)


async def test_in_a_worker_process():
    async with System(processes=1) as system:
        counter = system.spawn(Counter)
        targets = {"add": (counter, Counter.add)}
        actor = system.spawn(OmActor, "f{* {2}}", targets, Budget(steps=9000), process=0)
        assert await actor.ask(OmActor.run, "copy f", 2**70) == [2**71, 2**71]
        await actor.ask(OmActor.define, "f{add * {3}} loop{loop}")
        with pytest.raises(BudgetExceeded, match="steps=9,000"):
            await actor.ask(OmActor.run, "loop")
        await actor.ask(OmActor.run, "f", 5)
        assert await counter.ask(Counter.add, 0) == 15


class CashRegister(Actor):
    def __init__(self):
        self.sums = asyncio.Queue()

    def ring(self, cents: int) -> None:
        self.sums.put_nowait(cents)

    @handler(reentrant=True)
    async def next(self) -> int:
        return await self.sums.get()

    def pricer(self, till: Ref["CashRegister"]) -> Ref[OmActor]:
        return self.spawn(OmActor, "", {"till": (till, CashRegister.ring)})


async def test_on_another_node(etcd):
    async with cluster_of(etcd, 2, OmActor, CashRegister) as (here, there):
        actor = here.entities(OmActor)[key_on(there, OmActor)]
        await actor.ask(OmActor.define, "f{swap * {2}}")
        values = await actor.ask(OmActor.run, "f", 1.5, "é", [1, True], None)
        assert repr(values) == repr(["é", 3.0, [1, True], False])
        assert await actor.ask(OmActor.run, "* copy", 2**70) == 2**140
        assert await actor.ask(OmActor.evaluate, "f", 1) == "swap{2}"
        assert await actor.ask(OmActor.definitions) == "f{swap * {2}}"
        with pytest.raises(OmError, match="division by zero"):
            await actor.ask(OmActor.run, "/", 1, 0)
        till = here.spawn(CashRegister)
        pricer = await here.entities(CashRegister)[key_on(there, CashRegister)].ask(
            CashRegister.pricer, till
        )
        await pricer.ask(OmActor.run, "till +", 1, 2)
        assert await till.ask(CashRegister.next) == 3


@pytest.mark.tooling
def test_the_example_loses_no_order():
    done = python(ROOT / "examples/pricing.py")
    refusal, *versions, totals, native = done.stdout.splitlines()
    assert refusal == "a change was refused: the braces of the definitions do not match"
    assert sum(int(line.split()[0].replace(",", "")) for line in versions) == 200_000
    assert (len(versions), totals.endswith(", 0 lost"), done.returncode) == (3, True, 0)
    assert not native.startswith("0%")
