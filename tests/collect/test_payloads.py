"""Files that a probe carries. That they pass every transport is in test_conformance.py."""

import shlex

import pytest

from rackvet.api import Evidence, Fact, Round, ok
from rackvet.collect.script import Script
from rackvet.config.profiles import load_profiles
from rackvet.engine.plan import Plan
from rackvet.engine.rounds import play_next
from rackvet.engine.waves import Walk
from rackvet.model.check import Check
from rackvet.model.errors import ConfigError
from rackvet.model.node import Node
from rackvet.model.probe import Payload, without_digests
from rackvet.model.recording import NodeRecord
from rackvet.model.step import Step
from tests.support.collecting import HELLO, collect, private, probe


@pytest.fixture
def payload(tmp_path):
    def payload(name, content):
        path = tmp_path / f"file{len(list(tmp_path.iterdir()))}"
        path.write_text(content)
        return Payload(name, path)

    return payload


@pytest.mark.slow
def test_a_shared_file_travels_once_and_each_probe_sees_only_its_own(lab, payload):
    shared = payload("shared", "x" * 300_000)
    command = 'cd "$RACKVET_FILES" && ls && cat own'
    probes = [probe(word, command, files=(shared, payload("own", word))) for word in ("one", "two", "")]
    assert len(Script(Node("n1"), probes).text) < 450_000
    evidence = collect(lab, "local", probes)
    assert [evidence[p.key].stdout for p in probes] == ["own\nshared\none", "own\nshared\ntwo", "own\nshared\n"]


@pytest.mark.slow
def test_the_evidence_has_the_digest_but_not_the_file(lab, payload):
    old, new = (probe("p", "true", files=(payload("tool", text),)) for text in ("first text", "second text"))
    recorded = collect(lab, "local", [old])["p"].command
    assert recorded == old.recorded_command != new.recorded_command
    assert "first text" not in recorded
    assert without_digests(recorded) == new.command


def with_mounts(lab, folders, options, home):
    mounts = "".join(f"mount -t tmpfs -o {options} none {folder} && " for folder in folders)
    setup = f'{mounts}exec env -u TMPDIR -u XDG_RUNTIME_DIR HOME={home} /bin/sh "$@"'
    lab.set_login("n1", shell=shlex.join([*private("--mount"), "sh", "-c", setup, "-"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noexec", "runner"),
    [(["/tmp", "/dev/shm"], ""), (["/tmp", "/var/tmp", "/dev/shm"], "sh ")],
    ids=["one folder allows programs", "none does"],
)
def test_files_work_where_tmp_is_noexec(lab, payload, noexec, runner):
    with_mounts(lab, noexec, "noexec", "/tmp")
    carrier = probe("p", f'{runner}"$RACKVET_FILES"/tool', files=(payload("tool", "#!/bin/sh\necho ran\n"),))
    assert collect(lab, "ssh", [carrier])["p"].stdout == "ran\n"


@pytest.mark.slow
def test_files_that_cannot_be_unpacked_stop_only_their_own_probe(lab, payload):
    lab.set_login("n1", first="trap '' XFSZ; ulimit -f 8")
    evidence = collect(lab, "ssh", [probe("p", "true", files=(payload("big", "x" * 100_000),)), HELLO])
    assert "could take the files" in evidence["p"].not_run
    assert evidence["hello"].stdout == "hello\n"


@pytest.mark.parametrize("name", ["", "..", "a/b", "-rf", "a b", "$(id)"])
def test_a_name_has_to_be_plain(name):
    with pytest.raises(ValueError, match="plain file name"):
        Payload(name, "/dev/null")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match="gone cannot be read"):
        Script(Node("n1"), [probe("p", "true", files=(Payload("tool", tmp_path / "gone"),))])


def test_a_changed_file_repeats_a_round_in_a_resumed_run_but_not_in_a_replay(payload):
    node, record = Node("n1"), NodeRecord(0)

    def play(text, collect):
        def rounds(peers):
            found = yield Round({"n1": probe("p", "true", files=(payload("tool", text),))})
            yield ok(found["n1"].stdout).on("n1")

        step = Step("pair", Check("pair", lambda view: [Fact(1)], (), rounds=rounds), {}, ())
        walk = Walk(plan := Plan(None, (step,), (node,), load_profiles({}), {}), node, record)
        walk.advance()
        play_next(plan, [walk], collect)
        return [result.summary for result in walk.judgements["pair"].results]

    def answering(word):
        return lambda probes: {node: Evidence(probes[node].recorded_command, word)}

    assert play("old", answering("first")) == play("old", answering("second")) == play("new", None) == ["first"]
    assert play("new", answering("second")) == ["second"]
