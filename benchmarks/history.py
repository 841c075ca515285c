"""Times the history commands and some SQL on a year of nightly audits of 128 nodes, and measures the store.

Run it with `python benchmarks/history.py`; it needs about 1 GB in the temporary folder. The nodes of two real audits of
the demo cluster are copied to make the nights. The ratios are to the same command on a store of two nights.
"""

import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from rackvet.config.settings import Settings
from rackvet.engine.replay import replay
from rackvet.model.choices import Choices
from rackvet.store.codec import pack_record
from rackvet.store.database import Database
from rackvet.store.past import Past
from rackvet.store.runs import load_run, save_run
from rackvet_checks.trends.bandwidth import bandwidth
from rackvet_checks.trends.errors import errors

NIGHTS = 365
UNLIKE_NIGHTS = 14
NODES = [f"dgx{number:03}" for number in range(1, 129)]
SICK_A_NIGHT = 3
FAULTS = ("dgx01:xid-79", "dgx02:ib-down", "dgx03:fabric-manager-down", "dgx04:remap-pending")
COMMANDS = (
    "query",
    "query gpu.vbios",
    "query gpu.serial --where gpu.remapped_rows>0",
    "query gpu.serial node.kernel --at 200d --format csv",
    "query gpu.remapped_rows -w dgx003 --since 366d",
    "query gpu.remapped_rows --since 28d",
    "query gpu.remapped_rows --since 366d",
    "stats --since 366d",
    "stats --since 366d --format html",
    "history",
    "history -w dgx003",
    "history -w dgx[001-128]",
    "history --lemons",
    "diff last~1 last",
)
QUESTIONS = {
    "latest value of a field": "SELECT node, name, value FROM latest_measurements WHERE field = 'gpu.vbios'",
    "its value at a date": """SELECT node, name, value FROM measurements WHERE field = 'gpu.vbios' AND run = (
        SELECT max(seq) FROM runs WHERE runbook = 'audit' AND started < strftime('%s', 'now', '-200 days'))""",
    "a part's series by serial": """SELECT started, value FROM measurements
        WHERE field = 'gpu.vbios' AND serial = (SELECT max(serial) FROM series WHERE kind = 'gpu')""",
}
COPIED = {
    "evidence": "node, record",
    "statuses": "node, status",
    "changes": "node, result",
    "sightings": "sighting",
    "readings": "series, readings",
}
RACKVET = (sys.executable, "-m", "rackvet")


def real_audits(folder):
    """The nodes when healthy and when sick. A first audit gives the checks of rates their baseline."""
    audit = "rackvet run audit >/dev/null"
    plant = " ".join(f"--plant {fault}" for fault in FAULTS)
    script = f'{audit}; {audit}; rackvet demo {plant}; {audit}; cp -r "$RACKVET_STATE_DIR" "$0"'
    demo = ["demo", "--healthy", "--nodes", str(len(FAULTS)), "--", "sh", "-c", script, folder]
    subprocess.run([*RACKVET, *demo], check=True, stderr=subprocess.DEVNULL)
    return [load_run(Database(folder), name) for name in ("last~1", "last")]


def copies(recording):
    """Results and packed evidence for each of NODES."""
    sources = list(recording.run.profiles)
    copied = {}
    for position, node in enumerate(NODES):
        source = sources[position % len(sources)]
        results = [replace(result, node=node) for result in recording.run.results if result.node == source]
        copied[node] = results, pack_record(recording.record(source), recording.plan.commands)
    return copied


def measurements(recording):
    """For each of NODES, with serials and ids of its own."""
    sources = list(recording.run.profiles)
    measured = replay(recording, None, Choices(), Settings()).run.measurements

    def own(part, node):
        return part and replace(part, id=part.id and part.id + node, serial=part.serial and part.serial + node)

    return tuple(
        measure._replace(node=node, component=own(measure.component, node))
        for position, node in enumerate(NODES)
        for measure in measured
        if measure.node == sources[position % len(sources)]
    )


def fill(database, healthy, sick, nights):
    """`nights` counts back from today."""
    chance = random.Random(1)
    well, ill = copies(healthy), copies(sick)
    measured = measurements(healthy)
    for night in nights:
        nodes = well | {node: ill[node] for node in chance.sample(NODES, SICK_A_NIGHT)}
        run = replace(
            healthy.run,
            id=f"night-{night}",
            started=healthy.run.started - timedelta(days=night),
            profiles=dict.fromkeys(NODES, "dgx-h100"),
            results=tuple(result for results, _ in nodes.values() for result in results),
            measurements=measured,
        )
        records = {node: record for node, (_, record) in nodes.items()}
        save_run(database, run, healthy.plan, records, {}, retention=NIGHTS * 86400)


def repeat(database):
    """The first nights' rows again and again until there is a year, which is far quicker than storing each run."""
    for seq in range(UNLIKE_NIGHTS + 1, NIGHTS + 1):
        with database.writing() as store:
            copy = {"new": seq, "old": seq - UNLIKE_NIGHTS, "later": UNLIKE_NIGHTS * 86400}
            store.execute(
                "INSERT INTO runs SELECT :new, 'copy-' || :new, runbook, started + :later, summary, plan, run"
                " FROM runs WHERE seq = :old",
                copy,
            )
            for table, columns in COPIED.items():
                store.execute(f"INSERT INTO {table} SELECT :new, {columns} FROM {table} WHERE run = :old", copy)
            store.execute("UPDATE series SET last_run = ?", [seq])


def cpu_seconds(command, database):
    """Of the whole process, start-up included; the least of three."""
    environment = {**os.environ, "RACKVET_STATE_DIR": str(database.path.parent), "RACKVET_CONFIG": os.devnull}
    times = []
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([*RACKVET, *command.split()], env=environment, check=True, stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def ask(query, database):
    """The number of rows, and the CPU seconds."""
    before = time.process_time()
    with database.reading() as store:
        rows = store.execute(query).fetchall()
    return len(rows), time.process_time() - before


def recall(database, measured):
    by_node = {node: [measure for measure in measured if measure.node == node] for node in NODES}
    before, past = time.process_time(), Past(database)
    for node, measures in by_node.items():
        for check in (errors, bandwidth):
            past.of(node, measures, check.trends)
    return time.process_time() - before


def main():
    with tempfile.TemporaryDirectory() as folder:
        healthy, sick = real_audits(Path(folder) / "demo")
        small, year = Database(Path(folder) / "small"), Database(Path(folder) / "year")
        fill(small, healthy, sick, (NIGHTS, 1))
        fill(year, healthy, sick, range(NIGHTS, NIGHTS - UNLIKE_NIGHTS, -1))
        repeat(year)
        size = year.path.stat().st_size
        print(
            f"{NIGHTS} runs of {len(healthy.run.checks)} checks on {len(NODES)} nodes: {size / 1e6:.0f} MB, "
            f"{size / NIGHTS / len(NODES) / 1e3:.1f} kB for each node in each run"
        )
        print(f"{sum(len(m.values) for m in measurements(healthy)) // len(NODES)} measured values for each node")
        for question, query in QUESTIONS.items():
            rows, seconds = ask(query, year)
            print(f"{question:54}{seconds:.2f} s of CPU ({seconds / ask(query, small)[1]:.1f} x two runs), {rows} rows")
        print(f"{'the past that an audit reads for its trends':54}{recall(year, measurements(healthy)):.2f} s of CPU")
        for command in COMMANDS:
            seconds = cpu_seconds(command, year)
            print(f"{command:54}{seconds:.2f} s of CPU ({seconds / cpu_seconds(command, small):.1f} x two runs)")


if __name__ == "__main__":
    main()
