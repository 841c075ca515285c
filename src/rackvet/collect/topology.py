"""The site's topology.conf, found and read as clush does it."""

import configparser
import socket
from pathlib import Path
from typing import Any

from ClusterShell.Defaults import config_paths
from ClusterShell.NodeSet import NodeSet, NodeSetException
from ClusterShell.NodeUtils import GroupResolverError, GroupSourceError
from ClusterShell.Propagation import PropagationTreeRouter
from ClusterShell.Topology import TopologyError, TopologyParser

from rackvet.model.errors import ConfigError


class Topology:
    def __init__(self) -> None:
        paths = config_paths("topology.conf")
        path = next((path for path in reversed(paths) if Path(path).exists()), None)
        if not path:
            raise ConfigError(f"the clush transport needs a topology.conf, and there is none at {', '.join(paths)}")
        self._root = socket.gethostname().partition(".")[0]
        try:
            self.tree = TopologyParser(path).tree(self._root)
        except (TopologyError, NodeSetException, GroupResolverError, GroupSourceError, UnicodeError) as error:
            cause = error.__context__ if isinstance(error.__context__, configparser.Error) else error  # has the line
            said = " ".join(str(cause).split())
            raise ConfigError(f"{path}: {said}; it needs [routes] that start at {self._root}") from None
        self._routes = PropagationTreeRouter(self._root, self.tree).table

    def gateways_to(self, node: str) -> list[str]:
        """The first hops that lead to it; none for a node that is reached directly."""
        return next((list(gateways) for behind, gateways in self._routes if node in behind), [])

    def router_through(self, gateway: str) -> Any:
        """One that knows no other first hop."""
        router = PropagationTreeRouter(self._root, self.tree)
        for _, gateways in self._routes:
            router.mark_unreachable(gateways - NodeSet(gateway))
        return router
