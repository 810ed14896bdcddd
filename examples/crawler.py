"""Crawl one site with a pool of httpx workers: `python crawler.py http://127.0.0.1:8000/`.

Ctrl-C drops the requests under way, closes every client and prints how far it got.
"""

import asyncio
import sys
from collections import deque
from html.parser import HTMLParser

import httpx

import reactor
from reactor import Actor, Ref, System

WORKERS = 8
MAX_PAGES = 1000


class Links(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.found: list[str] = []
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (href := dict(attrs).get("href")):
            self.found.append(href.strip())


class Fetcher(Actor):
    def __init__(self) -> None:
        self.client = httpx.AsyncClient(timeout=10)

    async def fetch(self, url: httpx.URL, frontier: "Ref[Frontier]") -> None:
        try:
            response = await self.client.get(url)
        except httpx.HTTPError as error:
            frontier.tell(Frontier.fetched, url, type(error).__name__, [])
            return
        links = [response.headers["location"]] if response.has_redirect_location else []
        if "html" in response.headers.get("content-type", ""):
            links += Links(response.text).found
        frontier.tell(Frontier.fetched, url, str(response.status_code), links)

    async def on_stop(self) -> None:
        await self.client.aclose()


class Frontier(Actor):
    def __init__(self, fetchers: Ref[Fetcher], start: httpx.URL, done: asyncio.Event) -> None:
        self.fetchers, self.start, self.done = fetchers, start, done
        self.seen, self.waiting = {start}, deque([start])
        self.under_way = self.pages = 0

    def on_start(self) -> None:
        self._dispatch()

    def fetched(self, url: httpx.URL, status: str, links: list[str]) -> None:
        print(status, url, flush=True)
        self.under_way -= 1
        self.pages += 1
        for link in links:
            try:
                target = url.join(link).copy_with(fragment=None)
            except httpx.InvalidURL:
                continue
            same_site = (target.scheme, target.netloc) == (self.start.scheme, self.start.netloc)
            if same_site and target not in self.seen and len(self.seen) < MAX_PAGES:
                self.seen.add(target)
                self.waiting.append(target)
        self._dispatch()

    def count(self) -> int:
        return self.pages

    def _dispatch(self) -> None:
        while self.waiting and self.under_way < WORKERS:
            self.fetchers.tell(Fetcher.fetch, self.waiting.popleft(), self.ref)
            self.under_way += 1
        if not self.under_way:
            self.done.set()


async def main(system: System) -> None:
    done = asyncio.Event()
    fetchers = system.pool(Fetcher, size=WORKERS)
    frontier = system.spawn(Frontier, fetchers, httpx.URL(sys.argv[1]), done)
    try:
        await done.wait()
    finally:  # Ctrl-C cancels `main` while the actors still answer
        await fetchers.stop(grace=0)
        print(f"{await frontier.ask(Frontier.count)} pages")


if __name__ == "__main__":
    reactor.run(main)
