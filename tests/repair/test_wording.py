"""Words are for people: rewording every summary changes nothing that rackvet decides."""

import hashlib
import re
from dataclasses import replace

import pytest

from rackvet.engine import build_run
from rackvet_sim import demo
from tests.support.commands import rackvet

pytestmark = pytest.mark.slow

FAULTS = ["dgx01:fabric-manager-old", "dgx01:mount-stale", "dgx01:persistence-off", "dgx02:mount-missing"]
SILENCED, MENDED = "dgx02:remap-pending", "dgx02:service-down"
ONLY = ("--only", "gpu.*", "--only", "nvlink.*", "--only", "host.mounts", "--only", "host.services")


def reworded(assess, salt):
    def other_words(*arguments, **options):
        results, *rest = assess(*arguments, **options)
        digests = (hashlib.sha256(f"{salt}{result.summary}".encode()).hexdigest() for result in results)
        return [replace(result, summary=digest) for result, digest in zip(results, digests, strict=True)], *rest

    return other_words


def decisions(cluster, monkeypatch, salts):
    """Of two audits, each in the words of one salt: the second's findings, and the playbooks that it calls for."""

    def audit(salt):
        cluster.wait_until_followed()
        with monkeypatch.context() as patch:
            if salt:
                patch.setattr(build_run, "assess", reworded(build_run.assess, salt))
            return rackvet("run", "audit", *ONLY, "--format", "json").json

    cluster.plant(*MENDED.split(":"))
    audit(salts[0])
    rackvet("silence", "dgx02", "gpu.memory", "--until", "1d", "--reason", "known")
    cluster.mend(*MENDED.split(":"))
    report = audit(salts[1])
    findings = {(f["code"], str(f["nodes"]), f["change"], bool(f["silenced"])) for f in report["findings"]}
    plan = rackvet("repair", "last", "--strict", "--max-nodes", 2).out
    return findings, [found["check"] for found in report["cleared"]], re.findall(r"run ([a-z-]+),", plan)


def test_rewording_every_summary_changes_no_repair_silence_or_change_report(monkeypatch, tmp_path):
    with demo.running(2, "dgx-h100", [*FAULTS, SILENCED]) as running:
        for name, value in running.environment.items():
            monkeypatch.setenv(name, value)
        usual = decisions(running.cluster, monkeypatch, (None, None))
        monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path))
        assert decisions(running.cluster, monkeypatch, ("one", "another")) == usual
    findings, cleared, playbooks = usual
    assert {(change, is_silenced) for _, _, change, is_silenced in findings} == {("ongoing", False), ("ongoing", True)}
    assert cleared == ["host.services"]
    assert sorted(playbooks) == ["align-fabric-manager", "enable-persistence", "remount", "remount"]
