"""Reading Redfish resources over one TLS connection, within limits, from one host only."""

import json
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rackvet.api import Bmc, Request
from rackvet_checks.bmc.access import TIMED_OUT, Obstacle, Obstructed, bmc_of, obstructed_by, time_left

if TYPE_CHECKING:
    import httpx

Resource = dict[str, Any]

MAX_REQUESTS = 200  # a probe
MAX_BYTES = 16 * 2**20  # a probe
MAX_PAGES = 20  # a collection
CONNECT_SHARE = 0.4  # of the probe's time, which leaves room for a second try
LEAST_CONNECT_SECONDS = 10
EXPAND = "?$expand=.($levels=1)"  # a collection's members in one request


class HttpError(Obstructed):
    def __init__(self, status: int, target: str) -> None:
        super().__init__(Obstacle.DENIED if status == 403 else Obstacle.BAD_ANSWER, f"HTTP {status} for {target}")
        self.status = status


def link(resource: Resource, name: str) -> str | None:
    """Where a property of the resource points."""
    target: str | None = (resource.get(name) or {}).get("@odata.id")
    return target


def last_segment(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


class Client:
    def __init__(self, http: "httpx.Client", request: Request) -> None:
        self._http = http
        self._request = request
        self._requests_left = MAX_REQUESTS
        self._bytes_left = MAX_BYTES
        self._expands = True
        self._steps: set[str] = set()  # of a connection, as httpx's trace names them
        self._connect_seconds = max(LEAST_CONNECT_SECONDS, CONNECT_SHARE * time_left(request))

    def get(self, target: str) -> Resource:
        status, location, body = self._send(target)
        if location:  # some BMCs insist on a trailing slash
            status, _, body = self._send(location)
        if status == 401:
            raise Obstructed(Obstacle.DENIED, "HTTP 401")
        if status != 200:
            raise HttpError(status, target)
        try:
            resource = json.loads(body)
        except (ValueError, RecursionError):
            resource = None
        if not isinstance(resource, dict):
            raise Obstructed(Obstacle.BAD_ANSWER, f"{target} is not a JSON object")
        return resource

    def follow(self, resource: Resource, name: str) -> Resource:
        """Empty if the resource has no such link, or if the link dangles."""
        if target := link(resource, name):
            with unless_dangling():
                return self.get(target)
        return {}

    def listed(self, page: Resource) -> Iterator[Resource]:
        """The members of a collection from this page on, each once: pages can overlap."""
        seen = set()
        for _ in range(MAX_PAGES):
            for member in page["Members"]:
                if member["@odata.id"] not in seen:
                    seen.add(member["@odata.id"])
                    yield member
            following = page.get("Members@odata.nextLink") or page.get("@odata.nextLink")
            if not following or len(seen) == page.get("Members@odata.count"):
                return
            page = self.get(following)
        raise Obstructed(Obstacle.BAD_ANSWER, f"a collection has more than {MAX_PAGES} pages")

    def members(self, collection: str | None) -> Iterator[Resource]:
        """The whole resources of a collection: one request a page where the BMC can expand, else one each."""
        if collection:
            for member in self.listed(self.first_page(collection)):
                yield self.whole(member)

    def whole(self, member: Resource) -> Resource:
        return member if len(member) > 1 else self.get(member["@odata.id"])

    def first_page(self, collection: str) -> Resource:
        if self._expands:
            try:
                return self.get(collection + EXPAND)
            except HttpError as error:
                self._expands = error.status == 404
        return self.get(collection)

    def _send(self, target: str) -> tuple[int, str | None, bytes]:
        import httpx

        self._requests_left -= 1
        if self._requests_left < 0:
            raise Obstructed(Obstacle.BAD_ANSWER, f"it takes more than {MAX_REQUESTS} requests")
        left = time_left(self._request)
        timeout = httpx.Timeout(left, connect=min(left, self._connect_seconds))
        try:
            home = self._http.base_url
            url = home.join(target)
            if (url.scheme, url.userinfo, url.netloc) != (home.scheme, b"", home.netloc):
                raise Obstructed(Obstacle.BAD_ANSWER, "it points to another host")
            with self._http.stream("GET", url, timeout=timeout, extensions={"trace": self._note}) as response:
                body = b"".join(map(self._counted, response.iter_raw()))
        except httpx.InvalidURL as error:
            raise Obstructed(Obstacle.BAD_ANSWER, "it has a malformed link") from error
        except httpx.HTTPError as error:
            obstructed = self._unless_heard(_obstructed_by(error))
            if obstructed.obstacle is not Obstacle.SLOW or not isinstance(error, httpx.ConnectTimeout):
                raise obstructed from error
            self._connect_seconds = left  # it is there, so its handshake may have all the time that is left
            return self._send(target)
        return response.status_code, response.headers["Location"] if response.has_redirect_location else None, body

    def _note(self, step: str, _: object) -> None:
        self._steps.add(step)

    def _unless_heard(self, obstructed: Obstructed) -> Obstructed:
        """A BMC that has taken a connection is not silent. It may be slow, or too busy to keep one."""
        if obstructed.detail == TIMED_OUT and "connection.connect_tcp.complete" in self._steps:
            return Obstructed(Obstacle.SLOW)
        if obstructed.obstacle is Obstacle.SILENT and "connection.start_tls.complete" in self._steps:
            return Obstructed(Obstacle.BAD_ANSWER, obstructed.detail)
        return obstructed

    def _counted(self, chunk: bytes) -> bytes:
        time_left(self._request)
        self._bytes_left -= len(chunk)
        if self._bytes_left < 0:
            raise Obstructed(Obstacle.BAD_ANSWER, f"it is larger than {MAX_BYTES >> 20} MB")
        return chunk


@contextmanager
def unless_dangling() -> Iterator[None]:
    try:
        yield
    except HttpError as error:
        if error.status != 404:
            raise


@contextmanager
def understood() -> Iterator[None]:
    """A resource of the wrong shape is the BMC's doing, not a crash of ours."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise Obstructed(Obstacle.BAD_ANSWER, f"it is not laid out as Redfish is ({error!r:.80})") from error


@contextmanager
def connect(request: Request, pinned: bool) -> Iterator[Client]:
    import httpx

    bmc = bmc_of(request)
    try:
        http = httpx.Client(
            base_url=httpx.URL(scheme="https", host=bmc.host, port=bmc.port),
            auth=(bmc.user or "", bmc.password or ""),
            headers={"Accept": "application/json", "Accept-Encoding": "identity"},
            verify=_tls_for(bmc, pinned),
            trust_env=False,
        )
    except httpx.InvalidURL as error:
        raise Obstructed(Obstacle.SETTINGS, f"bmc_host: {error}") from error
    except (OSError, ValueError) as error:
        raise Obstructed(Obstacle.SETTINGS, f"bmc_ca_file {bmc.ca_file}: {error}") from error
    with http, understood():
        yield Client(http, request)


def _tls_for(bmc: Bmc, pinned: bool) -> ssl.SSLContext:
    if not bmc.verify_tls:
        return _unverified(None)
    return _unverified(bmc.ca_file) if pinned else _verified(bmc.ca_file)


@lru_cache(maxsize=32)
def _verified(ca_file: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # on since Python 3.13; few BMC certificates meet it
    return context


@lru_cache(maxsize=32)
def _unverified(pin_file: str | None) -> ssl.SSLContext:
    """Checks no chain, name or date. With a file, the handshake fails unless the peer's very certificate is in it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    if pin_file:
        text = Path(pin_file).read_text(errors="replace")
        blocks = re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", text)
        pins = {ssl.PEM_cert_to_DER_cert(block) for block in blocks}

        class PinnedSocket(ssl.SSLSocket):
            def do_handshake(self, block: bool = False) -> None:
                super().do_handshake(block)
                if self.getpeercert(binary_form=True) not in pins:
                    raise ssl.SSLCertVerificationError("it is not in bmc_ca_file")

        context.sslsocket_class = PinnedSocket
    return context


def _obstructed_by(error: BaseException) -> Obstructed:
    """By the operating system's error beneath httpx's own."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Obstructed(Obstacle.UNTRUSTED, getattr(cause, "verify_message", str(cause)))
    if isinstance(cause, ssl.SSLEOFError) or "disconnected" in str(error):
        return Obstructed(Obstacle.SILENT, "connection dropped")
    if not isinstance(cause, OSError) or isinstance(cause, ssl.SSLError):
        return Obstructed(Obstacle.BAD_ANSWER, str(error))
    return obstructed_by(cause)
