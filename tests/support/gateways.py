"""Real ClusterShell gateways, behind an sshd of their own, between the controller and a lab's nodes."""

import os
import socket
import sys
from pathlib import Path

from tests.support.sshd import Sshd

HERE = socket.gethostname().partition(".")[0]
_started = {}


def write_topology(text):
    """Into the folder that tests/collect/conftest.py names."""
    Path(os.environ["CLUSTERSHELL_CFGDIR"], "topology.conf").write_text(text)


def gateways_of(lab, options=""):
    """Starts gw1 and gw2, which last as long as the lab. The topology leads to all its nodes through gw1."""
    if lab in _started:
        return _started[lab]
    gateways = Sshd(lab.folder / "gateways", ["gw1", "gw2"], down=["gw-dead", "gw-silent"], options=options)
    _started[lab] = lab.enter_context(gateways)
    for name in ("gw1", "gw2"):
        set_gateway_login(gateways, name)
    own = gateways.client_config().replace("Host *", "Host gw*")
    lab.ssh_config.write_text(own + lab.ssh_config.read_text())
    write_topology(f"[routes]\n{HERE}: gw1\ngw1: {','.join(lab.addresses)}\n")
    return gateways


def set_gateway_login(gateways, name, **login):
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",  # for a python3 that has ClusterShell
        "CLUSTERSHELL_GW_LOG_DIR": gateways.folder,
    }
    gateways.set_login(name, environment=environment, **login)
