"""A `system` fixture that records its crashes, for the test modules that import both names."""

import pytest

from reactor import System


@pytest.fixture
def crashes(logs):
    """The crashes so far. The test must take each one out."""
    logs.take("crashed in")
    found = []
    yield found
    assert found == []


@pytest.fixture
def system(crashes, loop_factory):
    return System(on_crash=crashes.append)
