"""What keeps a login cheap must not let one hang, or hold up another."""

import socket
import threading

import pytest

from rackvet.collect.known_hosts import KnownHosts
from rackvet.collect.login_threads import on_login_thread
from rackvet.collect.ssh_session import new_session
from rackvet.collect.workers import in_background


@pytest.fixture
def ends():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as ours:
        theirs, _ = server.accept()
        with theirs:
            yield ours, theirs


def test_reading_ahead_gives_every_byte_once_and_then_the_end(ends):
    ours, theirs = ends
    packets, sent = new_session(ours).packetizer, bytes(range(251)) * 4000
    in_background(lambda: (theirs.sendall(b"a banner\r\n" + sent), theirs.shutdown(socket.SHUT_WR)))
    assert packets.readline(5) == "a banner"
    assert b"".join(packets.read_all(size) for size in (1, 300_000, 16, len(sent) - 300_017)) == sent
    with pytest.raises(EOFError):
        packets.read_all(1)


def test_the_sessions_end_frees_a_thread_that_sends_to_a_node_that_does_not_read(ends):
    ours, theirs = ends
    packets = new_session(ours).packetizer
    sending = in_background(lambda: packets.write_all(bytes(1 << 25)))
    theirs.recv(1)
    packets.close()
    assert isinstance(sending.exception(30), EOFError)


def test_a_login_that_is_stuck_holds_up_no_other():
    released = threading.Event()
    stuck = in_background(lambda: released.wait(60), on_login_thread)
    assert [in_background(lambda: "done", on_login_thread).result(30) for _ in range(3)] == ["done"] * 3
    assert not stuck.done()
    released.set()


def test_a_key_that_many_nodes_share_vouches_only_for_those_that_are_listed(tmp_path):
    (tmp_path / "known").write_text("dgx01,DGX02 ssh-ed25519 SHARED\ndgx03 ssh-ed25519 OTHER\n")
    known = KnownHosts([str(tmp_path / "known")])
    assert [known.vouches_for(host, "SHARED") for host in ("DGX01", "dgx02", "dgx03")] == [True, True, False]
