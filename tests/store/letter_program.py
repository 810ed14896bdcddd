"""A program with a letter that kills it. Run `python letter_program.py OPTIONS`, with JSON options.

It sends its letters unless an earlier run has done so, and ends when none is pending. As a node of
a cluster, it prints a line once all nodes have joined, sends the letters when it reads a line, and
ends when its input does.
"""

import asyncio
import ctypes
import json
import os
import resource
import signal
import sys

import reactor
from reactor.cluster import Cluster
from reactor.store import DurableActor, Storage

OPTIONS = json.loads(os.environ.setdefault("LETTER_PROGRAM", sys.argv[-1]))
HOW, WHERE = OPTIONS.get("how", "exit"), OPTIONS.get("where", "handler")


def kill():
    with open(OPTIONS["log"], "a") as log:
        log.write("x")
    if HOW == "exit":
        os._exit(3)
    elif HOW == "signal":
        os.kill(os.getpid(), signal.SIGKILL)
    elif HOW == "segfault":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    raise {"SystemExit": SystemExit, "KeyboardInterrupt": KeyboardInterrupt}[HOW](3)


class Box(DurableActor[list[str]]):
    def __init__(self):
        self.kill_in("__init__")

    def on_start(self):
        self.kill_in("on_start")

    def initial_state(self):
        self.kill_in("initial_state")
        return []

    def kill_in(self, place):
        if place == WHERE and self.key == "killer":
            kill()

    async def take(self, text: str, seconds: float) -> None:
        if seconds:
            await asyncio.sleep(seconds)
        if text == "bad":
            if WHERE == "task":
                await asyncio.create_task(self._kill_soon())
            self.kill_in("handler")
        self.state.append(text)

    async def _kill_soon(self):
        kill()

    def plan(self) -> None:
        self.remind("bad", 0, Box.take, "bad", 0)
        self.remind("good", 0.001, Box.take, "after", 0)


class HookedBox(Box, table="Box"):
    def on_letter_failed(self, letter, error):
        with open(OPTIONS["log"]) as log:
            if len(log.read()) < OPTIONS["hook"]:  # the number of deaths, with the handler's
                kill()
        self.state.append(f"{letter.args[0]} {letter.attempts} {type(error).__name__}")
        return True


SERVED = HookedBox if "hook" in OPTIONS else Box


class Poster(DurableActor[list[str]]):
    def post(self) -> None:
        if self.state:
            return
        self.state.append("posted")
        boxes = self.system.entities(SERVED)
        innocents = OPTIONS.get("innocents", 0)
        for number in range(innocents):
            boxes[number].tell(Box.take, "innocent", OPTIONS.get("innocent_seconds", 0.05))
        if OPTIONS.get("reminder"):
            boxes["killer"].tell(Box.plan)
            return
        for number in range(OPTIONS.get("before", 0)):
            boxes["killer"].tell(Box.take, str(number), 0)
        boxes["killer"].tell(Box.take, "bad", OPTIONS.get("killer_seconds", 0))
        if WHERE in ("handler", "task"):
            boxes["killer"].tell(Box.take, "after", 0)


async def post(system):
    await system.entities(Poster)[0].ask(Poster.post)


async def main(system):
    if system.cluster is None:
        await post(system)
        await system.store.checkpoint()
        system.entities(SERVED)
        while [each async for each in system.store.letters(Box) if each.kind != "failed"]:
            await asyncio.sleep(0.02)
        return
    system.entities(SERVED)
    system.entities(Poster)
    await system.cluster.settled(OPTIONS["nodes"])
    print("ready", flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        await post(system)


if __name__ == "__main__":
    options = {"store": Storage(OPTIONS["url"], **{"lease": 0.2} | OPTIONS.get("storage", {}))}
    if "cluster" in OPTIONS:
        options["cluster"] = Cluster(**OPTIONS["cluster"])
    reactor.run(main, processes=OPTIONS.get("processes", 0), top=False, **options)
