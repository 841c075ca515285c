"""Whether the node answers, and if not, whose fault that is."""

from rackvet.api import LOGIN, Action, CommonCause, NodeView, Outcomes, Trouble, check, ok
from rackvet_checks.common.reporter import Reporter

_NODE_IS_SILENT = {
    Trouble.REFUSED: "Nothing listens: the node is off or booting, or sshd (with srun, slurmd) has stopped.",
    Trouble.NO_ROUTE: "The node is off, or its management link is down.",
    Trouble.TIMEOUT: "The node is off, frozen or cut off, or its logins hang on a home folder or directory service.",
}
_OUR_TROUBLE = {
    Trouble.NAME: "Check the spelling and DNS, or give the address as `ansible_host` in the inventory.",
    Trouble.DENIED: "rackvet logs in by key and never prompts. Check the user and key in ssh_config or the inventory; "
    "cron has no ssh-agent. Slurm's pam_slurm_adopt refuses a user who has no job on the node: log in as root, or as "
    "an account that pam_access exempts.",
    Trouble.UNKNOWN_KEY: "Run `ssh {node}` once, and accept the key if its fingerprint is the one that "
    "`ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub` shows on the node's console.",
    Trouble.CHANGED_KEY: "Nothing was sent to it. If the node was reinstalled, remove the old key from known_hosts "
    "with `ssh-keygen -R {node}` and log in once. If not, find out who is answering at its address.",
    Trouble.DROPPED: "The node may be rebooting, or sshd is throttling logins (MaxStartups): try a lower --fanout.",
    Trouble.JUMP_HOST: "The login failed before it reached the node. Log in to the jump host or proxy by hand.",
    Trouble.NO_SCRIPT: "The login has to be able to run /bin/sh and coreutils, and to write to /dev/shm or /tmp.",
    Trouble.CONTROLLER: "The node was not reached, so this says nothing about it. Mend it on this machine.",
}
_ALL_SILENT = CommonCause(
    "no node answers; likely cause: the controller's route to them, or the rack's power",
    Action.FIX_CONFIG,
    "Check this machine's network and the SSH port in its settings before you touch a node.",
    min_nodes=4,
    min_share=1.0,
    code="all-silent",
)


@check("node.reachable", probes=[LOGIN])
def reachable(node: NodeView) -> Outcomes:
    """The node accepts a login and runs the probes.

    A refused connection, no route or a time-out fails [no-answer], and the checks that needed the login are skipped;
    its BMC is still asked. If no node answers, that is one finding [all-silent].

    Other trouble is unknown, because it says nothing about the node's health: a name that does not resolve [name], a
    refused login [denied], an unknown [unknown-key] or changed [changed-key] host key, a dropped connection [dropped],
    a failed jump host [jump-host], a login that cannot run the probes [no-script], and trouble on the controller
    [controller].
    """
    login = node.read(LOGIN)
    report = Reporter(Action.INSPECT_HARDWARE, observed=login.detail, command="ssh -v {node} true", explains=("*",))
    if login.trouble in _NODE_IS_SILENT:
        summary = f"the node does not answer: {login.trouble.value}"
        advice = f"{_NODE_IS_SILENT[login.trouble]} Look at the power state and console through its BMC."
        ask_its_bmc = "rackvet run audit -w {node} --only 'bmc.*'"
        yield report.fail(
            "no-answer", summary, advice, command=ask_its_bmc, see_also=("bmc.reachable",), common_cause=_ALL_SILENT
        )
    elif login.trouble:
        code, summary = login.trouble.name.lower().replace("_", "-"), f"could not check the node: {login.trouble.value}"
        yield report.unknown(code, summary, _OUR_TROUBLE[login.trouble], explains=("*", "!bmc.*"))
    yield ok("the node answers")
