from rackvet_checks.host.reboot import reboot
from tests.support.judging import judge, only, remembered, view


def test_a_new_boot_id_warns_once():
    memory, seen = None, []
    for boot_id in ("a", "a", None, "b", "b"):
        node = view({}, boot_id=boot_id, uptime=90, remembered=memory)
        seen.append(only(judge(reboot, node)).status.value)
        memory = remembered(reboot, node) or memory
    assert seen == ["skip", "pass", "unknown", "warn", "pass"]
