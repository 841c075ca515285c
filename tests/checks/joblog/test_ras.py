"""Asking NCCL's RAS service on a node that has no ncclras."""

import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from rackvet.api import Evidence
from rackvet_checks.joblog.ras import NCCL_RAS, parse_ras

REPORT = b"Group  Comms  Nodes  Ranks\nProcess 4711 on node 192.0.2.3 managing GPU 5\n"


def answer(server):
    connection, _ = server.accept()
    with connection, connection.makefile("rb") as lines:
        question = lines.readline()
        connection.sendall(REPORT)
    return question


@pytest.mark.skipif(bool(shutil.which("ncclras")), reason="ncclras is installed")
def test_bash_asks_twice_by_itself(tmp_path):
    (tmp_path / "proc/net").mkdir(parents=True)
    (tmp_path / "proc/net/tcp").write_text("   0: 0100007F:6D7C 00000000:0000 0A 00000000:00000000\n")
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        server.settimeout(60)
        command = NCCL_RAS.command.replace("localhost/28028", f"127.0.0.1/{server.getsockname()[1]}")
        assert "28028" not in command.replace(str(server.getsockname()[1]), "")
        questions = pool.map(answer, [server] * 2)
        environment = {**os.environ, "SYSROOT": str(tmp_path)}
        done = subprocess.run(["sh", "-c", command], env=environment, capture_output=True, text=True, timeout=60)
        assert list(questions) == [b"verbose status\n"] * 2
    assert [(clue.peer, clue.writer.gpu) for clue in parse_ras(Evidence(command, done.stdout))] == [("192.0.2.3", 5)]
