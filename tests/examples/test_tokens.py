"""`examples/tokens.py`, driven by httpx."""

import asyncio
import contextlib
import json

import httpx

from tests.examples.support import serving


async def events_of(response):
    lines = response.aiter_lines()
    async for line in lines:
        if line.startswith("event: "):
            yield line.removeprefix("event: "), json.loads((await anext(lines))[len("data: ") :])


async def complete(client, **query):
    async with client.stream("GET", "/complete", params=query) as response:
        return [event async for event in events_of(response)]


async def test_clients_share_batches_and_their_work_ends_when_they_leave():
    with serving("tokens.py") as url:
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=30) as client:

            async def stats():
                return (await client.get("/stats")).json()

            alone = await complete(client, prompt="The Mailbox", tokens=4)
            assert [kind for kind, _ in alone] == ["token"] * 4 + ["done"]
            async with contextlib.AsyncExitStack() as endless:
                for _ in range(8):
                    query = {"prompt": "the", "tokens": 100_000}
                    await endless.enter_async_context(
                        client.stream("GET", "/complete", params=query)
                    )
                together, unknown = await asyncio.gather(
                    complete(client, prompt="the mailbox", tokens=4),
                    complete(client, prompt="zebra"),
                )
                assert together == alone
                assert unknown == [("error", "the model does not know the word 'zebra'")]
                busy = await stats()
                assert busy["clients"] == 8 and busy["tokens"] > busy["calls"]
            while (await stats())["clients"]:
                await asyncio.sleep(0.002)
            idle = await stats()
            await complete(client, prompt="the", tokens=3)
            assert (await stats())["tokens"] == idle["tokens"] + 3
            assert (await client.get("/complete?prompt=a&tokens=-1")).status_code == 400
