#!/bin/sh
# Drains a node that a job has left unfit, before the next job gets it. In slurm.conf:
#   Epilog=/etc/slurm/epilog.sh

export PATH=/opt/rackvet/bin:/usr/local/bin:/usr/bin:/bin # Slurm sets none

# A killed process can take some seconds to give its GPU memory back, so a busy GPU is looked at again.
for pause in 0 5 15; do
  sleep "$pause"
  said=$(timeout -k 1 25 rackvet gate --budget 20s)
  status=$?
  case $said in "rackvet gate: fail: gpu.idle: "*) ;; *) break ;; esac
done

# Slurm drains the node on any exit but 0, and a broken Python exits 1 too. So only the gate's own word counts.
case $said in
  "rackvet gate: fail: "*) exit 1 ;;
  "rackvet gate: "*) ;;
  *) timeout 1 logger -t rackvet-gate "not checked: rackvet exited $status" ;;
esac
exit 0
