import pytest
from pydantic import ValidationError

from rackvet.api import Evidence
from rackvet_checks.host.disk import disk
from rackvet_checks.host.mounts import mounts_probe, shared_mounts
from tests.support.judging import collect, judge, only, remembered, statuses, view

KEY = mounts_probe((), 10).key


def survey(path, answer, type_="ext4", options="rw"):
    return f"mount\t{path}\tfiler:/a\t{type_}\t{options}\nask\t{path}\nasked all\nanswer\t{path}\t{answer}\nend\n"


def usage(space, inodes=1):
    return f"blocks 100 {100 - space} {100 - space} inodes 100 {100 - inodes}"


def test_a_dead_mount_fails_and_spares_the_rest(sim_node):
    sim = sim_node("mount-dead")
    node = collect(shared_mounts, sim, timeout=2)
    result = only(judge(shared_mounts, node))
    assert (result.status.value, result.subject) == ("fail", "/scratch")
    assert statuses(judge(disk, collect(disk, sim))) == {"pass"}

    still_stuck = {KEY: Evidence("", stderr="still stuck", exit_status=None, timed_out=True)}
    assert judge(shared_mounts, view(still_stuck, name=sim.name, remembered=remembered(shared_mounts, node))) == [
        result
    ]
    assert statuses(judge(shared_mounts, view(still_stuck))) == {"unknown"}


@pytest.mark.parametrize(("sick", "cluster_results"), [(2, 0), (5, 1)])
def test_a_mount_that_is_dead_on_many_nodes_points_at_the_server(sick, cluster_results):
    answers = ["stat: cannot read: Stale file handle"] * sick + [usage(1)] * 3
    nodes = [view({KEY: survey("/home", answer, "nfs")}, name=str(n)) for n, answer in enumerate(answers)]
    assert [result.node for result in judge(shared_mounts, *nodes)].count(None) == cluster_results


def test_a_refusal_is_an_answer_and_no_mount_is_a_skip():
    assert statuses(judge(shared_mounts, view({KEY: survey("/a", "stat: x: Permission denied", "nfs")}))) == {"pass"}
    assert statuses(judge(shared_mounts, view({KEY: "asked all\nend\n"}))) == {"skip"}


def test_declared_mounts(sim_node, tmp_path):
    sim = sim_node()
    table = ["a:/x /my\\040data nfs4 ro", "map /auto autofs rw", "b:/y /b nfs rw", "c:/z /c nfs rw", "d:/ /d nfs ro"]
    sim.file("/proc/mounts", "".join(f"{line} 0 0\n" for line in table))
    sim.write()
    hostile = f"/$(touch {tmp_path}/ran)'"
    mounts = [
        {"path": "/my data/", "type": "nfs", "source": "a:/x"},
        "/auto",
        {"path": "/b", "type": "lustre"},
        {"path": "/c", "source": "c:/other"},
        {"path": "/d", "writable": True},
        hostile,
    ]
    results = judge(shared_mounts, collect(shared_mounts, sim, mounts=mounts), mounts=mounts)
    assert {result.summary for result in results} == {
        "/auto is not mounted",
        "/b has the wrong file system type",
        "/c is mounted from the wrong source",
        "/d is read-only",
        f"{hostile} is not mounted",
    }
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("entry", ["home", "/a\nb", {"path": "/a", "writeable": True}])
def test_a_bad_declaration_is_refused(entry):
    with pytest.raises(ValidationError):
        judge(shared_mounts, mounts=[entry])


@pytest.mark.parametrize(
    ("text", "status", "says"),
    [
        (survey("/", usage(89)), "pass", "room"),
        (survey("/", usage(91)), "warn", "space"),
        (survey("/", usage(5, inodes=99)), "fail", "inodes"),
        (survey("/", "blocks 100 5 0 inodes 0 0"), "fail", "space"),
        (survey("/raid", usage(95)), "pass", "room"),
        (survey("/raid", usage(100)), "warn", "space"),
        (survey("/data", usage(100), options="ro"), "pass", "room"),
        (survey("/", usage(5), options="rw,errors=remount-ro"), "pass", "room"),
        (survey("/", usage(5), options="rw,emergency_ro"), "fail", "read-only"),
        (survey("/raid", "stat: x: Input/output error"), "fail", "I/O"),
        (survey("/", "sh: stat: not found"), "unknown", "could not be read"),
        ("mount\t/\ta\text4\trw\nask\t/\nasked all\nend\n", "unknown", "did not answer"),
    ],
)
def test_disk_rules(text, status, says):
    result = only(judge(disk, view({"disks": text})))
    assert (result.status.value, says in result.summary) == (status, True)


def test_the_real_stat_is_understood(sim_node):
    sim = sim_node()
    (sim.bin / "stat").unlink()
    results = judge(disk, collect(disk, sim), warn_percent=1e-9, fail_percent=100)
    assert only(results).observed.endswith("% used")


def test_the_loaders_warning_is_no_error_of_a_file_system(sim_node):
    sim = sim_node()
    (sim.bin / "stat").rename(sim.bin / "plain-stat")
    sim.tool("stat", 'echo "ERROR: ld.so: object cannot be preloaded: ignored." >&2; exec plain-stat "$@"')
    sim.write()
    for check in (disk, shared_mounts):
        assert only(judge(check, collect(check, sim))).status == "pass"
