#!/bin/sh
# Keeps a job off a node that is definitely unfit. In slurm.conf:
#   Prolog=/etc/slurm/prolog.sh
#   PrologFlags=Alloc
#   SchedulerParameters=nohold_on_prolog_fail
# Add --observe to the gate for the first week, and read `journalctl -t rackvet-gate`.

export PATH=/opt/rackvet/bin:/usr/local/bin:/usr/bin:/bin # Slurm sets none; it has to hold scontrol and squeue too

said=$(timeout -k 1 28 rackvet gate --hook prolog --budget 8s)
status=$?

# Slurm drains the node on any exit but 0, and a broken Python exits 1 too. So only the gate's own word counts.
case $said in
  "rackvet gate: fail: "*) exit 1 ;;
  "rackvet gate: "*) ;;
  *) timeout 1 logger -t rackvet-gate "not checked: rackvet exited $status" ;;
esac
exit 0
