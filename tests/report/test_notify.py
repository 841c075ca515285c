import json
import socket
import sys
import threading
from dataclasses import replace
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller
from click.testing import CliRunner

from rackvet.cli import rackvet
from rackvet.config.settings import Settings, load_settings
from rackvet.model.errors import ConfigError
from rackvet.model.result import Change, Status
from rackvet.report import news, notify
from rackvet.store.database import Database
from tests.support.reports import SILENCE, hostile, mixed, problem, recording_of
from tests.support.required import free_port

SECRET = "s3cr3t-t0ken"
NO_NEWS = recording_of(
    problem("dgx01", "gpu.xid", "old", change=Change.ONGOING), problem("dgx02", "gpu.xid", "known", silence=SILENCE)
).run


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = self.path.rpartition("/")[2]
        if name not in self.server.down:
            self.server.received.append((name, message))
        self.send_response(503 if name in self.server.down else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.received, server.down = [], set()
        server.url = lambda name, scheme="http": f"{scheme}://127.0.0.1:{server.server_port}/{SECRET}/{name}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@pytest.fixture
def mail():
    mailbox = Mailbox()
    server = Controller(mailbox, hostname="127.0.0.1", port=free_port(), ready_timeout=30)
    mailbox.url = f"mailto://127.0.0.1:{server.port}?from=rackvet@example.org&to=ops@example.org"
    server.start()
    yield mailbox
    server.stop()


def warnings_of(run, **targets):
    warnings = []
    notify.notify(run, Settings(**targets), warnings.append)
    assert SECRET not in str(warnings)
    return warnings


@pytest.mark.slow
def test_one_message_has_the_new_worse_and_cleared_findings(web, mail):
    assert warnings_of(mixed().run, notify=[mail.url], webhooks=[web.url("a")]) == []
    [(_, message)], [letter] = web.received, mail
    assert [(found["change"], found["nodes"]) for found in message["findings"] + message["cleared"]] == [
        ("new", "dgx03"),
        ("worse", "dgx04"),
        ("cleared", "dgx01"),
    ]
    assert letter["Subject"] == message["title"] == "rackvet audit: 1 new, 1 worse, 1 cleared"
    assert message["text"].splitlines()[2:] == [
        "NEW FAIL dgx03 gpu.xid: Xid 79 (reboot)",
        "WORSE UNKNOWN dgx04 gpu.xid: the log is unreadable (reboot)",
        "CLEARED dgx01 ib.ports: a port is down",
        "",
        "rackvet report 20260301-021500-ab12",
    ]
    assert "NEW FAIL dgx03 gpu.xid: Xid 79" in letter.get_body(("plain",)).get_content()


def test_no_news_is_no_message(web):
    assert warnings_of(NO_NEWS, webhooks=[web.url("a")]) == web.received == []


def test_a_failed_delivery_is_repeated_in_order_to_that_target_alone(web, capfd):
    targets = {"webhooks": [web.url("a"), web.url("b")], "notify": [web.url("c", "json")]}
    web.down = {"b", "c"}
    for run_id in ("first", "second"):
        by_apprise, by_webhook = warnings_of(replace(mixed().run, id=run_id), **targets)
    assert by_webhook == "webhooks entry 2 was not notified: it answered HTTP 503; the next run will try again"
    assert by_apprise.startswith("notify entry 1 was not notified")
    assert SECRET.encode() not in Database().path.read_bytes()
    assert SECRET not in "".join(capfd.readouterr())

    web.down = set()
    assert warnings_of(NO_NEWS, **targets) == warnings_of(NO_NEWS, **targets) == []
    for target in "abc":
        texts = [message.get("text") or message["message"] for name, message in web.received if name == target]
        assert [text.split()[-1] for text in texts] == ["first", "second"]


def test_a_broken_store_does_not_stop_the_news(web):
    Database().path.parent.mkdir()
    Database().path.write_text("not a database" * 100)
    web.down = {"b"}
    run = recording_of(problem("dgx01", "gpu.xid", "Xid 79", change=None, first_seen=None)).run
    [warning] = warnings_of(run, webhooks=[web.url("a"), web.url("b")])
    assert warning.endswith("the message could not be kept")
    assert [message["title"] for _, message in web.received] == ["rackvet audit: 1 found"]


def test_a_target_that_never_answers_is_given_up_and_tried_again(web, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as mute, monkeypatch.context() as patch:
        patch.setattr(notify, "SECONDS", 0.2)
        [warning] = warnings_of(mixed().run, webhooks=[f"http://127.0.0.1:{mute.getsockname()[1]}/{SECRET}"])
    assert warning.endswith("the next run will try again")
    assert warnings_of(NO_NEWS, webhooks=[web.url("a")]) == []
    assert len(web.received) == 1


def test_bad_targets_are_named_without_their_urls():
    webhooks = [f"http://127.0.0.1:{free_port()}/{SECRET}", f"http://127.0.0.1:{SECRET}/"]
    warnings = warnings_of(mixed().run, notify=[f"nonsense://{SECRET}"], webhooks=webhooks)
    assert [warning.partition(";")[0] for warning in warnings] == [
        "notify entry 1 was not notified: Apprise does not understand its URL",
        "webhooks entry 1 was not notified: ConnectError",
        "webhooks entry 2 was not notified: InvalidURL",
    ]


def test_without_apprise_webhooks_still_work(web, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    [warning] = warnings_of(mixed().run, notify=[web.url("a", "json")], webhooks=[web.url("b")])
    assert "Apprise is not installed" in warning
    assert [name for name, _ in web.received] == ["b"]


@pytest.mark.parametrize("setting", [f"webhooks: [slack://{SECRET}]", f"notify: slack://{SECRET}"])
def test_a_mistake_in_the_settings_does_not_quote_the_url(tmp_path, setting):
    (tmp_path / "config.yml").write_text(setting)
    with pytest.raises(ConfigError, match=r"config\.yml:1: (webhooks|notify)") as caught:
        load_settings(tmp_path / "config.yml")
    assert SECRET not in str(caught.value)


def test_mentions_and_markup_stay_text(web, mail):
    assert warnings_of(hostile().run, notify=[mail.url, f"{mail.url}&format=html"], webhooks=[web.url("a")]) == []
    bodies = [letter.get_body(("html", "plain")) for letter in mail]
    assert {body.get_content_subtype() for body in bodies} == {"html", "plain"}
    for text in (web.received[0][1]["text"], *(body.get_content() for body in bodies)):
        assert "window.ran" in text
        assert [mark for mark in ("@channel", "!here>", "!here&gt;", "<script", "](", "\x1b") if mark in text] == []


def test_a_message_is_bounded_and_says_what_it_left_out():
    many = [problem("dgx01", "gpu.xid", f"{number} {'x' * 9000}", advice="y" * 9000) for number in range(70)]
    message = news.message_of(recording_of(*many).run)
    assert len(message["text"]) <= news.MOST_TEXT
    assert f"and {70 - message['text'].count('NEW FAIL')} more" in message["text"]
    assert (len(message["findings"]), message["left_out"]) == (50, 20)
    assert len(json.dumps(message)) < 100_000


@pytest.mark.slow
def test_run_notifies_and_keeps_its_exit_code_and_its_run(web, tmp_path):
    (tmp_path / "config.yml").write_text(f"webhooks: ['{web.url('a')}']")
    (tmp_path / "flag.yml").write_text(f"schema: 1\nname: flag\nchecks: [{{id: flag, run: test -e {tmp_path}/flag}}]")

    def command(*arguments):
        done = CliRunner().invoke(rackvet, ["--config", tmp_path / "config.yml", *arguments], standalone_mode=False)
        return done.return_value, done.stderr

    run = ("run", str(tmp_path / "flag.yml"), "--local")
    assert command(*run) == command(*run) == command("report", "last") == (1, "")
    (tmp_path / "flag").touch()
    web.down = {"a"}
    code, stderr = command(*run)
    assert (code, "webhooks entry 1 was not notified" in stderr) == (0, True)
    web.down = set()
    assert command("report", "last") == command(*run) == (0, "")
    assert [message["title"] for _, message in web.received] == ["rackvet flag: 1 new", "rackvet flag: 1 cleared"]


def test_each_target_hears_only_of_its_severity_and_its_checks(web):
    run = recording_of(
        problem("dgx01", "gpu.xid", "off the bus", explains=("ib.ports",)),
        problem("dgx01", "ib.ports", "down"),
        replace(problem("dgx02", "host.disk", "nearly full"), status=Status.WARN),
    ).run
    routes = {"all": {}, "pager": {"severity": "FAIL"}, "fabric": {"checks": "ib.*"}, "bmc": {"checks": ["bmc.*"]}}
    assert warnings_of(run, webhooks=[{"url": web.url(name), **route} for name, route in routes.items()]) == []
    heard = {name: [finding["check"] for finding in message["findings"]] for name, message in web.received}
    assert heard == {"all": ["gpu.xid", "host.disk"], "pager": ["gpu.xid"], "fabric": ["gpu.xid"]}
