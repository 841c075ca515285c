"""Probes that run on the controller."""

import threading

from rackvet.collect.collector import Collector
from rackvet.model.node import Node
from rackvet.model.probe import Evidence, Probe


def test_one_that_waits_for_a_probe_on_the_node_is_not_run_and_says_why():
    def asking(name, **options):
        return Probe(name, "ask", str, fetch=lambda request: Evidence("ask", "answer"), **options)

    probes = [asking("waits", after=Probe("on-node", "true", str)), asking("other")]
    evidence = Collector(None, sudo=False, cancelled=threading.Event()).collect(Node("n1"), probes)
    assert "`after` has to be a probe with `fetch`" in evidence["waits"].not_run
    assert evidence["other"].stdout == "answer"
