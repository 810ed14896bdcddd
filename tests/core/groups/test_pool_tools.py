"""Pools and batches in transactions, and as the metrics, traces, snapshots and probes see them."""

import asyncio
import functools

import msgspec
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from reactor import Actor, Failed, System, batch_handler
from reactor.store import DurableActor
from reactor.testing import Probe
from tests.metrics.support import Page


class Scorer(Actor):
    @batch_handler(limit=4, wait=3600)
    def score(self, items):
        return [Failed(ValueError()) if item == 0 else item for item in items]

    def scale(self, item, factor=1):
        return item * factor

    def report(self, listener):
        listener.tell(Scorer.scale, 1)


class Totals(msgspec.Struct):
    total: int = 0


class Ledger(DurableActor[Totals]):
    scorers = None

    async def open(self, listener, fails):
        self.scorers = self.pool(Scorer, size=2, name="scorers")
        await self.scorers.broadcast(Scorer.report, listener)
        await anext(self.scorers.map(Scorer.report, [listener]))
        if fails:
            raise KeyError

    def has_pool(self):
        return self.scorers is not None

    @batch_handler(limit=3, wait=3600)
    def add(self, amounts: list[int]):
        self.state.total += sum(amount for amount in amounts if amount > 0)
        return [None if amount > 0 else Failed(ValueError(amount)) for amount in amounts]

    def total(self):
        return self.state.total


async def test_a_rollback_undoes_a_child_pool_and_a_failed_item_undoes_nothing(tmp_path):
    async with System(store=f"sqlite:///{tmp_path}/test.db") as system:
        ledger, listener = system.entities(Ledger)[1], Probe(system, Scorer)
        with pytest.raises(KeyError):
            await ledger.ask(Ledger.open, listener.ref, True)
        assert not await ledger.ask(Ledger.has_pool)
        await listener.expect_nothing(0)
        await ledger.ask(Ledger.open, listener.ref, False)
        for _ in range(3):
            await listener.expect(Scorer.scale, 1, timeout=20)
        await listener.expect_nothing(0)

        asks = [ledger.ask(Ledger.add, amount) for amount in (1, -1, 2)]
        results = await asyncio.gather(*asks, return_exceptions=True)
        assert list(map(repr, results)) == ["None", "ValueError(-1)", "None"]
        await ledger.stop()
        assert await ledger.ask(Ledger.total) == 3


async def test_each_item_and_each_member_is_measured_and_traced():
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    async with System(metrics="127.0.0.1:0", tracing=provider) as system:
        pool = system.pool(Scorer, size=2, name="scorers")
        with provider.get_tracer("test").start_as_current_span("caller") as caller:
            assert len([_ async for _ in pool.map(Scorer.score, range(8), return_exceptions=True)])
            assert await pool.broadcast(Scorer.scale, 2, factor=3) == [6, 6]
        page = Page((await system.metrics.render()).decode())
        tree = (await system.snapshot())["tree"]
        assert {node["path"]: len(node["children"]) for node in tree}["/scorers"] == 2
    assert page("reactor_messages_total", method="score") == 8
    assert page("reactor_handler_errors_total", method="score") == 1
    assert page("reactor_messages_total", method="scale") == 2
    spans = exporter.get_finished_spans()[:-1]
    assert [span.attributes.get("reactor.batch.size") for span in spans] == [4, 4, None, None]
    assert {span.parent.span_id for span in spans} == {caller.get_span_context().span_id}


async def test_a_probe_stands_in_for_a_pool(system, clock):
    probe = Probe(system, Scorer)
    probe.answer(Scorer.scale, lambda item, factor=1: -item * factor)
    pool = probe.pool(size=2)
    doubled = functools.partial(Scorer.scale, factor=2)
    assert [each async for each in pool.map(doubled, [1])] == [-2]
    assert await pool.broadcast(Scorer.scale, 5) == [-5, -5]
    await probe.expect(Scorer.scale, 1, factor=2)
    await probe.expect(Scorer.scale, 5)
    await probe.expect(Scorer.scale, 5)
