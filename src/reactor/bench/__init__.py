"""`reactor bench`: named workloads, timed for Reactor and its baselines side by side."""

from reactor.bench._catalogue import workloads
from reactor.bench._model import BenchError, Contender, Sample, Settings, Workload
from reactor.bench._runner import add_arguments, run

__all__ = [
    "BenchError",
    "Contender",
    "Sample",
    "Settings",
    "Workload",
    "add_arguments",
    "run",
    "workloads",
]
