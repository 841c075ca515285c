"""The cost of moving the bytes: paramiko sends each node the script, reads its answer and throws that away.

Arguments: the script's file, the key's file, the port, how many at a time, and the addresses.
"""

import getpass
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import paramiko


def is_answered(script, key, port, address):
    with socket.create_connection((address, port)) as link, paramiko.Transport(link) as session:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.settimeout(2)
        session.connect(username=getpass.getuser(), pkey=key)
        channel = session.open_session()
        channel.exec_command("exec /bin/sh -s")
        channel.sendall(script)
        channel.shutdown_write()
        answer = b"".join(iter(partial(channel.recv, 1 << 20), b""))
        link.shutdown(socket.SHUT_RDWR)
    return answer.endswith(b" done\n")


def main(script, key, port, width, *addresses):
    ask = partial(is_answered, Path(script).read_bytes(), paramiko.PKey.from_path(key), int(port))
    with ThreadPoolExecutor(int(width)) as pool:
        assert all(pool.map(ask, addresses))


if __name__ == "__main__":
    main(*sys.argv[1:])
