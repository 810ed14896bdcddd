"""`reactor bench` with outside peers added, and its load generated in C. Takes the same options.

Needs a C compiler, Erlang (`erlang-base`) and the extra `bench`. It names any peer that is missing.
"""

import argparse
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from reactor import TransportError, bench
from reactor.bench import Sample, sockets

HERE = Path(__file__).parent


def sample_from(*command):
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True)
    return Sample(*map(float, done.stdout.split()))


def c_server(built, shape, load, settings):
    return sockets.measure_echo([str(built / "echo_server")], shape, settings.seconds, load)


def erlang(built, workload, settings):
    """The better of one scheduler and one per core."""
    run = (
        "-noshell",
        "-pa",
        built,
        "-run",
        "peer_bench",
        "main",
        workload,
        f"{settings.seconds:f}",
    )
    samples = [sample_from("erl", *schedulers, *run) for schedulers in (("+S", "1"), ())]
    return max(samples, key=lambda sample: sample.value)


def python_peer(peer, workload, settings):
    return sample_from(sys.executable, HERE / "python_peers.py", peer, workload, settings.seconds)


def workloads_with_peers(built):
    for program in ("echo_server", "echo_load"):
        subprocess.run(["cc", "-O2", "-o", built / program, HERE / f"{program}.c"], check=True)
    load = partial(sample_from, built / "echo_load")
    workloads = bench.workloads(load)
    for shape in sockets.ECHO_SHAPES:
        workloads[shape].contenders["C epoll"] = partial(c_server, built, shape, load)

    if shutil.which("erlc"):
        subprocess.run(["erlc", "-o", built, HERE / "peer_bench.erl"], check=True)
        for name in ("ask", "ask-chain", "tell", "ring", "spawn"):
            workloads[name].contenders["Erlang"] = partial(erlang, built, name)
    else:
        print("left out: Erlang (erlc is not on PATH)", file=sys.stderr)

    peers = ("pykka", "xoscar")
    if all(map(importlib.util.find_spec, peers)):
        for name in ("ask", "tell"):
            for peer in peers:
                workloads[name].contenders[peer] = partial(python_peer, peer, name)
    else:
        print("left out: Pykka and xoscar (pip install '.[bench]')", file=sys.stderr)
    return workloads


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    bench.add_arguments(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as built:
        try:
            bench.run(workloads_with_peers(Path(built)), arguments)
        except (bench.BenchError, TransportError) as error:
            sys.exit(str(error))
