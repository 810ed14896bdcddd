import pytest

from tests.placements.support import Placement

PLACES = ["thread", "other-thread", "worker", "node", "durable", "durable-node"]


@pytest.fixture(params=PLACES)
def placement(request):
    return Placement(request.param, request)
