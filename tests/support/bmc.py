"""The BMC checks, judged together."""

from rackvet_checks.bmc.events import events
from rackvet_checks.bmc.power import power
from rackvet_checks.bmc.reachable import reachable
from rackvet_checks.bmc.sensors import sensors
from tests.support.judging import judge
from tests.support.redfish import ask

CHECKS = (reachable, sensors, power, events)


def audit(bmc, **how):
    node = ask(bmc, *CHECKS, **how)
    return [result for check in CHECKS for result in judge(check, node)]


def problems(results):
    return {(result.check, result.status.value, result.subject) for result in results if result.status.is_problem}
