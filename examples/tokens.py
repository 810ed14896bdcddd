"""A service that streams a model's tokens: `python examples/tokens.py 8000`, then

    curl -N 'localhost:8000/complete?prompt=the+actor&tokens=40'
    curl localhost:8000/stats

Each client gets its tokens as server-sent events. The model is in a worker process, and computes
the next token of all clients in one batch. When a client leaves, the work for it stops.

`Model` continues a text from a table of word pairs. To serve a real model, load it in `__init__`
and call it in `next_tokens`.
"""

import asyncio
import itertools
import json
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator

import reactor
from reactor import Actor, Failed, Ref, System, batch_handler, handler
from reactor.codecs import Http, HttpError, Request, Response
from reactor.net import Channel, ChannelsActor

TEXT = """the actor reads a message and the actor sends a reply and the caller reads the reply
and a crash restarts the actor and a message waits in the mailbox and the caller waits for a reply
and the mailbox holds a message and"""
MAX_TOKENS = 100_000
CONTEXT = 64  # the model sees this many of the last tokens
SECONDS_PER_CALL = 0.02  # as on a GPU, a call takes about as long for 32 texts as for one


class Model(Actor):
    def __init__(self, text: str) -> None:
        self.followers: dict[str, list[str]] = defaultdict(list)
        for word, follower in itertools.pairwise(text.split()):
            self.followers[word].append(follower)
        self.calls = self.tokens = 0

    @batch_handler(limit=32, wait=0.005)
    def next_tokens(self, contexts: list[list[str]]) -> list[str | Failed]:
        time.sleep(SECONDS_PER_CALL)
        self.calls += 1
        self.tokens += len(contexts)
        return [self._next_token(context) for context in contexts]

    def _next_token(self, context: list[str]) -> str | Failed:
        choices = self.followers.get(context[-1])
        if not choices:  # `Failed` spares the other clients of this batch
            return Failed(ValueError(f"the model does not know the word {context[-1]!r}"))
        return choices[sum(map(len, context)) % len(choices)]

    def usage(self) -> dict[str, int]:
        return {"calls": self.calls, "tokens": self.tokens}


class Completions(Actor):
    def __init__(self, model: Ref[Model]) -> None:
        self.model = model
        self.clients = 0

    @handler(reentrant=True)  # so that it serves other clients while it waits for the model
    async def complete(self, prompt: list[str], *, tokens: int) -> AsyncIterator[str]:
        self.clients += 1
        try:
            context = prompt[-CONTEXT:]
            for _ in range(tokens):
                token = await self.model.ask(Model.next_tokens, context)
                yield event("token", token)
                context = [*context[1 - CONTEXT :], token]
            yield event("done", tokens)
        except ValueError as error:
            yield event("error", str(error))
        finally:  # this also runs when the client has left
            self.clients -= 1

    @handler(reentrant=True)
    async def stats(self) -> dict[str, int]:
        return {"clients": self.clients} | await self.model.ask(Model.usage)


class Api(ChannelsActor):
    def __init__(self, completions: Ref[Completions]) -> None:
        self.completions = completions

    async def on_message(self, channel: Channel, request: Request) -> Response:
        if request.path == "/stats":
            stats = await self.completions.ask(Completions.stats)
            return Response(json.dumps(stats) + "\n", 200, {"Content-Type": "application/json"})
        if request.path != "/complete":
            raise HttpError(404, "the paths are /complete and /stats")
        prompt = request.query.get("prompt", "").lower().split()
        count = request.query.get("tokens", "20").strip()
        if not prompt or not count.isdecimal() or len(count) > 9 or int(count) > MAX_TOKENS:
            raise HttpError(400, f"give a prompt, and up to {MAX_TOKENS} tokens")
        events = self.completions.stream(Completions.complete, prompt, tokens=int(count))
        return Response(events, 200, {"Content-Type": "text/event-stream"})


def event(kind: str, data: object) -> str:
    """Return a server-sent event. JSON has no line break, so no data can end the event early."""
    return f"event: {kind}\ndata: {json.dumps(data)}\n\n"


async def main(system: System) -> None:
    port = sys.argv[1] if len(sys.argv) > 1 else 8000
    completions = system.spawn(Completions, system.spawn(Model, TEXT, process=0))
    server = await system.listen(Api, f"tcp://127.0.0.1:{port}", completions, codec=Http)
    print(f"listening on http://127.0.0.1:{server.port}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    reactor.run(main, processes=1)
