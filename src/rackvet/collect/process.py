"""Running the script through a child process: the local shell here, and `ssh` or `srun` for those transports."""

import os
import selectors
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from rackvet.collect.transport import POLL_SECONDS, Intake, Job, Reply
from rackvet.model.node import Node
from rackvet.model.probe import Trouble

Diagnosis = Callable[[int | None, str], tuple[Trouble, str]]  # from an early exit's status and stderr


def script_failed(status: int | None, stderr: str) -> tuple[Trouble, str]:
    return Trouble.NO_SCRIPT, stderr.rpartition("\n")[2].strip()[:200] or f"the shell exited {status}"


class LocalTransport:
    def run(self, node: Node, job: Job) -> Reply:
        return run_process(["/bin/sh", "-s"], job, script_failed)


def run_process(
    arguments: Sequence[str],
    job: Job,
    diagnose: Diagnosis,
    environment: Mapping[str, str] | None = None,
    *,
    linger: float = 2,  # how long to wait for a child that was told to stop
    hang_up: signal.Signals = signal.SIGTERM,
) -> Reply:
    pipe = subprocess.PIPE
    environment = {**os.environ, **(environment or {})}
    environment.pop("RACKVET_BMC_PASSWORD", None)
    try:  # in a session of its own, the child has no terminal to prompt on
        child = subprocess.Popen(
            arguments, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, env=environment, start_new_session=True
        )
    except OSError as error:
        return Reply(trouble=Trouble.CONTROLLER, detail=f"{arguments[0]}: {error.strerror}")
    intake = Intake(job)
    reply = None
    try:
        reply = _exchange(child, job, intake)
    finally:
        _end(child, hang_up, linger, politely=not (reply and reply.trouble))
    return reply or intake.reply(*diagnose(child.returncode, intake.stderr))


def _exchange(child: "subprocess.Popen[bytes]", job: Job, intake: Intake) -> Reply | None:
    """None if the child's output ended before the script did."""
    assert child.stdin and child.stdout and child.stderr
    unsent = memoryview(job.script)
    os.set_blocking(child.stdin.fileno(), False)
    with selectors.PollSelector() as selector:
        selector.register(child.stdin, selectors.EVENT_WRITE)
        selector.register(child.stdout, selectors.EVENT_READ, intake.add)
        selector.register(child.stderr, selectors.EVENT_READ, intake.add_stderr)
        while not (reply := intake.early_reply()) and selector.get_map():
            ready = selector.select(POLL_SECONDS)
            if not ready and child.poll() is not None and not selector.select(0):
                break  # something that it started holds the pipes
            for key, _ in ready:
                if key.data:
                    if chunk := os.read(key.fd, 65536):
                        key.data(chunk)
                    else:
                        selector.unregister(key.fd)
                    continue
                try:
                    unsent = unsent[os.write(key.fd, unsent) :]
                except BrokenPipeError:
                    unsent = unsent[:0]
                if not unsent:
                    selector.unregister(key.fd)
                    child.stdin.close()
    return reply


def _end(child: "subprocess.Popen[bytes]", hang_up: signal.Signals, linger: float, politely: bool) -> None:
    """Never KILL: a local script stops its probes before it exits, and needs no one to wait for that."""
    with suppress(subprocess.TimeoutExpired):
        child.wait(0.5 if politely else 0)
    if child.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, hang_up)
    for stream in (child.stdin, child.stdout, child.stderr):
        if stream:
            stream.close()
    with suppress(subprocess.TimeoutExpired):
        child.wait(linger)
