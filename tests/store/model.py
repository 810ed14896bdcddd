"""A program that runs random transactions, and the model that says what each of them must leave.

A script is a tree of steps. Each step that has an effect leaves its own mark, so the stored data
and the journal show exactly which steps took effect, and how often.

Run as `python model.py URL JOURNAL SEED ROUND PROCESSES`. It prints each operation's outcome.
"""

import asyncio
import contextlib
import copy
import itertools
import logging
import os
import random
import sys

import msgspec

import reactor
from reactor import Actor
from reactor.store import CommitUnknown, DurableActor, Storage, StoreError

ENTITIES, RECORDS, OPERATIONS, IN_FLIGHT = 6, 3, 60, 12
TOLD = 3  # so many entities get tells. One that raises restarts them, which ends their timers
STORED = [
    "state",
    "record",
    "letter",
    "reminder",
    "cleared",
]  # exactly once if committed, else never
IN_MEMORY = ["tell", "timer"]  # the same, but a kill may lose them
EFFECTS = [*STORED, *IN_MEMORY, "ask"]  # an ask is not rolled back, and is never made twice


class Planned(Exception):
    """The exception that a script's `raise` step raises."""


def operations(seed, round_number):
    """Yield each operation's name, how it is started, its entity's key and its script."""
    chance = random.Random(f"{seed} {round_number}")
    for number in range(OPERATIONS):
        name, marks = f"{round_number}.{number}", itertools.count()
        way = chance.choice(["ask", "once", "tell", "procedure"])
        script = [("record", f"{name}/done", 0), *new_steps(chance, name, marks, way, 0)]
        if chance.random() < 0.3:  # it then has no conflicts, and shares its entity's commits
            script = [("letter", f"{name}/done", 0), *new_steps(chance, name, marks, way, 2)]
        yield name, way, chance.randrange(TOLD if way == "tell" else ENTITIES), script


def new_steps(chance, name, marks, way, depth):
    own = ["state", "reminder", "timer"]
    effects = [each for each in EFFECTS if way != "procedure" or each not in own]
    steps = []
    for _ in range(chance.randint(1, 4)):
        kind = chance.choice([*effects, "pause"] * 3 + ["gather", "savepoint"] * 4 * (depth < 2))
        if chance.random() < 0.07:
            steps.append(("raise", None, None))
        elif kind == "gather":
            branches = [new_steps(chance, name, marks, way, 2) for _ in range(2)]
            steps.append((kind, None, branches))
        elif kind == "savepoint":
            steps.append((kind, None, new_steps(chance, name, marks, way, depth + 1)))
        else:
            steps.append((kind, f"{name}/{next(marks)}", chance.randrange(ENTITIES)))
    return steps


def surviving(script):
    """The model: the steps that a commit keeps, or None if the script raises."""
    kept = []
    for step in script:
        kind, _, argument = step
        if kind == "savepoint":
            kept += surviving(argument) or []
        elif kind == "gather":
            branches = [surviving(each) for each in argument]
            if None in branches:
                return None
            kept += itertools.chain(*branches)
        elif kind == "raise":
            return None
        elif kind != "pause":
            kept.append(step)
    return kept


class Marks(msgspec.Struct):
    marks: list[str] = []


class Journal(Actor):
    """Stands for the outside world: what it writes cannot be undone."""

    def __init__(self, path):
        self.descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(self, kind, mark):
        os.write(self.descriptor, f"{kind} {mark}\n".encode())


class Subject(DurableActor[Marks]):
    async def perform(self, script) -> None:
        await perform(self.system, self, list(script))

    def mark(self, mark: str) -> None:
        self.state.marks.append(mark)

    def ring(self, mark: str) -> None:
        self.system.lookup("journal").tell(Journal.note, "timer", mark)


class Carrier(DurableActor[Marks], expire_after=3600):
    """Carries one mark to a subject, and clears itself. Its other reminder must never fire."""

    def take(self, mark: str, key: int) -> None:
        self.state.marks.append(mark)
        self.remind("pass on", 0, Carrier.pass_on, key)
        self.remind("again", 3600, Carrier.pass_on, key)

    def pass_on(self, key: int) -> None:
        for mark in self.state.marks:
            self.system.entities(Subject)[key].tell(Subject.mark, mark)
        self.clear_state()


class Visitor(DurableActor[Marks], expire_after=0.05):
    """Expires soon after each visit, and must leave no row or reminder behind."""

    def visit(self) -> None:
        self.state.marks.append("here")
        self.remind("never", 3600, Visitor.visit)


async def perform(system, actor, script):
    journal = system.lookup("journal")
    while script:
        kind, mark, argument = script.pop(0)  # so a redo needs its argument back
        if kind == "raise":
            raise Planned
        if kind == "gather":
            await asyncio.gather(*(perform(system, actor, each) for each in argument))
        elif kind == "savepoint":
            with contextlib.suppress(Planned):
                await system.store.call(perform, system, actor, argument)
        elif kind == "state":
            actor.state.marks.append(mark)
        elif kind == "record":
            record = await system.store.table("marks", Marks).get(argument % RECORDS)
            record.marks.append(mark)
        elif kind == "letter":
            system.entities(Subject)[argument].tell(Subject.mark, mark)
        elif kind == "cleared":
            system.entities(Carrier)[argument % 2].tell(Carrier.take, mark, argument)
            system.entities(Visitor)[argument].tell(Visitor.visit)
        elif kind == "reminder":
            actor.remind(mark, 0.001 * argument, Subject.mark, mark)
        elif kind == "timer":
            actor.after(0, Subject.ring, mark)
        elif kind == "tell":
            journal.tell(Journal.note, kind, mark)
        elif kind == "ask":
            await journal.ask(Journal.note, kind, mark)
        else:
            await asyncio.sleep(0.0005 * argument)


async def run_round(system, path, seed, round_number):
    async def start(name, way, key, script):
        async with in_flight:
            try:
                if way == "tell":
                    subjects[key].tell(Subject.perform, script)
                    return
                if way == "ask":
                    await subjects[key].ask(Subject.perform, script)
                elif way == "once":
                    await subjects[key].once(name).ask(Subject.perform, copy.deepcopy(script))
                    await subjects[key].once(name).ask(Subject.perform, script)
                else:
                    await system.store.call(perform, system, None, script)
                outcome = "committed"
            except (Planned, StoreError) as error:
                outcome = "unknown" if isinstance(error, CommitUnknown) else "failed"
                outcome += f" {type(error).__name__} {error}".replace("\n", " ")
            os.write(1, f"{name} {outcome}\n".encode())  # whole, even if it is killed

    async def has_committed(name):
        records = [each async for each in system.store.table("marks", Marks).scan()]
        records += [each async for each in system.store.scan(Subject)]
        return any(f"{name}/done" in record.marks for _, record in records)

    async def create_records():
        table = system.store.table("marks", Marks)
        for key in range(RECORDS):
            await table.put(key, await table.get(key, Marks()))

    system.spawn(Journal, path, name="journal")
    subjects, in_flight = system.entities(Subject), asyncio.Semaphore(IN_FLIGHT)
    for cls in (Carrier, Visitor):
        system.entities(cls)
    await system.store.call(create_records)
    for name, way, key, script in operations(seed, round_number - 1) if round_number else ():
        if way == "once" and await has_committed(name):  # even if a kill has lost its answer
            await subjects[key].once(name).ask(Subject.perform, script)
    await asyncio.gather(*(start(*each) for each in operations(seed, round_number)))
    for key in range(ENTITIES):  # behind the tells
        await subjects[key].ask(Subject.perform, [("pause", None, 10)])
    for cls in (Subject, Carrier, Visitor, Subject):
        while [each async for each in system.store.letters(cls)]:
            await asyncio.sleep(0.01)


if __name__ == "__main__":
    from tests.store import model as store_model  # workers import the classes under this name

    url, path, seed, round_number, processes = sys.argv[1:]
    logging.disable()
    reactor.run(
        lambda system: store_model.run_round(system, path, int(seed), int(round_number)),
        store=Storage(url, lease=0.3, backoff=0.01),
        processes=int(processes),
    )
