import json
import re
import subprocess
from dataclasses import replace

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from rackvet.model.parts import Component
from rackvet.model.result import Status
from tests.support.commands import rackvet
from tests.support.histories import gpu, reading, store_run
from tests.support.reports import HOSTILE, SILENCE, STARTED, hostile, mixed, problem, recording_of, rendered
from tests.support.required import CHECKOUT, free_port, program, wait_until

MEASURED = (
    reading("dgx01", gpu(0, "S1"), temperature_celsius=41.5, vbios="96.00"),
    reading("dgx01", None, secure=True),
    reading("dgx01", Component("drive", HOSTILE), wear_percent=1),
    *(reading("dgx02", Component("filesystem", f"/mnt/{number}"), used_percent=1) for number in range(600)),
)


def samples_of(text):
    found = [
        ((sample.name, *(value for _, value in sorted(sample.labels.items()) if value)), sample.value)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name.startswith("rackvet_")
    ]
    assert len(found) == len(dict(found)), "a series is repeated"
    return dict(found)


def promtool(*arguments, **options):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_node_and_check_has_one_series_with_its_worst_status():
    samples = samples_of(rendered(mixed(), "prometheus"))
    assert {key[1:3]: code for key, code in samples.items() if key[0] == "rackvet_check_status" and code} == {
        ("gpu.xid", "dgx03"): 3,
        ("gpu.count", "dgx03"): 3,
        ("ib.ports", "dgx02"): 1,
        ("gpu.xid", "dgx04"): 2,
        ("host.disk", "dgx05"): 3,
        ("ib.ports", "dgx06"): -1,
    }
    assert [key[1:3] for key in samples if key[0] == "rackvet_check_silenced"] == [("host.disk", "dgx05")]
    assert samples["rackvet_node_status", "dgx04", "audit"] == 2
    assert samples["rackvet_nodes", "audit", "fail"] == 2
    assert samples["rackvet_last_run_timestamp_seconds", "audit"] == STARTED.timestamp()
    assert samples["rackvet_run_duration_seconds", "audit"] == 4.2


def test_a_check_is_marked_silenced_only_if_all_its_problems_are():
    partly = recording_of(problem("dgx01", "gpu.xid", "a"), problem("dgx01", "gpu.xid", "b", silence=SILENCE))
    assert "rackvet_check_silenced{" not in rendered(partly, "prometheus")


def test_no_label_holds_text_from_a_node():
    assert "cmd" not in rendered(hostile(), "prometheus")


def test_a_stored_runs_numbers_are_series_with_bounded_labels(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path))
    store_run(1, *MEASURED)
    samples = samples_of(rackvet("report", "last", "--format", "prometheus").out)
    measured = {key[1:]: value for key, value in samples.items() if key[0] == "rackvet_measurement"}
    assert {key: value for key, value in measured.items() if "dgx01" in key} == {
        ("gpu.temperature_celsius", "dgx01", "GPU 0", "audit"): 41.5,
        ("node.secure", "dgx01", "audit"): 1,
    }
    assert len(measured) == 2 + 500


@pytest.mark.slow
def test_promtool_and_node_exporter_accept_every_series(tmp_path):
    recording = mixed()
    results = (*recording.run.results, problem(None, "ib.ports", "no subnet manager"))
    run = replace(recording.run, runbook=HOSTILE, results=results, measurements=MEASURED)
    metrics = rendered(replace(recording, run=run), "prometheus")
    promtool("check", "metrics", input=metrics)

    (tmp_path / "rackvet.prom").write_text(metrics)
    address = f"127.0.0.1:{free_port()}"
    collectors = ["--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={tmp_path}"]

    def scrape():
        try:
            return httpx.get(f"http://{address}/metrics", trust_env=False).text
        except httpx.TransportError:
            return None

    with subprocess.Popen([program("prometheus-node-exporter"), f"--web.listen-address={address}", *collectors]) as it:
        try:
            scraped = wait_until(scrape, "node_exporter answers")
        finally:
            it.kill()
    assert "node_textfile_scrape_error 0" in scraped
    assert samples_of(scraped) == samples_of(metrics)


def promtool_tests(folder, tests, rules=()):
    suite = {"rule_files": list(map(str, rules)), "evaluation_interval": "5m", "tests": tests}
    (folder / "test.yml").write_text(yaml.dump(suite))
    promtool("test", "rules", folder / "test.yml")


def series_of(recording, runbook):
    lines = rendered(replace(recording, run=replace(recording.run, runbook=runbook)), "prometheus").splitlines()
    series = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
    return [(name, 0 if "timestamp" in name else value) for name, value in series]  # promtool's clock starts at 0


@pytest.mark.slow
def test_every_panel_of_the_dashboard_finds_its_series(tmp_path):
    dashboard = json.loads((CHECKOUT / "examples/cron/grafana.json").read_text())
    asked = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    asked = [re.sub(r"\$(runbook|node)\b", ".*", expr).replace("$field", "gpu.remapped_rows") for expr in asked]
    fields = {name: 1 for expr in asked for name in re.findall(r'field="gpu\.(\w+)"', expr)}
    measured = (
        reading("dgx01", gpu(0, "S1"), **fields),
        reading("dgx01", Component("port", "mlx5_0"), symbol_errors=1),
    )
    results = (*mixed().run.results, problem("dgx01", "trend.errors", "climbing", Status.WARN))
    series = series_of(replace(mixed(), run=replace(mixed().run, measurements=measured, results=results)), "site")
    found = [{"expr": f"count(count({expr}))", "eval_time": "5m", "exp_samples": [{"value": 1}]} for expr in asked]
    inputs = [{"series": name, "values": f"{value}+0x2"} for name, value in series]
    promtool_tests(tmp_path, [{"interval": "5m", "input_series": inputs, "promql_expr_test": found}])


@pytest.mark.slow
def test_the_example_alerts_notice_a_dead_cron_and_respect_silences(tmp_path):
    def scenario(series, *expectations):
        return {
            "interval": "5m",
            "input_series": [{"series": name, "values": f"{value}+0x340"} for name, value in series],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)',
                    "eval_time": moment,
                    "exp_samples": [{"value": firing}],
                }
                for alert, moment, firing in expectations
            ],
        }

    results = (*mixed().run.results, problem("dgx01", "trend.errors", "climbing", Status.WARN))
    series = series_of(replace(mixed(), run=replace(mixed().run, results=results)), "site")
    dead, fails = "RackvetNotRunning", "RackvetCheckFails"
    others = ("RackvetCannotTell", "1h", 1), ("RackvetPartWearing", "1h", 1)
    alive = ('rackvet_last_run_timestamp_seconds{runbook="hourly"}', 27 * 3600)
    tests = [
        scenario(series, (dead, "25h", 0), (dead, "27h", 1), (fails, "1h", 2), *others),
        scenario([*series, alive], (dead, "27h", 1)),
        scenario([], (dead, "1h", 1)),
    ]
    promtool_tests(tmp_path, tests, [CHECKOUT / "examples/cron/alerts.yml"])
