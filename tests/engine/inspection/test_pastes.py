"""Output as people paste it: in other forms, cut, several commands at once, and from several nodes."""

import re
import textwrap

import pytest

from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from tests.support.commands import rackvet
from tests.support.judging import view
from tests.support.pastes import DATA, DCGM, IBSTAT, LINKS, QUERY, ROWS, TABLE, XID, inspected, passes, pasted, problems

GPU_2 = ("fail", "dcgm.diag/cuda-failed", "GPU 2")
GPU_5 = ("fail", "nvlink.links/links-down", "GPU 5")
LOST = ("fail", "gpu.xid/off-the-bus", "GPU 0000:5c:00.0")
PORT_DOWN = IBSTAT.replace("State: Active", "State: Down", 1).replace("LinkUp", "Polling", 1)
DEAD_ROW = """\
|   5  ERR!                On   | 00000000:9A:00.0 Off |                 ERR! |
|ERR!  ERR! ERR!    ERR! / ERR! |      0MiB / 81559MiB |    ERR!      Default |
"""


def with_value(key, value, text=QUERY):
    return re.sub(rf"(?m)^( *{key} +: ).*", rf"\g<1>{value}", text, count=1)


def labelled(label, text):
    return "".join(f"{label}: {line}\n" for line in text.splitlines())


def test_the_text_gives_the_record_of_the_xml():
    text, xml = (
        view({"nvidia-smi": t}).read(NVIDIA_SMI) for t in (QUERY, (DATA / "h200/nvidia-smi-q-x.xml").read_text())
    )
    (ours,), (theirs,) = text.gpus, xml.gpus
    assert ours.power.draw == 78.77
    assert (text.driver, text.cuda, text.attached) == (xml.driver, xml.cuda, xml.attached)
    assert {name for name, value in vars(ours).items() if value != vars(theirs)[name]} <= {"power", "thermal"}
    assert (ours.power.limit, ours.thermal.margin_slowdown) == (theirs.power.limit, theirs.thermal.margin_slowdown)
    assert view({"nvidia-smi": re.sub(r"(?m)^ +", "", QUERY)}).read(NVIDIA_SMI) == text


@pytest.mark.slow
def test_text_and_xml_give_the_same_verdicts_and_the_table_claims_less():
    text, xml, table = (inspected(DATA / "h200" / f"nvidia-smi{end}") for end in ("-q.txt", "-q-x.xml", "-busy.txt"))
    assert [(r["check"], r["status"]) for r in text["results"]] == [(r["check"], r["status"]) for r in xml["results"]]
    assert (table["verdict"], passes(table)) == ("pass", {"gpu.driver", "gpu.count", "gpu.settings"})
    assert table["unsettled"][0]["command"] == "nvidia-smi -q"
    assert {"gpu.memory", "gpu.recovery", "gpu.throttle"} < set(table["unsettled"][0]["checks"])


def test_several_commands_in_a_ticket(tmp_path):
    ticket = (
        f"Hi, see:\n```\nops@dgx03:~$ sudo dmesg\n{XID}ops@dgx03:~$ uptime\n up 3 days\n```\nand\n"
        f"{textwrap.indent(DCGM, '    ')}{textwrap.indent(TABLE, '> ')}{IBSTAT}"
        f"# nvidia-smi nvlink -s\n{LINKS}\n{ROWS}Thanks"
    )
    report = pasted(tmp_path, "\ufeff" + ticket.replace("\n", "\x1b[0m\r\n"))
    assert problems(report) == {LOST, GPU_2, GPU_5}
    assert {"ib.ports", "gpu.settings", "nccl.all_reduce"} <= passes(report)
    assert [row["what"] for row in report["unrecognised"]] == ["the output of `uptime`"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (with_value("Remapping Failure Occurred", "Yes"), (), {("fail", "gpu.memory/remap-failed", "GPU 0")}),
        (
            "Remapped Rows\n Pending : No\nRemapped Rows\n Pending : Yes",
            (),
            {("fail", "gpu.memory/repair-pending", "GPU #2 of the excerpt")},
        ),
        (
            TABLE.replace("|   0  NV", "|   6  NV").replace("   0 |", "   2 |"),
            (),
            {("fail", "gpu.memory/uncorrected", "GPU 6")},
        ),
        (TABLE.replace("70W /", "ERR! /"), (), {("warn", "gpu.driver/reading-error", "GPU 0")}),
        (
            DEAD_ROW.replace("ERR! |\n|ERR!  ERR! ERR!    ERR! / ERR!", "On |\n| N/A 40C P0 70W / 700W").replace(
                "ERR!", "N/A"
            )
            + "|  5    3   0   0  |     12MiB /  9984MiB  | 16      2 |  1   0    1    0    0 |\n",
            (),
            {("fail", "gpu.memory/uncorrected", "GPU 5")},
        ),
        ("Volatile\n DRAM Uncorrectable : 2\n", (), {("fail", "gpu.memory/uncorrected", "GPU #1 of the excerpt")}),
        (
            "`HW Slowdown : Not Active\nHW Slowdown : Active` \n",
            (),
            {("fail", "gpu.throttle/hw-slowdown", "GPU #2 of the excerpt")},
        ),
        (
            "GPU 00000000:1B:00.0\n Fan Speed : GPU requires reset\n",
            (),
            {("fail", "gpu.recovery/needs-reset", "GPU 0000:1b:00.0")},
        ),
        (
            " GPU0 GPU1 CPU Affinity\nGPU0 X NV4 0-15\nGPU1 NV4 X 0-15\n\n GPU0 GPU1\nGPU0 X OK\nGPU1 OK X\n",
            (),
            set(),
        ),
        (DEAD_ROW, (), {("fail", "gpu.driver/reading-error", "GPU 5")}),
        (
            f"{QUERY}{TABLE}WARNING: infoROM is corrupted at gpu 0000:3B:00.0",
            (),
            {("warn", "gpu.driver/inforom", None)},
        ),
        (TABLE, ("--profile", "dgx-h100"), {("unknown", "gpu.count/no-evidence", None)}),
        (QUERY[: QUERY.index("700.00 W") + 2], (), set()),
        (re.sub(r"(?s) +Link 0.*Link 4", "Link 0: 25.781 GB/s\n…\nLink 4", LINKS), (), set()),
        (re.sub(r" +Link [234].*\n", "", LINKS), (), {GPU_5}),
        (
            PORT_DOWN,
            ("--profile", "dgx-h100"),
            {("fail", "ib.ports/down", "mlx5_0"), ("unknown", "ib.ports/no-evidence", None)},
        ),
        (
            IBSTAT[: IBSTAT.index("CA 'mlx5_1'")],
            ("--profile", "dgx-h100"),
            {("unknown", "ib.ports/no-evidence", None)},
        ),
        (DCGM[: DCGM.index("|     ")], (), {("unknown", "dcgm.diag/no-evidence", None)}),
        (
            "| Diagnostic | Result |\n| software | Fail |\n|   | GPU0: Pass |\n|   | GPU1: Fail |\n"
            "| Warning: GPU1 | Persistence Mode: Persistence mode for GPU 1   |\n|   | is disabled. |\n",
            (),
            {("warn", "dcgm.diag/persistence-off", "GPU 1")},
        ),
        (
            "| Diagnostic | Result |\n| Error | GPU 3 had uncorrectable memory errors and row  |\n"
            "|  |  remapping failed. |\n",
            (),
            {("fail", "dcgm.diag/beyond-repair", "GPU 3")},
        ),
        (
            "1b:00.0 3D controller: NVIDIA Corporation Device 2330 (rev ff)",
            (),
            {("fail", "pci.devices/off-the-bus", "GPU 0000:1b:00.0")},
        ),
        (
            "1b:00.0 3D controller: NVIDIA Corporation Device 2330\n\tRegion 2: Memory at <unassigned> (64-bit)\n",
            (),
            {("warn", "pci.devices/unmapped", "GPU 0000:1b:00.0")},
        ),
        (
            "00:1f.4 SMBus: Intel\n1b:00.0 3D controller: NVIDIA Corporation Device 2330 (rev a1)\n",
            ("--profile", "dgx-a100"),
            {("fail", "pci.devices/missing", None)},
        ),
        (
            "00:01.0 PCI bridge: A\n\tBus: primary=00, secondary=01, subordinate=04,\n"
            "02:00.0 PCI bridge: A\n\tBus: primary=02, secondary=03, subordinate=03,\n\tACSCtl:\tSrcValid+\n"
            "03:00.0 3D controller: NVIDIA X\n"
            "\tLnkCap:\tPort #0, Width x16, ASPM\n\tLnkSta:\tSpeed 2.5GT/s, Width x4 (d\n"
            "04:00.0 Infiniband controller: Mellanox X\n",
            (),
            {("warn", "pci.devices/acs", None), ("warn", "pci.devices/narrow", "GPU 0000:03:00.0")},
        ),
        ("RDMA_Write BW Test\n Completion with error at client\n", (), {("fail", "ib.write_bw/broke", None)}),
        ("$ ib_write_bw\n Port number 1 state is Down\n", (), {("fail", "ib.write_bw/broke", None)}),
        (
            "#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n 2 5000 0.04 0.04 2.6\n"
            " Failed to exchange data between server and clients\n",
            (),
            {("unknown", "ib.write_bw/no-evidence", None)},
        ),
        ("Couldn't init a GPU test: Error: unknown error\n", (), {("fail", "gpu.burn/breaks-off", None)}),
        (
            "".join(f"[1,0]<stdout>:{line}\n" for line in ROWS.replace("0 OK", "3 FAILED").splitlines()),
            (),
            {("fail", "nccl.all_reduce/wrong-results", None)},
        ),
        (IBSTAT.replace("Rate: 400", "Rate: 10", 1), (), {("warn", "ib.ports/far-slower", "mlx5_0")}),
        ("RDMA_Write BW Test\n", (), {("unknown", "ib.write_bw/no-evidence", None)}),
        (
            "#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n 65536 5000 92.42 92.40 0.17",
            ("--profile", "dgx-h100"),
            {("warn", "ib.write_bw/slow", None)},
        ),
        (
            "a:1:2 [0] NCCL INFO Channel 00 : 0 -> 8 [send] via NET/IB/0/GDRDMA\n"
            "b:1:2 [0] NCCL INFO Channel 00 : 8 -> 0 [send] via NET/IB/0\n",
            (),
            {("warn", "nccl.transport/no-gdrdma", None)},
        ),
    ],
    ids=lambda value: "" if isinstance(value, tuple) else "text" if isinstance(value, str) else str(sorted(value))[:60],
)
def test_an_excerpt_proves_its_faults_and_no_others(tmp_path, text, options, expected):
    assert problems(pasted(tmp_path, text, *options)) == expected


def test_a_filtered_log_passes_only_in_part(tmp_path):
    report = pasted(tmp_path, "$ dmesg | grep -i nvrm\n[    4.031853] NVRM: loading NVIDIA UNIX x86_64 Kernel Module\n")
    assert {result["summary"].endswith("in the part shown") for result in report["results"]} == {True}
    assert (report["unsettled"][0]["command"], report["unsettled"][0]["given_in_part"]) == ("dmesg", True)


@pytest.mark.parametrize("tool", ["clush", "srun", "dshbak", "prompts", "files"])
def test_nodes_are_told_apart_and_compared(tmp_path, tool):
    texts = {f"dgx0{n}": IBSTAT.replace("Rate: 400", "Rate: 200", n == 3) for n in (1, 2, 3, 4)}
    for name, text in texts.items():
        (tmp_path / f"{name}.txt").write_text(text)
    rule = "-" * 15
    paste = {
        "clush": "".join(map("".join, zip(*(labelled(*one).splitlines(True) for one in texts.items()), strict=True))),
        "srun": "".join(labelled(name[-1], text) for name, text in texts.items()),
        "dshbak": f"{rule}\ndgx[01-02,04] (3)\n{rule}\n{IBSTAT}{rule}\ndgx03\n{rule}\n{texts['dgx03']}",
        "prompts": "".join(f"me@login:~$ ssh {name} ibstat\n{text}" for name, text in texts.items()),
    }
    report = pasted(tmp_path, paste[tool]) if tool in paste else inspected(tmp_path)
    assert [node["status"] for node in report["nodes"].values()] == ["pass", "pass", "fail", "pass"]
    assert problems(report, "task-3" if tool == "srun" else "dgx03") == {("fail", "ib.ports/slow", "mlx5_0")}


def test_a_node_that_did_not_answer_is_unknown(tmp_path):
    text = labelled("dgx01", TABLE) + "dgx02: ssh: connect to host dgx02: No route\nclush: dgx02: exited with 255\n"
    statuses = {name: node["status"] for name, node in pasted(tmp_path, text)["nodes"].items()}
    assert statuses == {"dgx01": "pass", "dgx02": "unknown"}


@pytest.mark.slow
def test_a_file_that_is_not_recognised_keeps_the_rest_from_passing_in_every_format(tmp_path):
    (tmp_path / "notes").write_text("<b>it broke</b>\n")
    pages = [tmp_path / f"out.{extension}" for extension in ("html", "md", "xml", "csv", "prom")]
    done = rackvet("inspect", tmp_path / "notes", DATA / "cases/nccl-rows-only.txt", *(f"-o{page}" for page in pages))
    assert (done.code, done.err) == (3, "")
    for text in (done.out, pages[0].read_text(), pages[1].read_text()):
        assert all(words in text for words in ("Not recognised", "110 GB/s", "Not settled"))


@pytest.mark.slow
def test_a_job_log_gets_the_answer_of_triage_and_hides_no_other_fault(tmp_path):
    log = DATA / "h200" / "job-bad-index.log"
    triage, alone = (rackvet(*command, log, "--format", "json") for command in (("triage", "--log"), ("inspect",)))
    assert (alone.code, alone.json["ending"], alone.json["suspects"]) == (0, triage.json["ending"], [])
    both = pasted(tmp_path, log.read_text() + DCGM)
    assert (both["ending"]["cause"], GPU_2 in problems(both)) == ("application", True)


@pytest.mark.slow
def test_an_adapter_that_ibstat_could_not_read_keeps_an_excerpt_from_passing(tmp_path):
    panic = "ibpanic: [4711] main: stat of IB device 'mlx5_8' failed: No such file or directory\n"
    assert pasted(tmp_path, f"...\n{IBSTAT}")["verdict"] == "pass"
    assert pasted(tmp_path, f"...\n{IBSTAT}{panic}")["verdict"] == "unknown"


@pytest.mark.slow
def test_ibv_devinfo_proves_a_port_down_but_has_no_rate_to_pass_on(tmp_path):
    listing = "hca_id:\tmlx5_0\n\t\tport:\t1\n\t\t\tstate:\t\t{}\n\t\t\tlink_layer:\t\tInfiniBand\n"
    down = pasted(tmp_path, listing.format("PORT_DOWN (1)"), "--profile", "dgx-h100")
    assert [subject for status, _, subject in problems(down) if status == "fail"] == ["mlx5_0"]
    assert pasted(tmp_path, listing.format("PORT_ACTIVE (4)"))["verdict"] == "unknown"


def test_a_remark_beside_a_row_of_dcgms_table_does_not_lose_the_row(tmp_path):
    assert problems(pasted(tmp_path, re.sub(r"(?m)^\| Warning.*", r"\g<0> <-- here", DCGM))) == {GPU_2}
