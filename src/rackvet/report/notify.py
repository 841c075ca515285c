"""Delivering a run's news, and earlier news that is still waiting.

A URL is a secret, and libraries quote it in their errors. So a target is named by its place in the settings, and no
library's message is passed on.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import ExitStack
from functools import partial
from typing import Any

from rackvet.collect.workers import in_background
from rackvet.config.settings import Settings
from rackvet.model.errors import NothingChecked
from rackvet.model.result import Status
from rackvet.model.run import Run
from rackvet.report.news import message_of
from rackvet.store.database import Database, StoreError
from rackvet.store.locks import exclusively
from rackvet.store.outbox import mark_delivered, queue_message, waiting_messages

SECONDS = 30  # for all targets and messages together

Send = Callable[[dict[str, Any]], None]
News = dict[str, dict[str, Any] | None]  # by target
Messages = Mapping[int | None, dict[str, Any]]  # by number in the outbox; None if it could not be kept


class Undelivered(Exception):
    """Says why, without the URL."""


def notify(run: Run, settings: Settings, warn: Callable[[str], None]) -> None:
    """All trouble is a warning: it says nothing about the nodes."""
    targets: dict[str, Send] = {}
    news: News = {}
    for key, listed, send in (("notify", settings.notify, _by_apprise), ("webhooks", settings.webhooks, _by_webhook)):
        for place, target in enumerate(listed, 1):
            name = f"{key} entry {place}"
            targets[name] = partial(send, target.url.get_secret_value())
            news[name] = message_of(run, Status(target.severity), target.checks) if run.has_news else None
    if not targets:
        return
    database = Database()
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusively(database, "notifications", ""))
            takes_backlog = True
        except NothingChecked:  # another run is sending it
            takes_backlog = False
        due = _due(database, news, takes_backlog)
        deliveries = {name: in_background(partial(_deliver, database, targets[name], due[name])) for name in targets}
        finished = wait(deliveries.values(), SECONDS).done
    for name, delivery in deliveries.items():
        error = delivery.exception() if delivery in finished else Undelivered(f"no answer in {SECONDS:g} s")
        if isinstance(error, StoreError):
            warn(f"{name} was notified, and may be again: {error}")
        elif error:
            reason = error if isinstance(error, Undelivered) else type(error).__name__
            outlook = "the message could not be kept" if None in due[name] else "the next run will try again"
            warn(f"{name} was not notified: {reason}; {outlook}")


def _due(database: Database, news: News, takes_backlog: bool) -> dict[str, Messages]:
    """The news is kept before it is sent, so that it outlives a kill."""
    try:
        for target, fresh in news.items():
            if fresh:
                queue_message(database, [target], fresh)
        return {
            target: {
                number: message
                for number, message in waiting_messages(database, target).items()
                if takes_backlog or (fresh and message["run_id"] == fresh["run_id"])
            }
            for target, fresh in news.items()
        }
    except StoreError:
        return {target: {None: fresh} if fresh else {} for target, fresh in news.items()}


def _deliver(database: Database, send: Send, messages: Messages) -> None:
    """In order, and no further than the first failure, so that "cleared" never overtakes "new"."""
    for number, message in messages.items():
        send(message)
        if number is not None:
            mark_delivered(database, number)


def _by_webhook(url: str, message: dict[str, Any]) -> None:
    import httpx

    with httpx.stream("POST", url, json=message, timeout=SECONDS) as response:  # the body is never read
        if not response.is_success:
            raise Undelivered(f"it answered HTTP {response.status_code}")


def _by_apprise(url: str, message: dict[str, Any]) -> None:
    try:
        import apprise
    except ImportError:
        raise Undelivered("Apprise is not installed (it comes with rackvet's `notify` extra)") from None

    service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="rackvet", app_desc="rackvet", async_mode=False))
    if not service.add(url):
        raise Undelivered("Apprise does not understand its URL")
    statuses = {finding["status"] for finding in message["findings"]}
    kind = "failure" if "fail" in statuses else "warning" if statuses else "success"
    if not service.notify(message["text"], message["title"], apprise.NotifyType(kind), apprise.NotifyFormat.TEXT):
        raise Undelivered("the service refused it or could not be reached (`apprise -vv -b test URL` says why)")
