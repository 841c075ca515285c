import getpass
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.commands import rackvet
from tests.support.required import program

FILES = {
    "proc/cpuinfo": "".join(f"processor\t: {n}\nphysical id\t: {n // 4}\ncore id\t\t: {n % 2}\n\n" for n in range(8)),
    "proc/meminfo": "MemTotal: 2113000000 kB\nMemFree: 48576 kB\nCached: 1000000 kB\n"
    "SwapCached: 9999999 kB\nSwapTotal: 0 kB\n",
    "proc/mounts": "/dev/md0 / ext4 rw,relatime 0 0\nfs1:/home /home nfs4 ro,hard,errors=rw 0 0\n",
    "proc/loadavg": "12.50 3.00 1.00 2/900 4000\n",
    "sys/class/net/eth0/mtu": "1500\n",
    "sys/class/infiniband/mlx5_0/ports/1/state": "4: ACTIVE\n",
    "sys/class/infiniband/mlx5_0/ports/1/rate": "400 Gb/sec (4X NDR)\n",
    "etc/motd": "welcome\n  to dgx 7 \n",
}
# A line, and the status that its checks give on the node above.
LINES = [
    ("check_hw_cpuinfo 2 4 8", "pass"),
    ("check_hw_cpuinfo 2 8", "fail"),
    ("check_hw_physmem 2TB 2TB 3%", "pass"),
    ("check_hw_physmem 2t 2t", "fail"),
    ("check_hw_swap 0 0", "pass"),
    ("check_hw_swap_free 0", "unknown"),
    ("check_hw_mem_free 1g", "pass"),
    ("check_hw_physmem_free 2GB", "fail"),
    ("check_hw_ib 400 mlx5_0:1", "pass"),
    ("check_hw_ib 400", "pass"),
    ("check_hw_ib 40 mlx5_0:1", "fail"),
    ("check_hw_ib 400 mlx5_1:1", "fail"),
    ("check_hw_eth eth0  # a comment", "pass"),
    ("check_hw_eth 'eth*'", "pass"),
    ("check_hw_eth 'ib*'", "fail"),
    ("check_hw_eth eth1", "fail"),
    ("check_fs_mount_rw -t 'ext?' -f /", "pass"),
    ("check_fs_mount_rw -f /home", "fail"),
    ("check_fs_mount_ro /home 'fs1:*' /^nfs/", "pass"),
    ("check_fs_mount -t '!nfs*' -f /home", "fail"),
    ("check_fs_mount -0 -r -f /scratch", "warn"),
    ("check_fs_mount -t '!nfs*' -f /scratch", "fail"),
    ("check_fs_mount -t nfs4 -F /home", "pass"),
    ("check_fs_size / 1k", "pass"),
    ("check_fs_size / '' 1k", "fail"),
    ("check_fs_free / 1k", "pass"),
    ("check_fs_free / 900P", "fail"),
    ("check_fs_used / 100%", "pass"),
    ("check_cmd_output -m '/^a[[:space:]]b$/' -m '!*c*' echo a b", "pass"),
    ("check_cmd_output -m '!/b/' -e 'echo a | tr a b'", "fail"),
    ("check_cmd_output -m a sh -c 'echo a; exit 3'", "fail"),
    ("check_cmd_status -t 9 -r 1 false", "pass"),
    ("check_cmd_status -r 0 false", "fail"),
    ("check_file_test -r -f -! -d /etc/motd", "pass"),
    ("check_file_test -! -d -c /etc/motd", "pass"),
    ("check_file_test -! -d -f /etc/motd", "fail"),
    ("check_file_contents /etc/motd 'to dgx 7'", "pass"),
    ("check_file_test -d /etc/motd", "fail"),
    ("check_file_contents /etc/motd '/dgx [0-9]$/' 'wel*'", "pass"),
    ("check_file_contents /etc/motd wel", "fail"),
    ("check_ps_service -S timeout", "pass"),
    ("check_ps_service -r no-such-daemon", "fail"),
    ("check_ps_blacklist no-such-daemon", "pass"),
    ("check_ps_loadavg 13 4", "pass"),
    ("check_ps_loadavg 12", "fail"),
    ("check_ps_loadavg 13 3", "fail"),
    (f"check_ps_service -u {getpass.getuser()} -m 'nhcd:' nhcd", "pass"),
    (f"check_ps_service -u '!{getpass.getuser()}' -m 'nhcd:' nhcd", "fail"),
    ("check_ps_service nhcd", "fail"),
    ("check_ps_service -f -m '*/sbin/nhcd -D*' nhcd", "pass"),
    ("check_ps_service -f -m '/no-such-daemon/' nhcd", "fail"),
    ("check_ps_service -E true -m 'nhcd:' nhcd", "fail"),
    ("check_ps_daemon nhcd '' -D", "pass"),
    ("check_ps_daemon nhcd '' -X", "fail"),
    ("check_ps_blacklist /usr/sbin/nhcd", "fail"),
]


def imported(tmp_path, text):
    (tmp_path / "nhc.conf").write_bytes(text.encode())
    return rackvet("import-nhc", tmp_path / "nhc.conf")


@pytest.fixture
def daemon():
    """A process that has rewritten its command line, as sshd does."""
    program("ps")
    with subprocess.Popen(["nhcd: /usr/sbin/nhcd -D [listener]"], executable="cat", stdin=subprocess.PIPE):
        yield


@pytest.mark.slow
def test_the_imported_checks_pass_and_fail_as_their_lines_mean(tmp_path, daemon):
    for name, content in FILES.items():
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).write_text(content)
    runbook = imported(tmp_path, "".join(f"{{n{n}}} || {line}\n" for n, (line, _) in enumerate(LINES)))
    assert "not carried" not in runbook.err
    (tmp_path / "nhc.yml").write_text(runbook.out)
    host_vars = {"ansible_connection": "local", "rackvet_sysroot": str(tmp_path / "root")}
    (tmp_path / "config.yml").write_text(yaml.safe_dump({"host_vars": host_vars, "fanout": 4}))
    options = ("--config", tmp_path / "config.yml", "-w", f"n[0-{len(LINES) - 1}]", "--format", "json")
    nodes = rackvet("run", tmp_path / "nhc.yml", *options).json["nodes"]
    assert [(line, nodes[f"n{n}"]["status"]) for n, (line, _) in enumerate(LINES)] == LINES


@pytest.mark.parametrize(
    ("target", "nodes"),
    [
        ("*", None),
        ("{dgx[017-048],dgx050}", "dgx[017-048],dgx050"),
        ("dgx*", "dgx*"),
        ("/gx0/", "*gx0*"),
        ("/^login/", "login*"),
        ("!{a[1-2],b3}", "*!a[1-2]!b3"),
    ],
)
def test_targets(tmp_path, target, nodes):
    entry = yaml.safe_load(imported(tmp_path, f"{target} || check_nv_drv_version 570.10\n").out)["checks"][1]
    assert (entry["use"], entry["with"], entry.get("nodes")) == ("gpu.driver", {"driver": "570.10"}, nodes)


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("* || check_hw_eth $(touch ran)", "not evaluated"),
        ('* || check_hw_eth "`touch ran`"', "not evaluated"),
        ("* || check_hw_eth eth0; touch ran", "not evaluated"),
        ("* || check_hw_eth $DEVICE", "not evaluated"),
        ("* || export TIMEOUT=15", "variable of NHC"),
        ("* || check_num_nvme_devices 10", "did you mean 'check_num_nvme_devs'"),
        ("* || check_gpu_bw 48 335", "burn-in"),
        ("* || check_nv_drv_version newest", "driver"),
        ("* || check_hw_physmem lots lots", "not a size"),
        ("* || check_hw_eth 'eth0", "quote"),
        ("* ||", "no check"),
        ("* || check_gpu_count 8 rocm", "takes 1"),
        ("* || check_ps_service -u '/^svc/' sshd", "pattern of users"),
        ("* || check_file_contents /etc/motd '@(a|b)'", "extended globs"),
        ("dgx[017-048] || check_hw_eth eth0", "add braces"),
        ("@gpu@ || check_hw_eth eth0", "external matcher"),
        ("check_hw_eth eth0", "target || check"),
    ],
)
def test_a_line_that_does_not_carry_over_is_listed_and_nothing_runs(tmp_path, monkeypatch, line, why):
    monkeypatch.chdir(tmp_path)
    done = imported(tmp_path, f"* || check_hw_eth lo\n\n{line}\n")
    assert (done.code, len(yaml.safe_load(done.out)["checks"])) == (0, 2)
    assert "nhc.conf:3: not carried over" in done.err
    assert why in done.err
    assert f"# line 3: {line}" in done.out
    assert not (tmp_path / "ran").exists()


def test_a_finding_names_the_line_that_it_stands_for(tmp_path):
    (tmp_path / "nhc.yml").write_text(imported(tmp_path, "* || check_fs_mount_rw -f /no/such  # {{ old }}\n").out)
    assert "NHC's check_fs_mount_rw -f /no/such" in rackvet("run", tmp_path / "nhc.yml", "--local").out


def test_a_function_of_nhc_s_own_is_not_taken_for_a_misspelling(tmp_path):
    assert "has no counterpart\n" in imported(tmp_path, "* || check_dmi_data_match x\n").err


def test_side_effects_are_dropped_and_said(tmp_path):
    done = imported(tmp_path, "* || check_ps_service -u root -S -e 'reboot now' sshd\n")
    assert "reboot" not in str([entry.get("run") for entry in yaml.safe_load(done.out)["checks"]])
    assert ("dropped -S" in done.err, "dropped -e reboot now" in done.err) == (True, True)


def test_a_file_as_people_save_it(tmp_path):
    clean = yaml.safe_load(imported(tmp_path, "* || check_hw_eth a\n* || check_hw_eth a\n").out)
    saved = "\ufeff# top\r\n\r\n  *||CHECK_HW_ETH \\\r\n a\r\n*\t|| check_hw_eth a"
    assert yaml.safe_load(imported(tmp_path, saved).out) == clean
    assert [entry.get("id") for entry in clean["checks"]] == [None, "nhc.hw_eth.a", "nhc.hw_eth.a-2"]


def test_a_file_with_nothing_to_import_is_an_error(tmp_path):
    done = imported(tmp_path, "# only comments\n")
    assert (done.code, done.out) == (2, "")


def test_the_process_match_of_the_case_is_on_the_first_word():
    done = rackvet("import-nhc", Path(__file__).parents[1] / "data/cases/nhc-process-match.conf")
    entry = yaml.safe_load(done.out)["checks"][1]
    assert (entry["expect"], done.err) == ({"matches": "^sshd:$"}, "")
    assert "-u root -o args= | awk '{print $1}'" in entry["run"]


@pytest.mark.parametrize(
    ("function", "right", "wrong"),
    [
        ("check_gpu_count", 8, 9),
        ("check_nv_gpu_count", 8, 4),
        ("check_nvme_count", 10, 8),
        ("check_nv_pcie_link_width", 16, 8),
    ],
)
def test_a_count_is_kept_whatever_the_profile_says(tmp_path, sim_node, function, right, wrong):
    sim = sim_node()
    environment = {**sim.environment, "SYSROOT": str(sim.sysroot)}
    for number in (right, wrong):
        entry = yaml.safe_load(imported(tmp_path, f"* || {function} {number}\n").out)["checks"][1]
        found = subprocess.check_output(["sh", "-c", entry["run"]], env=environment, text=True).strip()
        assert (found == entry["expect"]["equals"]) == (number == right)


def test_a_function_that_a_check_replaces_is_said_to_be_replaced(tmp_path):
    said = imported(tmp_path, "* || check_hw_mcelog\n* || check_gpu_ecc 20000000 10000\n").err
    assert "nhc.conf:1: host.kernel takes its place" in said
    assert "nhc.conf:2: dropped its arguments (20000000 10000)" in said
