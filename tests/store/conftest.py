import time

import pytest

from tests.support.commands import rackvet
from tests.support.offline import write

PLUGIN = '''
from rackvet.api import Action, Component, Measure, Probe, Remember, check, fail, ok, warn

LOG = Probe("site-log", "cat log", lambda evidence: evidence.stdout.split())
COUNT = Probe("site-count", "cat count", lambda evidence: [int(word) for word in evidence.stdout.split()])
PART = Probe("site-part", "cat part", lambda evidence: evidence.stdout.split())


@check("site.log", probes=[LOG])
def log(node):
    """No error was logged in this boot."""
    boot, *errors = node.read(LOG)
    last = node.remembered or {"boot": None}
    errors = sorted({*errors, *(row[0] for row in (last["events"] if last["boot"] == boot else []))})
    yield Remember({"boot": boot, "events": [[error, 1] for error in errors]})
    yield from (fail("an error was logged", subject=error, action=Action.REBOOT) for error in errors)
    yield ok("no error")


@check("site.count", probes=[COUNT])
def count(node, *, column: int = 0):
    """The counter has risen by no more than 10."""
    now = node.read(COUNT)[column]
    yield Remember(now)
    rise = now - (now if node.remembered is None else node.remembered)
    yield warn("it rose", observed=rise, action=Action.WATCH) if rise > 10 else ok("steady")


@check("site.part", probes=[PART])
def part(node):
    """The part is well."""
    state, *serial = node.read(PART)
    known = {"id": f"uuid-{serial[0]}", "serial": serial[0]} if serial else {}
    gpu = Component("gpu", "GPU 3", address="0000:5c:00.0", **known)
    yield Measure(gpu, {"state": state, "rows": len(state)})
    yield Measure(None, {"load": 1.5})
    yield ok("well") if state == "well" else fail(state, action=Action.REPLACE_HARDWARE, component=gpu)
'''
CHECKS = "[{use: site.log}, {use: site.count}, {use: site.part}]"


class Site:
    """This machine, with three checks that read files: one remembers faults, one a baseline, and one has a part."""

    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch
        self.store = folder / "state" / "history.sqlite"
        (folder / "plugins").mkdir()
        write(folder / "plugins" / "remembering.py", PLUGIN)
        monkeypatch.setenv("RACKVET_CONFIG", str(folder / "config.yml"))
        monkeypatch.setenv("RACKVET_STATE_DIR", str(self.store.parent))
        monkeypatch.chdir(folder)
        self.configure()
        self.show(log="boot1", count="0 500", part="well A")

    def configure(self, settings=""):
        write(self.folder / "config.yml", f"plugins: plugins\n{settings}")

    def show(self, **answers):
        for name, text in answers.items():
            write(self.folder / name, f"{text}\n")

    def run(self, runbook="nightly", *options, checks=CHECKS, days=0, **answers):
        self.show(**answers)
        path = write(self.folder / f"{runbook}.yml", f"checks: {checks}")
        with self._monkeypatch.context() as patch:
            clock = time.time
            patch.setattr(time, "time", lambda: clock() + days * 86400)
            return rackvet("run", path, "--local", "--format", "json", *options)

    def found(self, *arguments, **options):
        findings = self.run(*arguments, **options).json["findings"]
        return [(finding["check"], finding["status"]) for finding in findings]

    def runs(self):
        return rackvet("history", "-n", 999, "--format", "json").json["runs"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    return Site(tmp_path, monkeypatch)
