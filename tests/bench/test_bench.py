"""`reactor bench` works and checks its results. Nothing here asserts a speed."""

import asyncio
import json
import socket
import threading

import pytest

from reactor import bench, compiled
from reactor.bench import actors
from tests.support import Counter, python

BRIEF = ["-m", "reactor", "bench", "--seconds", "0.02", "--rounds", "1"]


@pytest.mark.tooling
@pytest.mark.parametrize("name", bench.workloads())
def test_each_workload_reports_each_contender(name):
    done = python(*BRIEF, "--json", "--transport", "nio", name)
    missing = bench.workloads()[name].left_out
    notes = "".join(f"left out of {name}: {peer} (pip install {peer})\n" for peer in missing)
    assert done.stderr == f"{notes}[1/1] {name}\n"
    report = json.loads(done.stdout)
    assert (report["transport"], report["compiled"]) == ("nio", compiled)
    [workload] = report["workloads"]
    ours, *baselines = workload["contenders"].values()
    assert list(workload["contenders"]) == list(bench.workloads()[name].contenders)
    assert baselines
    assert all(baseline["ratio"] > 0 for baseline in baselines)
    if name.startswith(("ask", "echo")) and name != "ask-keywords":
        assert 0 < ours["p50_us"] <= ours["p99_us"]
    if name in ("idle-actor", "idle-connection") and compiled:
        assert 100 < ours["value"] <= {"idle-actor": 600, "idle-connection": 2048}[name]


@pytest.mark.tooling
def test_workloads_check_their_results_at_ten_times_the_size():
    names = ["tell", "ring", "fan-in", "fork-join", "batches", "publish", "gather"]
    report = json.loads(python(*BRIEF, "--json", "--scale", "10", *names).stdout)
    assert (report["scale"], [each["name"] for each in report["workloads"]]) == (10, names)


@pytest.mark.tooling
def test_the_store_is_timed_on_postgresql_and_leaves_nothing_there(server, monkeypatch):
    monkeypatch.setenv("REACTOR_BENCH_POSTGRES", f" {server.url}\n")
    [workload] = json.loads(python(*BRIEF, "--json", "pg-table").stdout)["workloads"]
    assert list(workload["contenders"]) == ["reactor", "asyncpg"]
    left = f"""
        SELECT nspname FROM pg_namespace WHERE nspname ^@ 'reactor_bench'
        UNION SELECT tablename FROM pg_tables WHERE schemaname = '{server.schema}'
    """
    assert asyncio.run(server.execute(left)) == []


def test_the_table_has_ratios_to_both_baselines():
    rows = [line.split() for line in python(*BRIEF, "ASK").stdout.splitlines()]
    assert [row[0] for row in rows if len(row) == 5 and row[2].endswith("x")] == [
        "asyncio",
        "uvloop",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nope"], "no workload is called 'nope'; there are ask,"),
        (["--transport", "nope"], "'nope' (transport=) is not installed"),
        (["--rounds", "0"], "must be positive"),
    ],
)
def test_a_bad_request_is_explained(arguments, cause):
    done = python(*BRIEF, *arguments)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_a_wrong_result_fails_the_benchmark(monkeypatch):
    monkeypatch.setattr(actors.Counter, "__init__", lambda self: Counter.__init__(self, 1))
    with pytest.raises(bench.BenchError, match="wrong result"):
        bench.workloads()["ask"].contenders["reactor"](bench.Settings(0.01, "nio"))


def test_a_wrong_echo_fails_the_benchmark():
    def garble():
        with listener.accept()[0] as sock:
            sock.sendall(bytes(len(sock.recv(64))))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=garble)).start()
        with pytest.raises(bench.BenchError, match="differs"):
            bench.sockets.generate(listener.getsockname()[1], 1, 64, 0.01)
        server.join()
