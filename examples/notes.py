"""A JSON service: `python examples/notes.py 8000`, then

    curl -i localhost:8000/ada/notes --json '{"text": "buy milk"}'
    curl localhost:8000/ada/notes?containing=milk
    curl -X PUT localhost:8000/ada/notes/1 --json '{"text": "buy oat milk"}'
    curl -X DELETE localhost:8000/ada/notes/1

Each notebook is an actor, started when it is first named. Anyone may read and write any of them.
"""

import asyncio
import json
import re
import sys
from functools import partial

import reactor
from reactor import Actor, Entities, System
from reactor.codecs import Http, HttpError, Request, Response
from reactor.net import Channel, ChannelsActor

ROUTE = re.compile(r"/([a-z0-9-]{1,40})/notes(?:/([0-9]{1,18}))?/?")
MAX_NOTES = 1000
Note = dict[str, int | str]


class Notebook(Actor):
    def __init__(self) -> None:
        self.texts: dict[int, str] = {}
        self.last_id = 0

    def find(self, word: str) -> list[Note]:
        word = word.casefold()
        return [self.read(id) for id, text in self.texts.items() if word in text.casefold()]

    def add(self, text: str) -> Note:
        if len(self.texts) >= MAX_NOTES:
            raise HttpError(409, f"a notebook holds at most {MAX_NOTES} notes")
        self.last_id += 1
        self.texts[self.last_id] = text
        return self.read(self.last_id)

    def read(self, id: int) -> Note:
        if id not in self.texts:
            raise HttpError(404, f"there is no note {id}")
        return {"id": id, "text": self.texts[id]}

    def change(self, id: int, text: str) -> Note:
        note = self.read(id)
        self.texts[id] = text
        return note | {"text": text}

    def remove(self, id: int) -> None:
        self.read(id)
        del self.texts[id]


class Api(ChannelsActor):
    def __init__(self, notebooks: Entities[Notebook]) -> None:
        self.notebooks = notebooks

    async def on_message(self, channel: Channel, request: Request) -> Response:
        try:
            return await self._answer(request)
        except HttpError as error:  # left alone, it would be plain text and close the connection
            return as_json({"error": str(error)}, error.status)

    async def _answer(self, request: Request) -> Response:
        route = ROUTE.fullmatch(request.path)
        if route is None:
            raise HttpError(404, "the paths are /NOTEBOOK/notes and /NOTEBOOK/notes/ID")
        name, id = route.groups()
        notebook, method = self.notebooks[name], request.method
        if id is None:
            if method in ("GET", "HEAD"):
                return as_json(
                    await notebook.ask(Notebook.find, request.query.get("containing", ""))
                )
            if method == "POST":
                note = await notebook.ask(Notebook.add, text_of(request))
                return as_json(note, 201, Location=f"/{name}/notes/{note['id']}")
            return as_json({"error": "use GET or POST"}, 405, Allow="GET, HEAD, POST")
        if method in ("GET", "HEAD"):
            return as_json(await notebook.ask(Notebook.read, int(id)))
        if method == "PUT":
            return as_json(await notebook.ask(Notebook.change, int(id), text_of(request)))
        if method == "DELETE":
            await notebook.ask(Notebook.remove, int(id))
            return Response(status=204)
        return as_json({"error": "use GET, PUT or DELETE"}, 405, Allow="GET, HEAD, PUT, DELETE")


def text_of(request: Request) -> str:
    # A form on another site can make a browser post here, but not with this type.
    kind = request.headers.get("Content-Type", "").partition(";")[0]
    if kind.strip().lower() != "application/json":
        raise HttpError(415, "send Content-Type: application/json")
    try:
        note = json.loads(request.body)
    except (ValueError, RecursionError) as error:
        raise HttpError(400, f"the body is not JSON: {error}") from None
    text = note.get("text") if isinstance(note, dict) else None
    if not isinstance(text, str):
        raise HttpError(422, 'a note is an object whose "text" is a string')
    return text


def as_json(value: object, status: int = 200, **headers: str) -> Response:
    return Response(
        json.dumps(value) + "\n", status, {"Content-Type": "application/json"} | headers
    )


async def main(system: System) -> None:
    port = sys.argv[1] if len(sys.argv) > 1 else 8000
    notebooks = system.entities(Notebook)
    codec = partial(Http, max_body=64 * 1024)
    server = await system.listen(Api, f"tcp://127.0.0.1:{port}", notebooks, codec=codec)
    print(f"listening on http://127.0.0.1:{server.port}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    reactor.run(main)
