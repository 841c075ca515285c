import os
from unittest import mock

import pytest
import yaml

from rackvet_sim.cluster import Cluster
from tests.support.commands import rackvet
from tests.support.kubernetes import running_kubernetes
from tests.support.offline import write
from tests.support.required import CHECKOUT

pytestmark = pytest.mark.slow

EXAMPLE = CHECKOUT / "examples/kubernetes/gated-job.yml"


@pytest.mark.parametrize(("fault", "code"), [(None, 0), ("nvlink-down", 1)])
def test_its_command_and_settings(tmp_path, fault, code):
    config_map, job = yaml.safe_load_all(EXAMPLE.read_text())
    cluster = Cluster.create(tmp_path, 1)
    if fault:
        cluster.plant("dgx01", fault)
    node = cluster.render("dgx01")
    container = job["spec"]["template"]["spec"]["initContainers"][0]
    (tmp_path / "host").mkdir()
    for mount in (mount for mount in container["volumeMounts"] if mount["mountPath"].startswith("/host/")):
        (tmp_path / mount["mountPath"][1:]).symlink_to(node.sysroot / mount["name"])
    settings = write(tmp_path / "config.yml", config_map["data"]["config.yml"].replace("/host", f"{tmp_path}/host"))
    with mock.patch.dict(os.environ, node.environment):
        done = rackvet(*container["command"][1:], "--budget=2m", "--config", settings)
    assert (done.code, done.out.split(": ")[1]) == (code, "fail" if fault else "pass")


def test_a_real_api_server_accepts_it():
    with running_kubernetes(nodes=1) as lab:
        lab.kubectl("create", "--validate=strict", "-f", str(EXAMPLE))
        assert "rackvet" in lab.kubectl("get", "job", "train", "-o", "jsonpath={..initContainers[0].command}").stdout
