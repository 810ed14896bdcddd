"""Tools for testing actors. `reactor.testing.plugin` gives them to pytest as fixtures."""

from reactor.net import MemoryChannel
from reactor.testing._entity_probe import EntityProbe
from reactor.testing._loop import Clock, IdleAwareLoop, run_until_idle
from reactor.testing._probe import Call, CallChecks, Probe
from reactor.testing._restart import Restarter

__all__ = [
    "Call",
    "CallChecks",
    "Clock",
    "EntityProbe",
    "IdleAwareLoop",
    "MemoryChannel",
    "Probe",
    "Restarter",
    "run_until_idle",
]
