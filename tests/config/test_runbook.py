import json
from dataclasses import replace

import pytest

from rackvet.api import LOGIN, Action, Status
from rackvet.config import runbook as runbook_module
from rackvet.config.document import Document, read_document
from rackvet.config.plugins import load_checks
from rackvet.config.runbook import find_runbook, load_runbook
from rackvet.config.settings import Settings
from rackvet.config.shipped import shipped_runbooks

BASE = """
vars: {pin: null, level: 1, names: []}
checks:
  - use: toy.login
  - use: toy.driver
    with: {pin: "{{ pin }}", level: "{{ level }}", ratio: 2}
  - use: toy.mounts
    with: {names: "{{ names }}"}
    needs: [toy.driver]
"""


def by_id(runbook):
    return {step.id: step for step in runbook.steps}


def outline(runbook):
    """Without the functions, which are made anew at each load."""
    return [
        replace(step, check=step.check.name, source="", probes=[(p.key, p.command, p.timeout) for p in step.probes])
        for step in runbook.steps
    ]


@pytest.fixture(autouse=True)
def base(write):
    write("base.yml", BASE)


def test_every_kind_of_entry_on_top_of_the_shipped_audit(write):
    playbook = write("site-policy.yml", "[]")
    path = write(
        "nightly.yml",
        """
        schema: 1
        name: nightly
        extends: audit
        vars: {scratch: /raid}
        checks:
          - use: cuda.alignment
            with: {min_driver: "570.26"}
          - use: bmc.reachable
            severity: warn
          - id: scratch-space
            run: df -P {{ scratch }} | awk 'NR==2 {print $5+0}'
            timeout: 10s
            expect: {number: {max: 90}}
            remedy: {action: fix-config, advice: "Clear {{ scratch }}."}
          - id: site-policy
            playbook: site-policy.yml
            nodes: "@login"
          - use: dcgm.diag
            with: {level: 1}
            needs: [gpu.driver]
            required: true
        """,
    )
    steps = by_id(load_runbook(read_document(path), load_checks(None), Settings(), {}))

    assert "node.reachable" in steps
    assert steps["cuda.alignment"].params["min_driver"] == "570.26"
    assert steps["bmc.reachable"].severity is Status.WARN
    scratch = steps["scratch-space"]
    assert (scratch.probes[0].command, scratch.probes[0].timeout) == ("df -P /raid | awk 'NR==2 {print $5+0}'", 10)
    assert (scratch.action, scratch.advice) == (Action.FIX_CONFIG, "Clear /raid.")
    assert (steps["site-policy"].probes[0].playbook, steps["site-policy"].nodes) == (str(playbook), "@login")
    assert (steps["dcgm.diag"].needs, steps["dcgm.diag"].required) == (("gpu.driver",), True)


@pytest.mark.parametrize("name", shipped_runbooks())
def test_shipped_runbooks_load_and_load_again_once_stored(name):
    checks = load_checks(None)
    first = load_runbook(read_document(find_runbook(name)), checks, Settings(), {})
    again = load_runbook(Document(name, json.loads(json.dumps(first.document))), checks, Settings(), {})
    assert outline(again) == outline(first)


def test_a_stored_runbook_needs_neither_its_files_nor_the_same_settings(write, toys, tmp_path):
    playbook = write("plays/p.yml", "[]")
    path = write(
        "my book (2).yml",
        f"""
        extends: base.yml
        vars: {{plays: {tmp_path}/plays, since: 2026-01-02, text: x}}
        checks:
          - {{use: toy.driver, enabled: false}}
          - {{id: play, playbook: "{{{{ plays }}}}/p.yml"}}
          - {{id: echo, run: "echo {{{{ text }}}} {{{{ since }}}} {{{{ site }}}}"}}
        """,
    )
    first = load_runbook(read_document(path), toys, Settings(vars={"site": "a"}), {"text": "{{ not a template }}"})
    playbook.unlink()
    stored = Document(first.name, json.loads(json.dumps(first.document)))
    again = load_runbook(stored, toys, Settings(vars={"site": "b"}), {})
    assert (again.name, outline(again)) == (first.name, outline(first))


def test_an_override_changes_only_what_it_names(load):
    steps = by_id(load("extends: base.yml\nchecks: [{use: Toy.Driver, with: {level: 2}, severity: WARN}]"))
    assert list(steps) == ["toy.login", "toy.driver", "toy.mounts"]
    assert steps["toy.driver"].params == {"pin": None, "level": 2, "ratio": 2, "strict": False}
    assert steps["toy.driver"].severity is Status.WARN


def test_another_kind_of_check_replaces_the_entry_whole(load):
    step = by_id(load("extends: base.yml\nchecks: [{id: toy.mounts, run: mount}]"))["toy.mounts"]
    assert (step.probes[0].command, step.needs) == ("mount", ())


@pytest.mark.parametrize("entry", ["{id: toy.driver, enabled: false}", "{use: toy.driver, enabled: no}"])
def test_a_disabled_check_is_dropped_and_no_longer_needed(load, entry):
    steps = load(f"extends: base.yml\nchecks: [{entry}]").steps
    assert [(step.id, step.needs) for step in steps] == [("toy.login", ()), ("toy.mounts", ())]


def test_a_check_follows_what_it_needs_and_the_rest_keep_their_order(load):
    runbook = load("checks: [{id: a, run: x, needs: c}, {id: b, run: x}, {id: c, run: x}, {id: d, run: x}]")
    assert list(by_id(runbook)) == ["b", "c", "a", "d"]


def test_variables_from_weakest_to_strongest(load, monkeypatch, write):
    shipped = write("shipped/mini.yml", BASE).parent
    monkeypatch.setattr(runbook_module, "shipped", lambda folder: shipped)
    monkeypatch.setattr("rackvet.config.shipped.shipped", lambda folder: shipped)
    site = Settings(vars={"pin": "site"})

    def pin(text, settings, **overrides):
        return by_id(load(f"extends: mini\n{text}", settings, **overrides))["toy.driver"].params["pin"]

    assert pin("", None) is None
    assert pin("", site) == "site"
    assert pin("vars: {pin: own}", site) == "own"
    assert pin("vars: {pin: own}", site, pin="12.10") == "12.10"


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("level", "2", 2),
        ("pin", "570", "570"),
        ("pin", "0570", "0570"),
        ("names", "a,12.10", ("a", "12.10")),
        ("names", "[a]", ("a",)),
        ("names", "", ()),
    ],
)
def test_var_takes_the_type_of_its_parameter(load, name, text, value):
    steps = by_id(load("extends: base.yml", **{name: text}))
    assert {**steps["toy.driver"].params, **steps["toy.mounts"].params}[name] == value


def test_var_can_give_a_structure_to_a_variable_with_no_default(load):
    text = "vars: {mounts: }\nchecks: [{use: toy.mounts, with: {mounts: '{{ mounts }}'}}]"
    assert load(text, mounts="[{path: /a}]").steps[0].params["mounts"][0].path == "/a"


def test_variables_use_each_other_in_any_order(load):
    runbook = load("extends: base.yml\nvars: {names: ['{{ a }}'], a: '{{ b }}/a', b: '{{ c }}/b', c: /c}", c="/x")
    assert by_id(runbook)["toy.mounts"].params["names"] == ("/x/b/a",)


def test_a_version_that_yaml_keeps_needs_no_quotes(load):
    assert by_id(load("extends: base.yml\nvars: {pin: 12.8}"))["toy.driver"].params["pin"] == "12.8"
    assert load("checks: [{use: toy.driver, with: {ratio: 0.50, strict: yes}}]").steps[0].params["ratio"] == 0.5


def test_go_templates_belong_to_the_command(load):
    command = "kubectl get no -o go-template='{{range .items}}{{.kind}}{{ end }}'"
    assert load(f"checks:\n- id: a\n  run: {command}").steps[0].probes[0].command == command


def test_timeouts_come_from_the_entry_then_the_settings(load):
    text = "checks: [{use: toy.driver, timeout: 1m}, {use: toy.mounts}, {use: toy.login, timeout: 5}]"
    driver, mounts, login = load(text, Settings(timeouts={"toy": 7})).steps
    assert (driver.probes[0].timeout, mounts.probes[0].timeout, login.probes) == (60, 7, (LOGIN,))


def test_a_file_cannot_stand_in_for_a_shipped_runbook(write, tmp_path):
    write("audit", "checks: []")
    assert find_runbook("audit", tmp_path) == shipped_runbooks()["audit"]


ENTRY = "checks:\n- id: a\n  run: ls\n"
DOUBLING = "vars:\n  v0: [xxxxxxxx]\n" + "".join(
    f"  v{n + 1}: ['{{{{ v{n} }}}}', '{{{{ v{n} }}}}']\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "there are no checks"),
        ("name: a\nchecks: []", 2, "there are no checks"),
        ("checks:\n- {use: toy.login, enabled: false}", 1, "there are no checks"),
        ("- use: toy.login", 1, "has to be a mapping"),
        ("checks: [{id: a, run: b, expect: {version: '2.15'}}]", 1, "lines, with the keys min, max"),
        ("checks: [{id: a, run: b, expect: {number: {max: 95%}}}]", 1, "max has to be a number, with no unit"),
        ("checks: [{id: a, run: b, measure: Fill-Level}]", 1, "measure has to be small letters"),
        ("name: a\ncheks: []", 2, "did you mean 'checks'?"),
        ("name: a\nschema: 2", 2, "should be 1"),
        ("checks:\n  use: toy.login", 1, "has to be a list"),
        ("checks:\n- toy.login", 2, "each item of checks has to be a mapping"),
        ("checks:\n- uses: toy.login", 2, "did you mean 'use'?"),
        ("checks:\n- use: toy.drivr", 2, "did you mean 'toy.driver'?"),
        ("extends: base.yml\nchecks:\n- {use: toy.drivr, enabled: false}", 3, "did you mean 'toy.driver'?"),
        ("extends: base.yml\nchecks:\n- {id: toy.drivr, enabled: false}", 3, "did you mean 'toy.driver'?"),
        ("checks:\n- use: toy.driver\n  with:\n    pinn: x", 4, "did you mean 'pin'?"),
        ("checks:\n- use: toy.driver\n  with:\n    pin: 12.10", 4, 'put it in quotes: "12.10"'),
        ("checks:\n- use: toy.driver\n  with:\n    level: 9", 4, "1 or 2"),
        ("checks:\n- use: toy.mounts\n  with:\n    names:\n    - a\n    - 1.20", 6, '"1.20"'),
        ("checks:\n- use: toy.mounts\n  with:\n    mounts:\n    - path: /a\n      knd: b", 6, "did you mean 'kind'?"),
        ("checks:\n- use: toy.mounts\n  with:\n    mounts:\n    - kind: b", 5, "path is missing"),
        ("checks:\n- use: toy.login\n- use: toy.login", 3, "already used at book.yml:2"),
        ("checks:\n- run: ls", 2, "an `id`"),
        ("checks:\n- id: a b\n  run: ls", 2, "only letters"),
        ("checks:\n- id: a\n  run: ' '", 3, "empty"),
        ("checks:\n- id: a\n  run:", 3, "no value"),
        ("checks:\n- id: a\n  run: true", 3, '"true"'),
        ("checks:\n- id: a\n  playbook: gone.yml", 3, "relative to the runbook"),
        (ENTRY + "  run: pwd", 4, "duplicate key 'run'"),
        (ENTRY + "  use: toy.login", 2, "exactly one of"),
        (ENTRY + "  with: {a: 1}", 4, "goes only with `use`"),
        (ENTRY + "  timeout: soon", 4, "like 30s"),
        (ENTRY + "  timeout: 0", 4, "greater than 0"),
        (ENTRY + "  severity: error", 4, "'fail' or 'warn'"),
        (ENTRY + "  remedy: {action: fix}", 4, "'fix-config'"),
        (ENTRY + "  nodes: dgx[01:04]", 4, "dgx[01-16]"),
        (ENTRY + "  needs: [aa]", 4, "choose from a"),
        (ENTRY + "  needs: [a]", 4, "a cycle in needs: a -> a"),
        (ENTRY + "  needs: b\n- {id: b, run: ls, needs: a}", 4, "a cycle in needs: a -> b -> a"),
        (ENTRY + "  expect:\n    contain: x", 5, "did you mean 'contains'?"),
        (ENTRY + "  expect:\n    number: {maximum: 1}", 5, "did you mean 'max'?"),
        (ENTRY + "  expect:\n    number: {min: 2, max: 1}", 5, "min is above max"),
        (ENTRY + "  expect:\n    equals: 12.10", 5, '"12.10"'),
        (ENTRY + "  expect:\n    equals:", 5, "would judge nothing"),
        (ENTRY + "  expect:\n    contains: ''", 5, "would judge nothing"),
        (ENTRY + "  expect:\n    matches: '('", 5, "not a regular expression"),
        (ENTRY + "  expect:\n    matches: [0-9]", 5, "in quotes"),
        ("vars: {scratch: a}\nchecks:\n- id: a\n  run: ls {{ scrach }}", 4, "did you mean 'scratch'?"),
        ("vars: {a: }\nchecks:\n- id: a\n  run: ls {{ a }}", 4, "--var a=VALUE"),
        ("vars: {a: b}\nchecks:\n- id: a\n  run: ls {{ a | upper }}", 4, "no expressions"),
        ("extends: base.yml\nvars:\n  pin: 12.10", 3, '"12.10"'),
        ("extends: base.yml\nvars:\n  level: 9", 3, "1 or 2"),
        ("extends: base.yml\nvars:\n  levl: 2", 3, "did you mean 'level'?"),
        ("vars:\n  a: '{{ b }}'\n  b: '{{ a }}'\n" + ENTRY, 2, "a cycle in vars: a -> b -> a"),
        (DOUBLING + ENTRY, 18, "limit of 1 MB"),
        ("name: a\nextends: adit", 2, "did you mean 'audit'?"),
        ("name: a\nextends: ~nobody-at-all/x.yml", 2, "there is no runbook"),
        ("name: a\nextends: book.yml", 2, "circle"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_mistake_gets_its_file_line_and_a_suggestion(load, refusal, text, line, words):
    message = refusal(load, text)
    assert message.startswith(f"book.yml:{line}: ")
    assert words in message


def test_a_mistake_is_pinned_on_the_file_that_made_it(load, write, refusal):
    write("base.yml", "checks:\n- use: toy.driver\n  with: {level: 9}")
    assert refusal(load, "extends: base.yml\nchecks:\n- {use: toy.driver, with: {pin: a}}").startswith("base.yml:3: ")
    assert load("extends: base.yml\nchecks:\n- {use: toy.driver, with: {level: 2}}").steps[0].params["level"] == 2


def test_a_chain_of_extends_is_bounded(load, write, refusal):
    write("0.yml", ENTRY)
    for number in range(1, 20):
        write(f"{number}.yml", f"extends: {number - 1}.yml")
    assert len(load("extends: 10.yml").steps) == 1
    assert "more than 16 deep" in refusal(load, "extends: 19.yml")


def test_a_bad_var_is_refused(load, refusal):
    assert refusal(load, "extends: base.yml", level="9").startswith("--var level: ")
    text = "checks: [{use: toy.driver, with: {level: '{{ level }}'}}]"
    assert refusal(load, text, Settings(vars={"level": 9})).startswith("vars: level, in the site settings: ")
    assert "did you mean 'level'?" in refusal(load, "extends: base.yml", levl="2")
    assert "write a list as [a, b]" in refusal(load, "extends: base.yml", names="[a")


@pytest.mark.slow
def test_lint_reports_every_file_and_exits_2(cli, write):
    write("bad.yml", "checks:\n- use: node.reachabel")
    done = cli("lint", "bad.yml", "gone.yml", "audit")
    assert (done.returncode, done.stdout[:10]) == (2, "audit: ok,")
    first, second = done.stderr.splitlines()
    assert first == "rackvet: bad.yml:2: unknown check 'node.reachabel'; did you mean 'node.reachable'?"
    assert "'gone.yml'" in second


def test_a_parameter_outside_with_is_pointed_there(load, refusal):
    assert "go under `with`" in refusal(load, "checks: [{use: toy.driver, ratio: 2}]")
