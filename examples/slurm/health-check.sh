#!/bin/sh
# Drains a node that has become unfit, and resumes it once it is well. Running jobs go on. In slurm.conf:
#   HealthCheckProgram=/etc/slurm/health-check.sh
#   HealthCheckInterval=300
#   HealthCheckNodeState=ANY,CYCLE
# Slurm ignores this program's exit code and output, and kills it after 60 s. Read `journalctl -t rackvet-gate`.

# Slurm sets no PATH. This one has to hold rackvet, scontrol and squeue, so add Slurm's folder if it is elsewhere.
# With Base Command Manager, look in /cm/shared/apps/slurm/current/bin and under /cm/local.
export PATH=/opt/rackvet/bin:/usr/local/bin:/usr/bin:/bin

said=$(timeout -k 1 57 rackvet gate --hook health-check --budget 38s)
status=$?
case $said in
  "rackvet gate: "*) ;;
  *) timeout 1 logger -t rackvet-gate "not checked: rackvet exited $status" ;;
esac
