"""What a triage samples: the GPUs each second, and the counters of the ports and the host, under a job or idle."""

import re
from collections.abc import Iterable
from dataclasses import replace

from rackvet_sim import training
from rackvet_sim.node import JOB_PID, Fault, SimNode
from rackvet_sim.parts.gpu.smi import visible_gpus
from rackvet_sim.training import Incident, Job


def _of_the_job(name: str, description: str, status: str = "warn") -> Fault:
    return Fault(name, description, "triage.job", status, cluster_wide=True, needs_a_job=True)


FAULTS = [
    Fault("straggler", "one GPU of a running job was left with a low clock", "triage.gpus", needs_a_job=True),
    Fault("port-flapping", "one compute port keeps dropping its link", "triage.ports", needs_a_job=True),
    Fault("cpu-hog", "stray processes take the CPUs from a running job", "triage.hosts", needs_a_job=True),
    Fault(
        "thermal-trip", "a hot CPU switched the node off", "node.reachable", implies=("node-down",), needs_a_job=True
    ),
    Fault("clock-ahead", "the node's clock is 90 s ahead", "triage.timeline", "pass", needs_a_job=True),
    Fault(
        "rank-stopped",
        "one rank has stopped, and the others wait for it",
        "triage.ending",
        needs_a_job=True,
    ),
    _of_the_job("job-hang", "the ranks wait for each other for ever"),
    _of_the_job("job-starved", "the data loader is too slow for the GPUs"),
    _of_the_job("job-on-ethernet", "NCCL has fallen back to sockets"),
    _of_the_job("job-no-gpudirect", "the job has switched GPUDirect RDMA off"),
    _of_the_job("job-memory-full", "the job holds nearly all of the GPUs' memory"),
    _of_the_job("job-memory-bound", "memory bandwidth sets the job's pace", "pass"),
]

FRAMES = 20  # seconds, after which the GPUs' readings repeat
CPUS = 224
_COUNTER = "sys/class/infiniband/{}/ports/1/counters/{}"
_RISING = r"[-0-9.]+@[0-9.]+"  # a counter, as its value when the cluster was made and its rise a second


def query_rows(job: Job, node: SimNode, second: int) -> str:
    generation = 4 if node.model.generation == "ampere" else 5
    rows = []
    for index, gpu in enumerate(visible_gpus(node)):
        r = training.reading(job, node, gpu, second)
        rows.append(
            f"{index}, 0000{gpu.address.upper()}, {node.model.gpu_name}, 0x{r.reasons:016X}, {r.utilisation:.0f}, "
            f"{r.memory_utilisation:.0f}, {r.memory_used:.0f}, {node.model.gpu_memory_mib}, {r.clock:.0f}, "
            f"{r.power:.2f}, {r.power_limit:.2f}, {r.temperature:.0f}, {r.pcie_width}, {generation}\n"
        )
    return "".join(rows)


def activity_table(job: Job, node: SimNode, seconds: Iterable[int]) -> str:
    rows = [f"{'#Entity':<10}{'SMACT':<13}{'TENSO':<13}DRAMA", "ID"]
    for second in seconds:
        for index, gpu in enumerate(visible_gpus(node)):
            r = training.reading(job, node, gpu, second)
            shares = (0.12 * r.utilisation + 1.2 * r.tensor_activity, r.tensor_activity, 0.9 * r.memory_utilisation)
            rows.append(f"GPU {index:<6}" + "".join(f"{share / 100:<13.3f}" for share in shares))
    return "\n".join(rows) + "\n"


def counters(job: Job, node: SimNode) -> dict[str, str]:
    """Each file's first line, in which a number that rises is written as `_RISING`."""
    noise, hog = job.noise(node.number, "host"), job.on(node, "cpu-hog")
    busy = 100 if hog else noise.uniform(8, 14) * (not job.has_ended) + 0.2
    writes = bool(job.checkpoint) and node.number == 1
    io_wait = noise.uniform(6, 12) if writes or job.has("job-starved") else noise.uniform(0, 0.4)
    ticks = (0.8 * busy, 0, 0.2 * busy, max(100 - busy - io_wait, 0), io_wait, 0, 0, 0)
    load = CPUS * (1.2 + 4 * hog.strength if hog else (busy + io_wait) / 100)
    files = {
        "proc/stat": "cpu  " + " ".join(f"9000000@{CPUS * share:.1f}" for share in ticks) + " 0 0",
        "proc/loadavg": f"{load:.2f} {load:.2f} {load:.2f} 30/4100 52100",
        "proc/pressure/memory": f"some avg10=0.00 avg60=0.00 avg300=0.00 total=81000@{noise.uniform(0, 3000):.0f}",
    }
    collectives = 30 * job.has("job-on-ethernet")
    for way, gbps in (("rx", collectives + 3 * job.pace), ("tx", collectives + 0.1 * job.pace + 10 * writes)):
        files[f"sys/class/net/enp209s0f1np1/statistics/{way}_bytes"] = f"7000000@{gbps * 1e9 / 8:.0f}"
    for hca in node.hcas[: len(node.gpus)]:
        words = training.port_gbps(job, node, hca) * 1e9 / 32
        for name in ("port_xmit_data", "port_rcv_data"):
            files[_COUNTER.format(hca.name, name)] = f"5000000@{words:.0f}"
    return files


def error_counters(job: Job, node: SimNode) -> dict[str, str]:
    return {
        _COUNTER.format(hca.name, name): f"{2 + rate * (node.created - since):.3f}@{rate:.4f}"
        for hca in node.hcas
        for name, (since, rate) in training.port_errors(job, node, hca).items()
    }


def at(line: str, elapsed: float) -> str:
    def value(found: re.Match[str]) -> str:
        base, rate = map(float, found[0].split("@"))
        return str(int(base + rate * elapsed))

    return re.sub(_RISING, value, line)


# Each reading of the counters starts by asking for the time, so that is when they move on.
_ADVANCE = f"""\
now=$(command -p date +%s.%N)
awk -F '\\t' -v root="$ROOT" -v now="$now" 'NR == 1 {{ elapsed = now - $1; next }} {{
  line = $2
  while (match(line, /{_RISING}/)) {{
    split(substr(line, RSTART, RLENGTH), part, "@")
    line = substr(line, 1, RSTART - 1) sprintf("%.0f", part[1] + part[2] * elapsed) substr(line, RSTART + RLENGTH)
  }}
  print line > (root "/" $1)
}}' "$ROOT/run/counters"
echo "reading $now\""""


def ras_report(job: Job) -> str:
    stopped = [found.node for found in job.incidents if found.fault == "rank-stopped"]
    lines = [
        "Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors",
        "    #  in group  per comm  per node  per comm  in group",
        f"    0         1         4         8        32        32   RUNNING  {'INCOMPLETE' if stopped else 'OK'}",
    ]
    for number in stopped:
        lines += ["", "INCOMPLETE", "  Missing communicator data from 1 job process"]
        lines.append(f"  Process {JOB_PID} on node {_address(number)} managing GPU 5")
    return "\n".join(lines) + "\n"


def _address(number: int) -> str:
    return f"198.18.{number // 250}.{number % 250 + 1}"


def install(node: SimNode) -> None:
    faults = (node.job or {}).items()
    incidents = tuple(
        Incident(name, number, time, strength=1 if name == "port-flapping" else 0.5)  # so that each sample has a drop
        for number, planted in faults
        for name, time in planted.items()
    )
    incidents += tuple(replace(found, fault="job-hang") for found in incidents if found.fault == "rank-stopped")
    job = Job(incidents, has_ended=node.job is None)
    files = counters(job, node)
    for path, line in files.items():
        node.file(f"/{path}", at(line, 0) + "\n")

    frames = 1 if job.has_ended else FRAMES
    for second in range(frames):
        node.file(f"/run/gpus/{second}", query_rows(job, node, second))
    frame = f'cat "$ROOT/run/gpus/$(($(command -p date +%s) % {frames}))"'
    node.respond("nvidia-smi", "--query-gpu=index,pci.bus_id,name,clocks_throttle_reasons.active,*", frame)
    node.answer("dcgmi", "dmon -e 1002,1004,1005 *", activity_table(job, node, range(min(frames, 5))))
    node.file("/proc/sys/kernel/hostname", f"{node.name}\n")
    if job.has_ended:
        return

    if job.has("rank-stopped"):
        node.file("/proc/net/fib_trie", f"Local:\n  |-- {_address(node.number)}\n     /32 host LOCAL\n")
        node.file("/proc/net/tcp", "   0: 0100007F:6D7C 00000000:0000 0A 00000000:00000000 00:00000000 00000000\n")
        node.answer("ncclras", "-v", ras_report(job))

    rows = (f"{path}\t{line}\n" for path, line in (files | error_counters(job, node)).items())
    node.file("/run/counters", f"{node.created}\n{''.join(rows)}")
    node.respond("date", "+reading %s.%N", _ADVANCE)
    node.respond("date", "*", 'command -p date "$@"' + " -d '+90 seconds'" * node.has("clock-ahead"))
    node.kernel_log += training.kernel_lines(job, node)
    state = "D (disk sleep)" if node.has("mount-dead") else "R (running)"
    status = {"Name": "python3", "State": state, "Pid": JOB_PID, "PPid": 51800, "voluntary_ctxt_switches": 90210}
    node.file(f"/proc/{JOB_PID}/status", "".join(f"{name}:\t{value}\n" for name, value in status.items()))
    node.file(f"/proc/{JOB_PID}/environ", "RANK=0\0" + "NCCL_NET_GDR_LEVEL=LOC\0" * job.has("job-no-gpudirect"))
