# The script that runs on a node. rackvet.collect.script sets `nonce`, `mark`, `count`, `longest_grace`, SYSROOT and
# SUDO, defines `probes`, and calls `main`. It needs a POSIX shell and coreutils, and leaves nothing behind.
#
# Every process that we start inherits descriptor 9, open on a file in our scratch folder. That finds them all for
# the clean-up, even after setsid. And since the folder is deleted at the end, a process that still holds a deleted
# one has survived SIGKILL in an earlier run.
# shellcheck shell=sh disable=SC2154,SC2016

prelude='as_root() {
  tool=$(command -v "$1") || { echo "$1: not found" >&2; return 127; }
  shift
  [ -n "$SUDO" ] || { "$tool" "$@"; return; }
  sudo -n "$tool" "$@" && return
  set -- $? "$tool" "$@"
  status=$1; shift
  case $status in 1 | 127) sudo -n -l "$@" >/dev/null 2>&1 || { echo "rackvet: sudo refused: $*" >&2; status=1; } ;; esac
  return "$status"
}; '

# Runs under timeout, with $1 the stem of the output files, $2 the cap and $3 the command. The readers outlast TERM
# and buffer nothing, so a probe that hangs, or leaves a child holding its output, loses none of what it printed.
capture='trap : TERM
keep() { trap "" TERM; exec stdbuf -o0 head -c "$1"; }
{ { sh -c "$3" 4>&-; echo $? >"$1.rc"; } 2>&1 >&4 | keep 65537 >"$1.err" 4>&-; } 4>&1 |
  keep "$2" >"$1.out"'

holders() { # PATTERN: the ids of the processes whose descriptor 9 matches it
  # shellcheck disable=SC2012
  ls -l /proc/[0-9]*/fd/9 2>/dev/null | while read -r line; do
    # shellcheck disable=SC2254
    case $line in $1) line=${line#*/proc/} && printf '%s ' "${line%%/*}" ;; esac
  done
}

run() { # NUMBER TAG SECONDS GRACE BYTES COMMAND; fails if the command hung
  case $survivors in *"/$mark.$2 (deleted)"*)
    sleep 2 # it may just be slow to die
    stuck=$(holders "*/$mark.$2 (deleted)")
    [ -z "$stuck" ] || { echo "$1 stuck $stuck" && return 1; } ;;
  esac
  read -r began _ </proc/uptime
  timeout -k "$4" "$3" sh -c "$capture" rackvet-probe "$dir/$1" "$5" "$prelude$6" 9>>"$dir/$mark.$2" >/dev/null &
  wait $!
  outcome=$?
  kill -s KILL -- "-$!"
  read -r ended _ </proc/uptime
  if read -r status <"$dir/$1.rc"; then
    echo "$1 exit $status $began $ended"
  else
    echo "$1 killed $outcome $began $ended"
    return 1
  fi
}

drop() { for number; do echo "$number dropped"; done; }

emit() { # sends each probe's output as soon as it ends; a failed write means that the controller has gone
  while [ "$count" -gt 0 ] && read -r number outcome; do
    if [ "$number" = tick ]; then
      echo || return
      continue
    fi
    printf '\n@@%s begin %s\n' "$nonce" "$number"
    [ ! -s "$dir/$number.out" ] || cat "$dir/$number.out" || return
    printf '\n@@%s stderr %s\n' "$nonce" "$number"
    [ ! -s "$dir/$number.err" ] || cat "$dir/$number.err" || return
    printf '\n@@%s end %s %s\n' "$nonce" "$number" "$outcome" || return
    count=$((count - 1))
  done
  [ "$count" -eq 0 ]
}

scratch_folder() { # the first with room, because a full disk is one of the things to report
  for base in /dev/shm "${XDG_RUNTIME_DIR:-/tmp}" "${TMPDIR:-/tmp}" /var/tmp "$HOME"; do
    room=$(stat -f -c '%a*%S' "$base" 2>/dev/null) || continue
    # shellcheck disable=SC2004
    [ $(($room)) -gt 16777216 ] && mktemp -d "$base/rackvet.XXXXXXXX" 2>/dev/null && return
  done
  echo "no writable folder with 16 MB free in /dev/shm, /tmp, /var/tmp or the home folder" >&2
  return 1
}

signal_ours() { # SIGNAL; fails if nothing of ours is left
  ours=$(holders "*/${dir##*/}/*")
  # shellcheck disable=SC2086
  [ -n "$ours" ] && { kill -s "$1" $ours 2>/dev/null || :; }
}

main() {
  exec </dev/null 9>&-
  PATH=${PATH:+$PATH:}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
  LC_ALL=C
  export PATH LC_ALL SYSROOT SUDO
  unset QUOTING_STYLE
  for tool in timeout stdbuf head; do
    command -v $tool >/dev/null || { echo "$tool, a part of coreutils, was not found" >&2 && exit 97; }
  done
  [ -z "$SUDO" ] || [ "$(id -u)" != 0 ] || SUDO=
  dir=$(scratch_folder) || exit 97
  trap : HUP INT TERM PIPE
  survivors=$(ls -l /proc/[0-9]*/fd/9 2>/dev/null)
  printf '\n@@%s start\n' "$nonce"

  if ! {
    exec 9>>"$dir/$mark" 2>/dev/null
    probes
    while sleep 1; do echo tick; done &
  } | emit; then
    signal_ours TERM # a load test stops its load only on TERM
    while [ "$longest_grace" -gt 0 ] && sleep 1 && signal_ours 0; do longest_grace=$((longest_grace - 1)); done
  fi
  signal_ours KILL
  rm -rf "$dir"
  printf '\n@@%s done\n' "$nonce" 2>/dev/null
}
