#!/bin/sh
# Drains a node that has become unfit, with the reason. Running jobs go on. In slurm.conf:
#   HealthCheckProgram=/etc/slurm/health-check.sh
#   HealthCheckInterval=300
#   HealthCheckNodeState=ANY,CYCLE
# Slurm ignores this program's exit code, and kills it after 60 s.

export PATH=/opt/rackvet/bin:/usr/local/bin:/usr/bin:/bin # Slurm sets none

said=$(timeout -k 1 45 rackvet gate --budget 40s)
status=$?
case $said in
  "rackvet gate: fail: "*) ;;
  "rackvet gate: "*) exit 0 ;;
  *) exec logger -t rackvet-gate "not checked: rackvet exited $status" ;;
esac

# A second drain would overwrite the first one's reason. Only the bare ones that the other two hooks leave may go.
reason=$(sinfo -a -h -N -n "$SLURMD_NODENAME" -o %E | head -n 1)
case $reason in
  none | "Prolog error" | "Epilog error")
    scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="rackvet: ${said#rackvet gate: fail: }"
    ;;
esac
