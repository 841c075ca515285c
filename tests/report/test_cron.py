import shutil
import subprocess
import sysconfig

import pytest

from rackvet_sim import demo
from tests.support.required import CHECKOUT, program

EXAMPLES = CHECKOUT / "examples" / "cron"


def installed(name, folder):
    text = (EXAMPLES / name).read_text().replace("/opt/rackvet/bin", sysconfig.get_path("scripts"))
    return text.replace("/var/lib/prometheus/node-exporter", str(folder))


@pytest.mark.slow
def test_the_crontab_line_mails_only_news_in_the_bare_environment_of_cron(tmp_path):
    *variables, job = [line for line in installed("crontab", tmp_path).splitlines() if not line.startswith("#")]
    assert "%" not in job  # cron would end the command there
    command = ["env", "-i", f"HOME={tmp_path}", *variables, "/bin/sh", "-c", job.split(maxsplit=5)[5]]
    with demo.running(1, "dgx-h100", ["dgx01:xid-79"]) as running:
        (settings := tmp_path / ".config" / "rackvet").mkdir(parents=True)
        for name in ("config.yml", "hosts.yml"):
            shutil.copy(running.cluster.folder / name, settings)
        first, second = (
            subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
            for _ in range(2)
        )
    assert (first.returncode, first.stderr, "Xid 79" in first.stdout) == (1, "", True)
    assert (second.returncode, second.stdout, second.stderr) == (1, "", "")
    assert "The last 2 runs of audit" in (tmp_path / "audit.html").read_text()
    assert 'rackvet_node_status{node="dgx01",runbook="audit"} 3' in (tmp_path / "rackvet.prom").read_text()


def test_systemd_accepts_the_units(tmp_path):
    units = ["./rackvet-audit.service", "./rackvet-audit.timer"]
    for unit in units:
        (tmp_path / unit).write_text(installed(unit, tmp_path))
    command = [program("systemd-analyze"), "verify", "--recursive-errors=no", *units]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


def test_the_service_and_the_docs_have_the_command_of_the_crontab():
    job = (EXAMPLES / "crontab").read_text().splitlines()[-1]
    assert job in (CHECKOUT / "docs" / "cron.md").read_text()
    command = job.split(maxsplit=5)[5].replace('"', "").replace("$HOME", "${HOME}")
    assert f"/{command}\n" in (EXAMPLES / "rackvet-audit.service").read_text()
