"""Random transactions under conflicts, kills and database cuts, checked against a model.

`STORE_MODEL_SEEDS=100` tries that many seeds in place of one.
"""

import asyncio
import os
import random
import signal
import sys
from collections import Counter

import pytest

from tests.store.model import IN_MEMORY, OPERATIONS, STORED, TOLD, operations, surviving
from tests.store.support import SqliteDatabase
from tests.support import ROOT

FAULTS = ["kill", "cut", "kill", "none"]


async def cut(db):
    """Take the database away from the program for a moment."""
    if isinstance(db, SqliteDatabase):
        async with db.stalled():
            await asyncio.sleep(0.05)
    else:
        await db.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_locks"
            " WHERE locktype = 'advisory' AND pid <> pg_backend_pid()"
        )


async def run_round(db, journal, seed, number, processes):
    """Run the program under this round's fault, and return what it reported by operation."""
    fault, outcomes = FAULTS[number], {}
    moments = random.Random(f"{seed} {number}").sample(range(1, OPERATIONS // 2), 3)
    program = await asyncio.create_subprocess_exec(
        *map(str, [sys.executable, ROOT / "tests/store/model.py", db.url, journal]),
        *map(str, [seed, number, processes]),
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        async for line in program.stdout:
            name, outcome = line.decode().strip().split(" ", 1)
            outcomes[name] = outcome
            if fault == "kill" and len(outcomes) == moments[0]:
                os.killpg(program.pid, signal.SIGKILL)
            elif fault == "cut" and len(outcomes) in moments:
                await cut(db)
    except BaseException:
        os.killpg(program.pid, signal.SIGKILL)
        raise
    finally:
        status = await program.wait()
    assert fault == "kill" or status == 0
    return outcomes


@pytest.mark.parametrize("seed", range(int(os.environ.get("STORE_MODEL_SEEDS", 1))))
@pytest.mark.parametrize("processes", [0, pytest.param(2, marks=pytest.mark.tooling)])
def test_every_transaction_takes_effect_once_or_not_at_all(db, tmp_path, seed, processes):
    async def run():
        rounds = [await run_round(db, journal, seed, n, processes) for n in range(len(FAULTS))]
        for table in ("entity:Carrier", "reminder:Carrier", "entity:Visitor", "reminder:Visitor"):
            assert await db.rows(table) == []
        return rounds, await db.values("entity:Subject") + await db.values("table:marks")

    journal = tmp_path / "journal"
    rounds, records = asyncio.run(run())
    stored = Counter(mark for record in records for mark in record["marks"])
    noted = Counter(tuple(line.split()) for line in journal.read_text().splitlines())
    assert set(noted.values()) == {1}

    expected, allowed, required, commits = Counter(), set(), set(), 0
    for number, outcomes in enumerate(rounds):
        for name, _, key, script in operations(seed, number):
            steps, outcome = surviving(script), outcomes.get(name, "unknown")
            is_committed = f"{name}/done" in stored
            if FAULTS[number] != "kill":  # a short cut only delays it
                assert is_committed == (steps is not None), (name, outcome, script)
            assert outcome.split()[0] in ("unknown", "committed" if is_committed else "failed")
            commits += is_committed
            for kind, mark, _ in steps if is_committed else ():
                if kind in STORED:
                    expected[mark] += 1
                elif kind in IN_MEMORY:
                    allowed.add((kind, mark))
                may_be_lost = FAULTS[number] == "kill" or (kind == "timer" and key < TOLD)
                if kind == "ask" or (kind in IN_MEMORY and not may_be_lost):
                    required.add((kind, mark))
    assert stored == expected
    assert required <= set(noted)
    assert {each for each in noted if each[0] != "ask"} <= allowed
    assert commits > OPERATIONS
