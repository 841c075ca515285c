import pytest

from tests.support.commands import installed, rackvet
from tests.support.required import capture, capture_path


def outcome(*arguments):
    report = rackvet("inspect", *arguments, "--format", "json").json
    return report["verdict"], [(result["check"], result["status"], result["summary"]) for result in report["results"]]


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
    "cr": lambda text: text.replace("\n", "\r"),
    "hard spaces": lambda text: text.replace(" ", "\xa0"),
    "ticket": lambda text: f"```console\ndgx03:~ # tool\n{text}\ndgx03:~ #\n\ndgx03$ exit\n```\n",
    "bom": lambda text: "\ufeff" + text,
    "prompts": lambda text: f"\n(base) ops@dgx03:~$ sudo tool -x\n[sudo] password for ops: \n{text}\nops@dgx03:~$ ",
    "root prompt": lambda text: f"[root@dgx03 ~]# tool\n{text}",
    "colour": lambda text: "".join(f"\x1b[32m{line}\x1b[0m\n" for line in text.splitlines()),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("probe", "name"),
    [
        ("kernel-log", "kernel/dmesg-oom-killer.log"),
        ("nvidia-smi", "nvidia-smi-xml/mocknvml-gb200-lost.xml"),
        ("dcgm-diag", "dcgmi-diag/v2-r1-pass.json"),
        ("nvidia-topo", "nvidia-smi-topo/h100-8gpu-nv18.txt"),
        ("nvlink-status", "nvidia-smi-nvlink/status-v100-inactive-links.txt"),
        ("smartctl", "smartctl/nvme-spare-zero-but-passed.json"),
    ],
)
def test_what_a_terminal_or_editor_adds_changes_nothing(tmp_path, probe, name):
    clean = outcome(f"{probe}={capture_path(name)}")
    assert clean[0] != "unknown"
    for how, saved in AS_SAVED.items():
        (tmp_path / "pasted").write_bytes(saved(capture(name)).encode())
        assert outcome(f"{probe}={tmp_path / 'pasted'}") == clean, how


@pytest.mark.parametrize("content", ["", "total 4\n-rw-r--r-- 1 ops ops 0 notes\n", "<nvidia_smi_log><gpu id="])
def test_the_wrong_or_cut_output_is_unknown_and_names_the_command(tmp_path, content):
    (tmp_path / "smi").write_text(content)
    done = rackvet("inspect", f"nvidia-smi={tmp_path / 'smi'}", "--format", "json")
    (finding,) = done.json["findings"]
    assert (done.code, finding["status"]) == (3, "unknown")
    assert "nvidia-smi -q -x" in finding["advice"]


@pytest.mark.slow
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
        ("dmesg.txt", "No such file"),
        ("utf16", "UTF-16"),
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
