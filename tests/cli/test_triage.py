"""`rackvet triage` against the demo cluster's SSH and Redfish servers, and real Slurm."""

import os
import re
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import yaml

from rackvet.engine.triage import PAST_THE_SAMPLE
from rackvet.store.opening import open_run
from rackvet_sim import demo
from tests.support.commands import installed, rackvet
from tests.support.joblogs import ECC, written
from tests.support.slurm import running_slurm
from tests.support.triage import kinds, roles, suspects

PATIENT = dict.fromkeys(("gpu-sample", "host-sample", "mounts", "clocks", "nccl-settings", "node-names"), "60s")


@pytest.fixture(scope="module")
def site():
    with demo.running(3, "dgx-h100", [], workload=True) as running, pytest.MonkeyPatch.context() as patch:
        for name in ("RACKVET_CONFIG", "RACKVET_STATE_DIR", "RACKVET_BMC_PASSWORD"):
            patch.setenv(name, running.environment[name])
        config = running.cluster.folder / "config.yml"
        settings = yaml.safe_load(config.read_text()) | {"timeouts": PATIENT}
        config.write_text(yaml.safe_dump(settings))
        config.with_name("slurm.yml").write_text(yaml.safe_dump(settings | {"scheduler": "slurm"}))
        yield running.cluster


@pytest.fixture(autouse=True)
def _own_history(tmp_path, monkeypatch):
    """A triage reads the history, so one test's faults would be the next one's suspects."""
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path / "state"))


@contextmanager
def planted(cluster, *faults):
    for node, fault in faults:
        cluster.plant(node, fault, ago=300)
    cluster.wait_until_followed()
    try:
        yield
    finally:
        for node, fault in faults:
            cluster.mend(node, fault)
        cluster.wait_until_followed()


def triage(*arguments, sample="2s"):
    return rackvet("triage", "--sample", sample, "--deadline", "2m", "--format", "json", *arguments)


@pytest.mark.slow
def test_a_healthy_job_has_no_suspect(site):
    done = triage()
    assert (done.code, done.json["suspects"], done.json["timeline"]) == (0, [], [])
    assert kinds(done.json) == ["compute-bound"]
    login = open_run("last").record("dgx01").evidence["login"]
    assert 0 < login.duration < done.json["duration"] - 1  # it ends with the first output, not with the sample


@pytest.mark.slow
def test_suspects_are_ranked_stored_and_replayed(site):
    with planted(site, ("dgx03", "straggler"), ("dgx01", "cpu-hog"), ("dgx02", "port-flapping")):
        site.plant("dgx02", "job-no-gpudirect")
        done = triage(sample="4s")
        site.mend("dgx02", "job-no-gpudirect")
    assert (done.code, done.json["exclude"]) == (1, "--exclude=dgx[01-03]")
    assert suspects(done.json) == [("dgx03", "GPU 3"), ("dgx02", "mlx5_5"), ("dgx01", "load")]
    assert {"straggler", "no-gpudirect"} <= {*kinds(done.json)}
    for command in ("report", "replay"):
        again = rackvet(command, "last", "--format", "json")
        assert again.code == 1
        assert all(again.json[key] == done.json[key] for key in ("suspects", "timeline", "metrics", "trouble"))
    explained = rackvet(*done.json["suspects"][0]["commands"][1].split()[1:])
    assert (explained.code, "1185" in explained.out) == (0, True)


@pytest.mark.slow
def test_the_bmc_tells_of_a_silent_node_and_a_wrong_clock_is_corrected(site):
    with planted(site, ("dgx01", "thermal-trip"), ("dgx02", "clock-ahead"), ("dgx03", "clock-ahead")):
        report = triage().json
    assert [node for node, _ in suspects(report)] == ["dgx01"]
    assert "the BMC answers; power is off" in [more["summary"] for more in report["suspects"][0]["evidence"]]
    assert roles(report)[0] == ("dgx01", "first")
    assert "Thermal Trip" in report["timeline"][0]["text"]
    assert {row["node"] for row in report["clock_offsets"] if row["clock"] == "node"} == {"dgx02", "dgx03"}


@pytest.mark.slow
def test_array_and_heterogeneous_jobs_of_real_slurm(site):
    with running_slurm(nodes=3) as lab, lab.in_use(), planted(site, ("dgx02", "straggler")):
        slurm = ("--config", site.folder / "slurm.yml", "--skip", "gpu.*", "--skip", "bmc.*")
        job = lab.start_job("dgx[01-02]", "--gres=gpu:4", "--array=7") + "_7"
        report = triage("--job", job, *slurm, sample="4s").json
        assert (list(report["nodes"]), suspects(report)) == (["dgx01", "dgx02"], [("dgx02", "GPU 3")])
        assert (len(report["metrics"][0]["points"]), "weak-comparison" in kinds(report)) == (8, True)
        assert report["window"][0][:19] == report["job"]["started"][:19]

        for other in (lab.submit("--hold"), "999999", job.replace("_7", "_8")):
            refused = triage("--job", other, *slurm)
            assert (refused.code, "-w" in refused.err) == (2, True), refused.err

        lab.cancel_jobs()
        mixed = lab.submit("--nodelist=dgx03", "--gres=gpu:2", ":", "--nodelist=dgx02")
        done = triage("--job", job, *slurm)
        assert (done.code, done.json["suspects"], kinds(done.json)[0]) == (0, [], "not-running")
        assert done.json["window"][1][:19] == done.json["job"]["ended"][:19]

        lab.wait_for_job(mixed, "RUNNING")
        report = triage("--job", mixed, *slurm).json  # the slow GPU is on its node that has only CPUs
        assert (list(report["nodes"]), suspects(report)) == (["dgx02", "dgx03"], [])
        assert [point["node"] for point in report["metrics"][0]["points"]] == ["dgx03"] * 2
        part = rackvet("triage", "--job", f"{mixed}+1", *slurm, "--dry-run")
        assert (part.code, "dgx02" in part.out, "dgx03" in part.out) == (0, True, False)
        assert triage("--job", f"{mixed}+5", *slurm).code == 2


@pytest.mark.slow
def test_the_output_and_the_history_of_real_slurm_jobs(site):
    slurm = ("--config", site.folder / "slurm.yml")
    quick = (*slurm, "--skip", "gpu.*", "--skip", "bmc.*", "--skip", "ib.*", "--skip", "nvlink.*")

    def failed(script):
        job = lab.submit("--nodelist=dgx[01-03]", script=script)
        lab.wait_for_job(job, "FAILED")
        return job

    def ecc_on_dgx02(*options):
        return failed(f"srun {' '.join(options)} sh -c '[ $SLURMD_NODENAME != dgx02 ] || {{ echo {ECC}; exit 1; }}'")

    with running_slurm(nodes=3) as lab, lab.in_use():
        first = ecc_on_dgx02()
        done = triage("--job", first, *quick)
        assert (done.code, done.json["ending"]["cause"], suspects(done.json)) == (1, "node", [("dgx02", None)])
        assert (done.json["ending"]["lines"][0]["text"], done.json["ending"]["confirmed"]) == (ECC, [])
        assert rackvet("replay", "last", "--format", "json").json["ending"] == done.json["ending"]
        refused = rackvet("drain", "last", "--apply", *slurm)
        assert "the job's output alone" in refused.out + refused.err
        assert "DRAIN" not in str(lab.state("dgx02")).upper()

        done = triage("--job", failed(f"{sys.executable} -c '{{}}[1]'"), *quick)
        assert (done.code, done.json["ending"]["cause"], done.json["suspects"]) == (0, "application", [])

        ending = triage("--job", ecc_on_dgx02("--label"), *quick).json["ending"]
        assert (ending["host"], f"{first} (a suspect)" in ending["notes"][-1]) == ("dgx02", True)

        secret = lab.folder / "secret"
        secret.write_text(f"{ECC}\n")
        os.chown(secret, 4242, -1)
        done = triage("--job", failed(f"ln -sf {secret} {lab.folder}/job-$SLURM_JOB_ID.out; exit 1"), *quick)
        assert ("not a file of the job's user" in done.err, ECC in done.out) == (True, False)


@pytest.mark.slow
def test_a_log_is_confirmed_on_its_suspect_and_the_history_outlives_a_reboot(site, tmp_path):
    log = written(tmp_path / "job.out", [f"dgx02: {ECC}"])
    with planted(site, ("dgx02", "xid-79")):
        assert rackvet("run", "audit", "-w", "dgx02", "--only", "gpu.xid").code == 1
        report = triage("--log", log, "-w", "dgx[01-03]", "--only", "triage.*").json
        assert (report["ending"]["confirmed"], report["suspects"][0]["check"]) == (["dgx02"], "triage.timeline")
    report = triage("-w", "dgx02", "--only", "triage.timeline", "--only", "triage.ending").json
    assert " saw it" in report["suspects"][0]["observed"]
    assert report["ending"]["notes"][0].startswith("Known of dgx02")


@pytest.mark.slow
def test_ras_names_the_rank_that_a_hanging_job_waits_for(site):
    with planted(site, ("dgx02", "rank-stopped")):
        done = triage("--only", "triage.job", "--only", "triage.ending")
    assert (done.code, done.json["ending"]["code"], suspects(done.json)) == (1, "ras-missing", [("dgx02", "GPU 5")])


@pytest.mark.slow
def test_a_bundle_has_what_an_rma_asks_for(site, tmp_path):
    checks = ("-w", "dgx03", "--only", "gpu.*", "--only", "host.os", "--only", "ib.ports")
    rackvet("run", "audit", *checks)
    with planted(site, ("dgx03", "xid-79")):
        run = rackvet("run", "audit", *checks, "--format", "json").json["run_id"]
    report = Path(os.environ["RACKVET_STATE_DIR"], "vendor", f"dgx03-{run}", "dgx03-nvidia-bug-report.log.gz")
    report.parent.mkdir(parents=True)
    report.write_bytes(b"report")
    assert rackvet("bundle", run, "-w", "dgx03", "-o", tmp_path / "case.zip").code == 0
    with zipfile.ZipFile(tmp_path / "case.zip") as bundle:
        assert bundle.read(f"dgx03-{run}/{report.name}") == b"report"
        page = bundle.read("rma-dgx03.txt").decode()
    fault, history = page.partition("SERIALS AND VERSIONS")[0], page.partition("HISTORY OF")[2]
    assert ("Part: serial " in fault, "dgx03  new  gpu." in history, report.name in page) == (True, True, True)
    assert re.search(r"^dgx03: .*serial \w+", page, re.MULTILINE)
    assert re.search(r"^mlx5_0: (?=.*firmware)(?=.*state ACTIVE)", page, re.MULTILINE)  # the adapter, and its port
    assert rackvet("bundle", run, "-w", "dgx03", "-o", tmp_path / "case.txt").code == 0
    assert (tmp_path / "case.txt").read_text().startswith(fault)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--job", "7"], "with -w instead"), (["--sample", "1h"], "600"), (["--since", "lately"], "not a length of time")],
)
def test_bad_input(site, arguments, message):
    done = rackvet("triage", *arguments)
    assert (done.code, message in done.err) == (2, True), done.err


@pytest.mark.slow
def test_all_nodes_are_sampled_at_once_and_the_run_has_a_deadline(site):
    with mock.patch("rackvet.engine.triage.run_plan", side_effect=KeyboardInterrupt) as run_plan:
        rackvet("triage", "--sample", "30s")
    assert (run_plan.call_args.args[1].fanout, run_plan.call_args.kwargs["seconds"]) == (3, 30 + PAST_THE_SAMPLE)


@pytest.mark.slow
def test_the_demo_names_its_straggler():
    command = ("rackvet", "triage", "--sample", "3s", "--deadline", "2m", "--only", "triage.gpus")
    done = installed("demo", "--nodes", 1, "--workload", "--fault", "dgx01:straggler", "--", *command)
    assert (done.code, done.out.split(":")[0]) == (1, "SUSPECT dgx01 GPU 3")
