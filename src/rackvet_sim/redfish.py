"""The simulated nodes' BMCs: Redfish over TLS, each on its own port of 127.0.0.1."""

import base64
import ipaddress
import json
import secrets
import selectors
import socket
import ssl
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rackvet_sim.cluster import Cluster
from rackvet_sim.effects import take_effect
from rackvet_sim.redfish_tree import RESET, RESET_TYPES, resources

ADDRESS = "127.0.0.1"
USER = "admin"


class Reply(NamedTuple):
    status: int
    body: bytes = b"{}"
    headers: tuple[tuple[str, str], ...] = ()


def look_up(tree: Mapping[str, Any], target: str) -> Reply:
    """One resource. With $expand, a collection holds its members in place of links to them."""
    path, _, query = target.partition("?")
    found = tree.get(path.rstrip("/"))
    if found is None:
        return Reply(404)
    if "$expand" in query and "Members" in found:
        found = {**found, "Members": [tree.get(member["@odata.id"], member) for member in found["Members"]]}
    return Reply(200, json.dumps(found).encode())


def write_certificate(certificate_file: Path, key_file: Path, address: str = ADDRESS) -> None:
    """Self-signed, as a BMC's usually is."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "simulated BMC")])
    now = datetime.now(timezone.utc)
    lifetime = (now - timedelta(days=1), now + timedelta(days=365))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *lifetime)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    certificate_file.write_bytes(certificate.public_bytes(pem))
    key_file.touch(mode=0o600)
    key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))


class RedfishServer:
    """A context manager. Each request sees the node's faults as they are at that moment."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.password = secrets.token_hex(12)
        self.ca_file = cluster.folder / "bmc.crt"
        self.key_file = cluster.folder / "bmc.key"
        write_certificate(self.ca_file, self.key_file)
        self._ports: dict[str, int] = {}
        self._connections: set[socket.socket] = set()

    def host_vars(self, name: str) -> dict[str, Any]:
        """The node's inventory variables."""
        return {
            "bmc_host": ADDRESS,
            "bmc_port": self._ports[name],
            "bmc_user": USER,
            "bmc_password": self.password,
            "bmc_ca_file": str(self.ca_file),
        }

    def reply(self, name: str, target: str, authorization: str) -> Reply:
        return self.resource(name, target) if self._admits(authorization) else Reply(401)

    def act(self, name: str, target: str, authorization: str, body: bytes) -> Reply:
        if not self._admits(authorization):
            return Reply(401)
        reset_type = json.loads(body).get("ResetType")
        if target != RESET or reset_type not in RESET_TYPES:
            return Reply(400)
        if reset_type == "ForceOff":
            self.cluster.plant(name, "node-down")
        elif self.cluster.node(name).has("node-down"):
            take_effect(self.cluster, name, "power-cycle")
        return Reply(200)

    def _admits(self, authorization: str) -> bool:
        expected = b"Basic " + base64.b64encode(f"{USER}:{self.password}".encode())
        return secrets.compare_digest(authorization.encode(), expected)

    def resource(self, name: str, target: str) -> Reply:
        return look_up(resources(self.cluster.node(name)), target)

    def __enter__(self) -> "RedfishServer":
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(self.ca_file, self.key_file)
        with ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            for name in self.cluster.names:
                listener = stack.enter_context(socket.create_server((ADDRESS, 0)))
                listener.setblocking(False)
                self._ports[name] = listener.getsockname()[1]
                selector.register(listener, selectors.EVENT_READ, (listener, name))
            stop, stopped = (stack.enter_context(end) for end in socket.socketpair())
            selector.register(stopped, selectors.EVENT_READ)
            thread = threading.Thread(target=self._accept, args=(selector,), daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.close)
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()
        for connection in self._connections.copy():
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)  # below TLS, which another thread is using

    def _accept(self, selector: selectors.BaseSelector) -> None:
        while True:
            for key, _ in selector.select():
                if key.data is None:
                    return
                listener, name = key.data
                with suppress(OSError):
                    threading.Thread(target=self._serve, args=(listener.accept()[0], name), daemon=True).start()

    def _serve(self, plain: socket.socket, name: str) -> None:
        with suppress(OSError), plain:
            if self.cluster.node(name).has("bmc-down"):
                return  # hanging up, where a real one would time out, keeps the demo quick
            plain.settimeout(60)
            with self._tls.wrap_socket(plain, server_side=True, do_handshake_on_connect=False) as connection:
                self._connections.add(connection)
                try:
                    _Handler(connection, self, name)
                finally:
                    self._connections.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, connection: socket.socket, bmcs: RedfishServer, name: str) -> None:
        self.bmcs = bmcs
        self.name = name
        super().__init__(connection, (ADDRESS, 0), None)  # type: ignore[arg-type]

    def do_GET(self) -> None:
        self._send(self.bmcs.reply(self.name, self.path, self.headers.get("Authorization", "")))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self._send(self.bmcs.act(self.name, self.path, self.headers.get("Authorization", ""), body))

    def _send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        for header in (("Content-Type", "application/json"), ("Content-Length", str(len(reply.body))), *reply.headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Prints nothing."""
