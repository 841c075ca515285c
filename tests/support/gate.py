"""Making a simulated node the local one."""

import yaml

from rackvet_sim.cluster import declared


def as_local(node, **settings):
    """The environment in which rackvet takes this node for the machine that it runs on."""
    path = node.folder / "config.yml"
    site = {"host_vars": {"rackvet_sysroot": str(node.sysroot)}, "vars": declared(), "sudo": False}
    path.write_text(yaml.safe_dump(site | settings))
    return {"PATH": node.environment["PATH"], "RACKVET_CONFIG": str(path)}
