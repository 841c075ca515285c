# Holds a node for one run, and runs that run's intrusive probes where a dropped connection cannot end them.
# rackvet.collect.node_lease sets `name`, `boot_id` and `lease`, and calls `attach`, `renew` or `release` as a probe.
#
# The run's folder has a file for each detached process, which holds its process group's id and is locked while it lives.
# shellcheck shell=sh disable=SC2154,SC2016,SC2015

folder=${TMPDIR:-/tmp}/$name # output may wait here for hours, and systemd empties /dev/shm at a last logout
lock=$SYSROOT/run/lock/rackvet-run

refuse() { echo "$1" >&2 && exit 75; }
# shellcheck disable=SC3067
is_ours() { [ -d "$folder" ] && [ ! -L "$folder" ] && [ -O "$folder" ]; }
is_alive() { [ -e "$1" ] && ! flock -n "$1" true; }

detach() { # FILE CODE ARGUMENT...
  file=$1 code=$2 && shift 2
  { flock -n 6 && setsid sh -c "echo \$\$ >&6; { $code; } &" "$name" "$@"; } 6>"$file" </dev/null >/dev/null 2>&1 9>&-
}

renew() {
  is_ours || return 0
  read -r now _ </proc/uptime
  ends=0
  [ ! -s "$folder/ends" ] || read -r ends <"$folder/ends"
  [ "$ends" -gt $((${now%.*} + lease)) ] && return
  echo $((${now%.*} + lease)) >"$folder/ends.$$" && mv "$folder/ends.$$" "$folder/ends"
}

keep_lock='while [ -d "$2" ] && read -r ends <"$1/ends" && read -r now _ </proc/uptime && [ "${now%.*}" -lt "$ends" ]
do sleep 2 6>&- 8>&-; done'

hold() ( # until `release`, or until the lease ends because the controller has gone
  is_alive "$folder/hold.pid" && exit
  # shellcheck disable=SC2174
  mkdir -p -m 755 "$lock" && command -v flock >/dev/null && command -v setsid >/dev/null ||
    refuse "the node lock needs flock, setsid and a writable /run/lock"
  exec 8<"$lock"
  flock -n 8 || refuse "another intrusive test holds the node"
  detach "$folder/hold.pid" "$keep_lock" "$folder" "$lock"
)

attach() { # JOB SCRIPT: starts it unless an earlier login did, waits for its end, and prints its output
  job=$folder/$1
  read -r booted <"$SYSROOT/proc/sys/kernel/random/boot_id"
  [ -z "$boot_id" ] || [ "$booted" = "$boot_id" ] || refuse "the node has rebooted since the run began"
  mkdir -m 700 "$folder" 2>/dev/null
  is_ours && renew || refuse "${TMPDIR:-/tmp} is not writable"
  if [ ! -s "$job.job" ]; then
    hold || exit
    printf %s "$2" >"$job.sh" || refuse "${TMPDIR:-/tmp} is full"
    detach "$job.job" 'trap : TERM; sh "$1.sh" >"$1.out" 6>&-; rm -f "$1.sh"' "$job"
  fi
  flock "$job.job" cat "$job.out"
}

end() { # FILE SECONDS
  is_alive "$1" && read -r group <"$1" || return 0
  kill -s TERM -- "-$group"
  flock -w "$2" "$1" true
}

release() { # SECONDS: a job passes TERM on to its probe, and kills what is left after the probe's grace
  is_ours || return 0
  for job in "$folder"/*.job; do end "$job" "$1" || exit; done
  end "$folder/hold.pid" 5
  rm -rf "$folder"
}
