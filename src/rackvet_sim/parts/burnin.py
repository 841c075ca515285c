"""ib_write_bw, and an all-reduce started by mpirun. They finish at once, and read their partners' speeds from files."""

import random

from rackvet_sim.node import FAULTY_GPU, Fault, SimNode

FAULTS = [
    Fault("slow-rail", "one compute port shows its full rate, but carries half of it", "ib.bandwidth"),
    Fault("no-gdrdma", "/etc/nccl.conf turns GPUDirect RDMA off", "nccl.multi_node"),
]

_WRITE_BW = """\
for word; do
  case $last in -d) device=$word ;; -p) partner= ;; esac
  case $last:$word in -p:* | *:-*) ;; *) partner=$word ;; esac
  last=$word
done
read -r gbps <"$ROOT/simulated/$device"
if [ -n "$partner" ]; then
  read -r theirs <"$ROOT/../../$partner/root/simulated/$device" || exit
  [ "${gbps%.*}" -lt "${theirs%.*}" ] || gbps=$theirs
fi
echo "                    RDMA_Write BW Test"
echo " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]"
echo " 1048576    139800           0.00               $gbps 		   0.046600"
"""

_MPIRUN = """\
for word; do [ "$last" != -H ] || hosts=$word; last=$word; done
echo "# Collective test starting: all_reduce_perf"
echo "# nThread 1 nGpus 1 minBytes 8589934592 maxBytes 8589934592 validation: 1"
rank=0 busbw=9999 IFS=,
for host in $hosts; do
  IFS=" " read -r own way <"$ROOT/../../${host%:*}/root/simulated/nccl" || exit
  [ "$own" -gt "$busbw" ] || busbw=$own
  echo "${host%:*}:50211:50290 [0] NCCL INFO Channel 00/0 : $rank[0] -> 0[0] [send] via $way"
  first=$rank
  while [ "$rank" -lt $((first + ${host#*:})) ]; do
    echo "#  Rank $rank Group  0 Pid  50211 on ${host%:*} device $((rank - first))"
    rank=$((rank + 1))
  done
done
half="$((16000000 / busbw))  $((busbw * rank / (2 * rank - 2))).00  $busbw.00       0"
echo "  8589934592    2147483648     float     sum      -1   $half   $half"
echo "# Out of bounds values : 0 OK"
echo "# Avg bus bandwidth    : $busbw"
"""


def install(node: SimNode) -> None:
    noise = random.Random(f"{node.name} rails")
    rails = []
    for hca in (hca for hca in node.hcas if hca.role == "compute"):
        share = 0.5 if node.has("slow-rail") and hca.gpu == FAULTY_GPU else 1
        rails.append(node.model.compute_rate * noise.uniform(0.96, 0.98) * share)
        node.file(f"/simulated/{hca.name}", f"{rails[-1]:.2f}\n")
    busbw = 0.92 * min(rails) * len(rails) / 8
    way = f"{busbw / 3:.0f} NET/IB/0" if node.has("no-gdrdma") else f"{busbw:.0f} NET/IB/0/GDRDMA"
    node.file("/simulated/nccl", f"{way}\n")

    node.answer("ib_write_bw", "--help", "Usage:\n  --report_gbits\n  --use_cuda_bus_id=<id>\n  --use_cuda_dmabuf\n")
    node.respond("ib_write_bw", "*", _WRITE_BW)
    node.answer("all_reduce_perf_mpi", "*", stderr="all_reduce_perf_mpi: start it with mpirun\n", status=1)
    node.respond("mpirun", "*", _MPIRUN)
