"""Tasks and cancelled handlers in `reactor top`, the metrics and traces, and as nodes leave."""

import asyncio
import io

from opentelemetry.trace import StatusCode
from rich.console import Console

from reactor import Actor, System, handler
from reactor.cli._top import view
from reactor.metrics import Metrics
from tests.cluster.support import cluster_of, key_on
from tests.metrics.support import scrape
from tests.placements.test_owned_work import Keeper, Slow, events_in, until_noted
from tests.tracing.test_tracing import Spans


class Feed(Actor):
    def __init__(self, events):
        self.events = events

    async def _follow(self):
        self.events.put_nowait("following")
        await asyncio.Event().wait()

    async def _fail(self):
        raise KeyError

    def follow(self):
        self.start_task(self._follow)

    def fail(self):
        return [self.start_task(self._fail)]

    @handler(cancellable=True)
    async def search(self):
        self.events.put_nowait("searching")
        await asyncio.Event().wait()


async def test_tasks_and_cancellations_can_be_seen(logs):
    logs.take("crashed in task _fail")
    spans, events = Spans(), asyncio.Queue()
    async with System(tracing=spans.provider, metrics=Metrics("127.0.0.1:0")) as system:
        feed = system.spawn(Feed, events, name="feed")
        reply = feed.ask(Feed.search)
        await events.get()
        reply.cancel()
        await feed.ask(Feed.follow)
        await events.get()
        page, snapshot = await scrape(system), await system.snapshot()
        await asyncio.wait(await feed.ask(Feed.fail))
    names = "actor_tasks", "actor_tasks_started_total", "handlers_cancelled_total"
    assert [page(f"reactor_{name}", actor="Feed") for name in names] == [1, 1, 1]
    assert page("reactor_handler_errors_total") == 0

    [row] = snapshot["tasks"]
    assert (row["path"], row["stack"][0]["function"]) == ("/feed", "_follow")
    console = Console(file=io.StringIO(), width=160)
    console.print(view.page(snapshot))
    assert "Feed._follow" in console.file.getvalue()

    [search], [task], [failed] = map(spans.named, ["Feed.search", "Feed._follow", "Feed._fail"])
    for span in (search, task):
        assert (span.status.status_code, span.attributes["reactor.cancelled"]) == (
            StatusCode.UNSET,
            True,
        )
    assert (task.parent, task.links[0].context) == (None, spans.named("Feed.follow")[0].context)
    assert failed.attributes["error.type"] == "KeyError"


async def test_a_node_that_leaves_ends_its_entities_work_and_its_own_asks(etcd, tmp_path):
    kept, slow = str(tmp_path / "kept"), str(tmp_path / "slow")
    async with cluster_of(etcd, 2) as nodes:
        staying, leaving = nodes
        for node in nodes:
            node.entities(Keeper, kept)
            node.entities(Slow, slow)
        await asyncio.gather(*(node.cluster.settled(2) for node in nodes))
        await staying.entities(Keeper)[key_on(leaving, Keeper)].ask(Keeper.entered)
        reply = leaving.entities(Slow)[key_on(staying, Slow)].ask(Slow.wait, "orphan")
        await until_noted(kept, "polling")
        await until_noted(slow, "began orphan")
        await nodes.stop(leaving)
        assert events_in(kept)[1:] == ["cancelled", "on_stop", "left async", "left plain True"]
        await until_noted(slow, "ended orphan")
        assert reply.exception() is not None
