"""Whether the BMC answers the controller, and what it says of the node's power."""

from rackvet.api import (
    Action,
    CommonCause,
    Measure,
    NodeView,
    Outcomes,
    Status,
    check,
    ok,
    on_node,
    skip,
)
from rackvet_checks.bmc.access import Obstacle, Session
from rackvet_checks.bmc.probes import BMC_LOGIN, too_slow
from rackvet_checks.common.reporter import Reporter

OTHER_BMC_CHECKS = ("bmc.*", "!bmc.reachable")

ALL_SILENT = CommonCause(
    "no BMC answers; the likely cause is the controller's route to the management network",
    Action.CHECK_FABRIC,
    "BMCs do not all fail together. On the controller, check `ip route get` with a BMC's address, any firewall "
    "(TCP 443 for Redfish, UDP 623 for IPMI), and then the management switch.",
    min_nodes=3,
    min_share=1.0,
    node_status=Status.UNKNOWN,
    code="all-silent",
)

FIXES = {
    Obstacle.SILENT: "Until it does, nobody can power-cycle the node or open its console. Check the BMC's cable and "
    "switch port, and that its address is bmc_host. If the node is up, `sudo ipmitool mc reset cold` there restarts "
    "only the BMC; if the node is silent too, check the rack's power.",
    Obstacle.DENIED: "Correct bmc_user and bmc_password, and see that the account is enabled and may read. The login "
    "was tried once; more runs with a wrong password can lock the account.",
    Obstacle.UNTRUSTED: "No password was sent. Set bmc_ca_file to your CA's certificate, or to a file that holds the "
    "BMCs' own certificates. bmc_verify_tls=false turns the check off, and sends the password to whoever answers.",
    Obstacle.NAME: "Correct bmc_host in the inventory, or add the name to DNS or /etc/hosts on the controller.",
    Obstacle.SETTINGS: "Correct the node's bmc_ variables in the inventory.",
    Obstacle.NO_PASSWORD: "Set bmc_user in the inventory, and bmc_password there or RACKVET_BMC_PASSWORD in the "
    "environment.",
    Obstacle.NO_IPMITOOL: "Install ipmitool on the controller, or set bmc_protocol=redfish.",
    Obstacle.CIPHER: "Set bmc_ipmi_cipher to a suite that `ipmitool lan print` lists on the node.",
    Obstacle.CONTROLLER: "Check the controller's load, its firewall and its limit on open files, or lower --fanout.",
    Obstacle.BAD_ANSWER: "Check that bmc_host, bmc_port and bmc_protocol lead to the BMC. One that is restarting "
    "also answers like this for a few minutes.",
}


@check("bmc.reachable", probes=[BMC_LOGIN])
def reachable(node: NodeView) -> Outcomes:
    """The BMC answers the controller, by Redfish or IPMI, and tells the node's power state.

    A BMC that does not answer fails, since nobody could power-cycle the node [silent]; if none of three or more
    answers, the controller's route is blamed instead [all-silent]. One that takes a connection or answers a packet, but
    needs longer than the check's `timeout`, 25 seconds unless set, only warns [slow]. The password is tried once a run,
    and is sent only after the certificate is verified, unless bmc_verify_tls is false.

    It is unknown if the controller stalled or could not ask [controller], or for trouble with the login [denied], the
    certificate [untrusted], the name [name], the inventory [settings] [no-password], ipmitool [no-ipmitool], the
    cipher suite [cipher] or the answer [bad-answer].
    """
    if not node.has(BMC_LOGIN):
        yield skip("no bmc_host is set")
        return
    login = node.read(BMC_LOGIN)
    report = Reporter(Action.INSPECT_HARDWARE, explains=OTHER_BMC_CHECKS)
    if isinstance(login, Session):
        yield Measure(None, {"serial": login.serial, "bios": login.bios})
        yield ok(f"the BMC answers; power is {login.power}", observed=login.power)
    elif login.obstacle is Obstacle.SLOW:
        yield too_slow(explains=OTHER_BMC_CHECKS)
    elif login.obstacle is Obstacle.SILENT:
        summary, command = login.obstacle.value, on_node("sudo ipmitool lan print")
        advice = FIXES[login.obstacle]
        yield report.fail("silent", summary, advice, observed=login.detail, command=command, common_cause=ALL_SILENT)
    else:
        code = login.obstacle.name.lower().replace("_", "-")
        yield report.unknown(code, login.obstacle.value, FIXES[login.obstacle], observed=login.detail or None)
