"""Streams in metrics and in traces."""

import pytest

from reactor import Actor, System
from tests.metrics.support import scrape
from tests.support import Counter
from tests.tracing.test_tracing import Spans


class Source(Actor):
    async def numbers(self, counter, count):
        for _ in range(count):
            yield await counter.ask(Counter.add, 1)


@pytest.mark.options(metrics=0)
async def test_open_streams_and_their_items_are_counted(system):
    source, counter = system.spawn(Source), system.spawn(Counter)
    assert [item async for item in source.stream(Source.numbers, counter, 3)] == [1, 2, 3]
    page = await scrape(system)
    assert page("reactor_stream_items_total", actor="Source", method="numbers") == 3
    assert page("reactor_messages_total", method="numbers") == 1
    assert page("reactor_streams", method="numbers") == 0
    with source.stream(Source.numbers, counter, 10**6) as stream:
        await anext(stream)
        assert (await scrape(system))("reactor_streams", method="numbers") == 1


async def test_a_stream_is_one_span_and_a_reader_that_leaves_is_no_error():
    spans = Spans()
    async with System(tracing=spans.provider) as system:
        source, counter = system.spawn(Source), system.spawn(Counter)
        with spans.span("request"):
            async for item in source.stream(Source.numbers, counter, count=10**6):
                if item == 2:
                    break
    [span] = spans.named("Source.numbers")
    assert span.status.is_unset
    for added in spans.named("Counter.add")[:2]:
        assert spans.ancestry(added) == ["request", "Source.numbers", "Counter.add"]
