import pytest

from tests.support.commands import installed, rackvet
from tests.support.required import capture, capture_path, captures_in

PROBES = {
    "dcgmi-diag": "dcgm-diag",
    "ib-sysfs": "ib-sysfs",
    "kernel": "kernel-log",
    "nccl-tests": "nccl-tests",
    "nvidia-smi-errors": "nvidia-smi",
    "nvidia-smi-nvlink": "nvlink-status",
    "nvidia-smi-topo": "nvidia-topo",
    "nvidia-smi-xml": "nvidia-smi",
    "smartctl": "smartctl",
}
PERSISTENCE_OFF = "warn gpu.settings fix-config"
# The verdict, then each finding's check and action. A capture that is not listed is healthy, and has to pass.
EXPECTED = {
    "dcgmi-diag/v2-r1-fail-warn.json": "warn dcgm.diag fix-config",
    "dcgmi-diag/v3-fail-broken-structure.json": "unknown dcgm.diag fix-config",
    "dcgmi-diag/v3.3.3-r2-table-a100-8gpu.txt": "unknown dcgm.diag fix-config",
    "dcgmi-diag/v3.3.9-runtime-error.json": "unknown dcgm.diag fix-config",
    "dcgmi-diag/v4.2.3-r1-fail-persistence-gb10.json": "warn dcgm.diag fix-config",
    "dcgmi-diag/v4.4.2-runtime-error.json": "unknown dcgm.diag fix-config",
    "dcgmi-diag/v4.4.2-text-then-json.txt": "unknown dcgm.diag fix-config",
    "dcgmi-diag/v4.5.2-r2-fail-and-pass-gb10.json": "warn dcgm.diag fix-config",
    "ib-sysfs/dgx-a100-rate-100-instead-of-200.txt": "fail ib.ports check-fabric",
    "ib-sysfs/dgx-a100-two-ports-stuck-init.txt": "fail ib.ports check-fabric",
    "ib-sysfs/procfs-hfi1-mlx4-mlx5.txt": "warn ib.ports check-fabric",
    "kernel/dmesg-T-xid119-gsp-timeout.log": "fail gpu.xid reset-gpu",
    "kernel/dmesg-decode-iso-xid13-43-storm.log": "warn gpu.xid check-application",
    "kernel/dmesg-oom-killer.log": "warn host.kernel check-application",
    "kernel/dmesg-xid149-xid154-nvlink5.log": "fail gpu.xid reset-gpu",
    "kernel/dmesg-xid79-sxid20034.log": "fail gpu.xid reboot",
    "kernel/syslog-ib-link-flaps.log": "unknown gpu.xid fix-config",
    "nccl-tests/h100-pair-16rank-init-failure.log": "fail nccl.all_reduce inspect-hardware",
    "nccl-tests/h100-pair-degraded-sci-notation.log": "warn nccl.all_reduce check-fabric",
    "nccl-tests/h100-pair-failure-then-ok.log": "fail nccl.all_reduce inspect-hardware nccl.all_reduce check-fabric",
    "nvidia-smi-errors/device-handle-unknown-error.txt": "fail gpu.count reboot",
    "nvidia-smi-errors/driver-library-mismatch.txt": "fail gpu.driver reboot",
    "nvidia-smi-nvlink/status-a100-all-links-inactive.txt": "fail nvlink.links inspect-hardware",
    "nvidia-smi-nvlink/status-h100-590-mig.txt": "unknown",  # no finding, but nothing to check either
    "nvidia-smi-nvlink/status-v100-inactive-links.txt": "fail nvlink.links inspect-hardware",
    "nvidia-smi-xml/a100-535-mig-trimmed.xml": "unknown gpu.count fix-config gpu.settings fix-config",
    "nvidia-smi-xml/a10g-1gpu-515.xml": PERSISTENCE_OFF,
    "nvidia-smi-xml/b200-8gpu-580.xml": PERSISTENCE_OFF,
    "nvidia-smi-xml/geforce-1gpu-418-no-doctype.xml": PERSISTENCE_OFF,
    "nvidia-smi-xml/mocknvml-gb200-fabric-degraded.xml": "fail nvlink.fabric check-fabric",
    "nvidia-smi-xml/mocknvml-gb200-lost.xml": "fail gpu.count reboot gpu.memory replace-hardware",
    "nvidia-smi-xml/t4-1gpu-515.xml": PERSISTENCE_OFF,
    "smartctl/nvme-health-read-failed.json": "unknown host.nvme fix-config",
    "smartctl/nvme-spare-zero-but-passed.json": "fail host.nvme replace-hardware",
}


def outcome(*arguments):
    done = rackvet("inspect", *arguments, "--format", "json")
    assert done.code == {"fail": 1, "unknown": 3}.get(done.json["verdict"], 0)
    found = dict.fromkeys(f"{finding['check']} {finding['action']}" for finding in done.json["findings"])
    return " ".join([done.json["verdict"], *found])


@pytest.mark.parametrize("folder", PROBES)
def test_every_capture_reads_as_its_manifest_says(folder):
    names = captures_in(folder)
    assert {name for name in EXPECTED if name.startswith(f"{folder}/")} <= names
    for name in names:
        profile = "dgx-a100" if name.startswith("ib-sysfs/dgx-a100") else "generic"
        found = outcome(f"{PROBES[folder]}={capture_path(name)}", "--profile", profile)
        assert found == EXPECTED.get(name, "pass"), name


@pytest.mark.parametrize(
    ("dcgm", "verdict", "findings"),
    [("v4.2.3-r1-fail-persistence-gb10", "warn", 1), ("v4.4.2-runtime-error", "unknown", 2)],
)
def test_persistence_mode_explains_a_complaint_of_dcgm_but_not_its_silence(dcgm, verdict, findings):
    smi, diag = capture_path("nvidia-smi-xml/t4-1gpu-515.xml"), capture_path(f"dcgmi-diag/{dcgm}.json")
    report = rackvet("inspect", f"nvidia-smi={smi}", f"dcgm-diag={diag}", "--format", "json").json
    assert (report["verdict"], len(report["findings"])) == (verdict, findings)
    assert report["findings"][-1]["check"] == "gpu.settings"


AS_SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "prompts": lambda text: f"\n(base) ops@dgx03:~$ sudo tool -x\n[sudo] password for ops: \n{text}\nops@dgx03:~$ ",
    "root prompt": lambda text: f"[root@dgx03 ~]# tool\n{text}",
    "colour": lambda text: "".join(f"\x1b[32m{line}\x1b[0m\n" for line in text.splitlines()),
}


@pytest.mark.parametrize("saved", AS_SAVED)
@pytest.mark.parametrize(
    "name",
    [
        "kernel/dmesg-xid79-sxid20034.log",
        "nvidia-smi-xml/mocknvml-gb200-lost.xml",
        "dcgmi-diag/v2-r1-pass.json",
        "nvidia-smi-topo/h100-8gpu-nv18.txt",
        "smartctl/nvme-spare-zero-but-passed.json",
    ],
)
def test_what_a_terminal_or_editor_adds_changes_nothing(tmp_path, name, saved):
    (tmp_path / "pasted").write_bytes(AS_SAVED[saved](capture(name)).encode())
    assert outcome(f"{PROBES[name.partition('/')[0]]}={tmp_path / 'pasted'}") == EXPECTED.get(name, "pass")


@pytest.mark.parametrize("content", ["", "total 4\n-rw-r--r-- 1 ops ops 0 notes\n", "<nvidia_smi_log><gpu id="])
def test_the_wrong_or_cut_output_is_unknown_and_names_the_command(tmp_path, content):
    (tmp_path / "smi").write_text(content)
    done = rackvet("inspect", f"nvidia-smi={tmp_path / 'smi'}", "--format", "json")
    (finding,) = done.json["findings"]
    assert (done.code, finding["status"]) == (3, "unknown")
    assert "nvidia-smi -q -x" in finding["advice"]


def test_stdin_and_only_the_checks_that_it_feeds():
    line = "[  912.100000] NVRM: Xid (PCI:0000:5c:00): 79, GPU has fallen off the bus.\n"
    done = installed("inspect", "kernel-log=-", "--format", "json", input=line)
    assert (done.code, done.json["findings"][0]["action"]) == (1, "reboot")
    assert set(done.json["checks"]) == {"gpu.xid", "nvswitch.errors", "host.kernel"}


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("kernel_log=x", "did you mean 'kernel-log'"),
        ("kernel-log=absent", "No such file"),
        ("dmesg.txt", "PROBE=FILE"),
        ("kernel-log=utf16", "UTF-16"),
        ("kernel-log=huge", "over the limit"),
    ],
)
def test_bad_usage(tmp_path, monkeypatch, argument, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "utf16").write_text("[ 1.0] text", encoding="utf-16")
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**30)
    done = rackvet("inspect", argument)
    assert (done.code, done.out) == (2, "")
    assert message in done.err
