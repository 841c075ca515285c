#!/bin/sh
# Drains a node that a job has left unfit, before the next job gets it. In slurm.conf:
#   Epilog=/etc/slurm/epilog.sh

export PATH=/opt/rackvet/bin:/usr/local/bin:/usr/bin:/bin # Slurm sets none; it has to hold scontrol and squeue too

selftest=no # yes: also test the GPUs that the job had

budget=45
set --
if [ "$selftest" = yes ] && [ -n "$SLURM_JOB_GPUS" ]; then
  export CUDA_VISIBLE_DEVICES="$SLURM_JOB_GPUS" # the others may be another job's
  budget=120                                    # long enough to call a GPU hung
  set -- --load gpu.selftest
fi

said=$(timeout -k 1 $((budget + 20)) rackvet gate --hook epilog --budget "${budget}s" "$@")
status=$?

# Slurm drains the node on any exit but 0, and a broken Python exits 1 too. So only the gate's own word counts.
case $said in
  "rackvet gate: fail: "*) exit 1 ;;
  "rackvet gate: "*) ;;
  *) timeout 1 logger -t rackvet-gate "not checked: rackvet exited $status" ;;
esac
exit 0
