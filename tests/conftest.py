"""The conformance suite's harness, on a fixed list of transports so that a missing one fails."""

import pytest
from hypothesis import HealthCheck, settings

from reactor.testing.conformance.harness import *  # noqa: F403
from support import TRANSPORTS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session):
    options = session.config.option
    options.reactor_transports = options.reactor_transports or TRANSPORTS
