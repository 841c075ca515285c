import itertools
from contextlib import ExitStack

import pytest

from rackvet_sim.cluster import Cluster
from rackvet_sim.redfish_tree import resources
from tests.support.redfish import TreeServer


@pytest.fixture
def serve(tmp_path):
    """Starts a server for a tree of resources."""
    numbers = itertools.count()
    with ExitStack() as stack:
        yield lambda tree, **how: stack.enter_context(TreeServer(tmp_path / f"bmc{next(numbers)}", tree, **how))


@pytest.fixture
def tree(tmp_path):
    """A healthy simulated DGX H100's resources, for a test to change."""
    return resources(Cluster.create(tmp_path / "cluster", 1).node("dgx01"))
