"""A real IPMI BMC: OpenIPMI's ipmi_sim on loopback, with a temperature, a fan and two power supplies."""

import os
import signal
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

from rackvet.model.node import Bmc
from tests.support.required import free_port, program, wait_until

PASSWORD = "only-for-tests"
SUPPLIES = {0: 3, 1: 4}  # sensor numbers
PRESENT, FAILED, AC_LOST = 0, 1, 3  # a power supply sensor's state bits

CONFIG = """\
name "lab"
set_working_mc 0x20
  startlan 1
    addr 127.0.0.1 {port}
    priv_limit admin
    allowed_auths_user md5
    allowed_auths_admin md5
    guid 0123456789abcdef0123456789abcdef
  endlan
  chassis_control "./chassis"
  user 2 true "auditor" "{password}" user 10 md5
"""
CHASSIS = """\
#!/bin/sh
[ "$1 $2" != "get power" ] || echo "power:$(cat power)"
"""


def _record(record_type, number, entity, fields, name):
    """A sensor data record, as the IPMI specification lays it out."""
    body = [0x20, 0, number, *entity, *fields, 0xC0 + len(name), *name.encode()]
    return "main_sdr_add 0x20 " + " ".join(map(hex, [0, 0, 0x51, record_type, len(body), *body]))


def _analogue(number, name, sensor_type, unit, scale, upper=(0, 0, 0), lower=(0, 0, 0)):
    """Each triple of limits runs from non-recoverable to non-critical. The reading comes from the file `name`."""
    limits = (*upper, *lower)
    readable = "".join(str(int(limit > 0)) for limit in limits)
    masks = [0x95, 0x7A, 0x95, 0x7A, int(readable, 2), 0]
    fields = [0x7F, 0x44, sensor_type, 1, *masks, 0, unit, 0, 0, scale, *[0] * 9, 255, 0, *limits, *[0] * 5]
    return [
        _record(1, number, (7, 1), fields, name),
        f'sensor_add 0x20 0 {number} {sensor_type} 1 poll 100 file "{name}" div={scale}',
        f"sensor_set_threshold 0x20 0 {number} readable {readable} {' '.join(map(str, limits))}",
        f"sensor_set_event_support 0x20 0 {number} enable scanning per-state" + " 000101010010101" * 4,
    ]


def _supply(psu):
    number = SUPPLIES[psu]
    return [
        _record(2, number, (10, psu), [0x67, 0x40, 8, 0x6F, *[15, 0] * 3, 0xC0, *[0] * 10], f"STATUS_PSU{psu}"),
        f"sensor_add 0x20 0 {number} 8 0x6f",
        f"sensor_set_event_support 0x20 0 {number} enable scanning per-state" + " 000000000001111" * 4,
        f"sensor_set_bit 0x20 0 {number} {PRESENT} 1 0",
    ]


class IpmiLab:
    def __init__(self, folder, port, process):
        self.folder = folder
        self.process = process
        self.bmc = Bmc("127.0.0.1", port, "ipmi", "auditor", PASSWORD)

    def ipmitool(self, *arguments):
        address = ["-I", "lanplus", "-H", "127.0.0.1", "-p", str(self.bmc.port), "-C", "3", "-N", "1", "-R", "1"]
        command = [program("ipmitool"), *address, "-L", "USER", "-U", "auditor", "-E", *arguments]
        return subprocess.run(command, env={"IPMI_PASSWORD": PASSWORD}, capture_output=True, text=True).stdout

    def wait_for(self, text):
        wait_until(lambda: text in self.ipmitool("sdr", "elist"), f"the sensors show {text}")

    def set_reading(self, name, value):
        (self.folder / name).write_text(f"{value}\n")
        self.wait_for(f"| {value} ")

    def set_power(self, on):
        (self.folder / "power").write_text(f"{on:d}\n")

    def fail_supply(self, psu):
        self.process.stdin.write(f"sensor_set_bit 0x20 0 {SUPPLIES[psu]} {FAILED} 1 1\n".encode())
        self.wait_for("Failure detected")

    @contextmanager
    def late_by(self, seconds):
        """The BMC behind a relay that holds back each of its answers."""
        address, over = ("127.0.0.1", self.bmc.port), threading.Event()

        class Relay(socketserver.BaseRequestHandler):
            def handle(self):
                packet, front = self.request
                with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as back:
                    back.settimeout(5)
                    back.sendto(packet, address)
                    answer = back.recv(2048)
                    over.wait(seconds)
                    front.sendto(answer, self.client_address)

        with socketserver.ThreadingUDPServer(("127.0.0.1", 0), Relay) as relay:
            threading.Thread(target=relay.serve_forever).start()
            try:
                yield replace(self.bmc, port=relay.server_address[1])
            finally:
                over.set()
                relay.shutdown()

    def freeze(self):
        os.kill(self.process.pid, signal.SIGSTOP)


@contextmanager
def ipmi_lab(folder):
    port = free_port(socket.SOCK_DGRAM)
    commands = [
        "mc_setbmc 0x20",
        "mc_add 0x20 0 no-device-sdrs 1 1 2 0x9f 0x1291 0xf02",
        "sel_enable 0x20 1000 0x0a",
        *_analogue(1, "TEMP_GPU0", 1, 1, 1, upper=(100, 90, 80)),
        *_analogue(2, "FAN1", 4, 18, 100, lower=(5, 10, 20)),
        *(line for psu in SUPPLIES for line in _supply(psu)),
        "mc_enable 0x20\n",
    ]
    files = {"lan.conf": CONFIG.format(port=port, password=PASSWORD), "bmc.emu": "\n".join(commands)}
    (folder / "state").mkdir(parents=True)
    for name, text in {**files, "chassis": CHASSIS, "power": "1\n", "TEMP_GPU0": "45\n", "FAN1": "9000\n"}.items():
        (folder / name).write_text(text)
    (folder / "chassis").chmod(0o755)
    command = [program("ipmi_sim"), "-c", "lan.conf", "-f", "bmc.emu", "-s", "state", "-p"]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0) as process:
        try:
            lab = IpmiLab(folder, port, process)
            lab.wait_for("45 degrees C")
            lab.wait_for("9000 RPM")
            yield lab
        finally:
            process.kill()
