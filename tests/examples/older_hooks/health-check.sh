#!/bin/sh
# Drains a node that has become unfit, with the reason. Running jobs go on. In slurm.conf:
#   HealthCheckProgram=/etc/slurm/health-check.sh
#   HealthCheckInterval=300
#   HealthCheckNodeState=ANY,CYCLE
# Slurm ignores this program's exit code and output, and kills it after 60 s. Read `journalctl -t rackvet-gate`.

# Slurm sets no PATH. This one has to hold rackvet, sinfo and scontrol, so add Slurm's folder if it is elsewhere.
# With Base Command Manager, look in /cm/shared/apps/slurm/current/bin and under /cm/local.
export PATH=/opt/rackvet/bin:/usr/local/bin:/usr/bin:/bin

give_up() {
  timeout 1 logger -t rackvet-gate -- "$1"
  exit 1
}

said=$(timeout -k 1 42 rackvet gate --budget 38s)
status=$?
case $said in
  "rackvet gate: fail: "*) fault=${said#rackvet gate: fail: } ;;
  "rackvet gate: "*) exit 0 ;;
  *) give_up "not checked: rackvet exited $status" ;;
esac

[ -n "$SLURMD_NODENAME" ] || give_up "unfit ($fault), but not drained: SLURMD_NODENAME is not set"
rows=$(timeout -k 1 6 sinfo -a -h -N -n "$SLURMD_NODENAME" -o 'row|%N|%E' 2>&1) ||
  give_up "unfit ($fault), but not drained: sinfo exited $?: $rows"
# A warning may come before the rows, and a node that is in no partition has none.
row=$(printf '%s\n' "$rows" | grep -F -m 1 "row|$SLURMD_NODENAME|") ||
  give_up "unfit ($fault), but not drained: sinfo does not list $SLURMD_NODENAME"

# A second drain would overwrite the first one's reason. Only the bare ones that the other two hooks leave may go.
case ${row#row|*|} in
  none | "Prolog error" | "Epilog error")
    refusal=$(timeout -k 1 6 scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="rackvet: $fault" 2>&1) ||
      give_up "unfit ($fault), but not drained: scontrol exited $?: $refusal"
    ;;
esac
