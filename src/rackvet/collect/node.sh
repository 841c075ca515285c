# The script that runs on a node. rackvet.collect.script sets `nonce`, `mark`, `count`, `longest_grace`,
# `file_bytes`, SYSROOT and SUDO, defines `unpack` and `probes`, and calls `main`. It needs a POSIX shell and coreutils,
# and leaves nothing behind.
#
# Every process that we start inherits descriptor 9, open on a file in our scratch folder. That finds them all for
# the clean-up, even after setsid. And since the folder is deleted at the end, a process that still holds a deleted
# one has survived SIGKILL in an earlier run.
# shellcheck shell=sh disable=SC2154,SC2016

# We may not signal a root process, but sudo kills its command on ALRM. So sudo gets a process group that our KILL
# misses, under a `timeout` that holds the file as descriptor 7 for as long as the command lives.
prelude='as_root() {
  tool=$(command -v "$1") || { echo "$1: not found" >&2; return 127; }
  shift
  set -- "$tool" "$@"
  [ -n "$SUDO" ] || { "$@"; return; }
  { sudo_said=$(
    trap "kill -s ALRM \$!" TERM
    timeout -s ALRM 0 sudo -n "$@" 2>&1 <&3 >&4 7>&9 9>&- &
    wait $!
  ); } 3<&0 4>&1
  sudo_status=$?
  [ -z "$sudo_said" ] || printf "%s\n" "$sudo_said" >&2
  case $sudo_status:$sudo_said in
    1:*sudo*" is required" | 1:*sudo*"must have a tty"*) ;;
    1:?* | 127:*) sudo -n -l "$@" >/dev/null 2>&1 && return "$sudo_status" ;;
    *) return "$sudo_status" ;;
  esac
  echo "rackvet: sudo refused: $*" >&2
  return 1
}; '

# Runs under timeout, with $1 the stem of the output files, $2 the cap and $3 the command. The readers outlast TERM
# and buffer nothing, so a probe that hangs, or leaves a child holding its output, loses none of what it printed.
capture='trap : TERM
keep() { trap "" TERM; exec stdbuf -o0 head -c "$1"; }
{ { sh -c "$3" 4>&-; echo $? >"$1.rc"; } 2>&1 >&4 | keep 65537 >"$1.err" 4>&-; } 4>&1 |
  keep "$2" >"$1.out"'

descriptors() { ls -l /proc/[0-9]*/fd/9 /proc/[0-9]*/fd/7 2>/dev/null; }

holders() { # PATTERN: the ids of the processes whose line in `descriptors` matches it
  descriptors | while read -r line; do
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
  code=$prelude$6
  if [ ${#code} -gt 65536 ]; then # Linux allows one argument 128 KB
    printf %s "$code" >"$dir/$1.sh" || { echo "$1 no_files" && return; }
    code='eval "$(cat "$RACKVET_COMMAND")"'
  fi
  read -r began _ </proc/uptime
  RACKVET_FILES=${files:-$dir}/$1 RACKVET_COMMAND=$dir/$1.sh \
    timeout -k "$4" "$3" sh -c "$capture" rackvet-probe "$dir/$1" "$5" "$code" 9>>"$dir/$mark.$2" >/dev/null &
  wait $!
  outcome=$?
  kill -s KILL -- "-$!"
  read -r ended _ </proc/uptime
  if [ "$outcome" -ne 1 ] && read -r status <"$dir/$1.rc"; then # 1: the output could not be stored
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

private_folder() { # BASE BYTES
  room=$(stat -f -c '%a*%S' "$1" 2>/dev/null) || return
  # shellcheck disable=SC2004
  [ $(($room)) -gt "$2" ] && mktemp -d "$1/rackvet.XXXXXXXX" 2>/dev/null
}

scratch_folder() { # the first with room, because a full disk is one of the things to report
  for base in /dev/shm "${XDG_RUNTIME_DIR:-/tmp}" "${TMPDIR:-/tmp}" /var/tmp "$HOME"; do
    private_folder "$base" 16777216 && return
  done
  echo "no writable folder with 16 MB free in /dev/shm, /tmp, /var/tmp or the home folder" >&2
  return 1
}

files_folder() { # the first that is not noexec; where all are, an interpreter can still read its script
  for base in "${TMPDIR:-/tmp}" /var/tmp /dev/shm "${XDG_RUNTIME_DIR:-/tmp}" "$HOME"; do
    folder=$(private_folder "$base" $((file_bytes + 1048576))) || continue
    echo : >"$folder/try" && chmod u+x "$folder/try" && "$folder/try" && echo "$folder" && return
    rm -rf "$folder"
  done
  private_folder "$dir" "$file_bytes"
}

put() { printf %s "$2" | base64 -d >"$files/$1" && chmod 500 "$files/$1"; } # DIGEST BASE64
give() { mkdir -p "$files/$1" && ln -f "$files/$2" "$files/$1/$3"; }        # NUMBER DIGEST NAME
lacks_files() { [ -z "$unpacked" ] && echo "$1 no_files"; }

signal_ours() { # SIGNAL; fails if nothing of ours is left
  ours=$(holders "*/fd/9 -> */${dir##*/}/*")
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
  trap : HUP INT TERM PIPE
  dir=$(scratch_folder) || exit 97
  survivors=$(descriptors)
  files='' unpacked=yes
  [ "$file_bytes" = none ] || { files=$(files_folder) && unpack; } 2>/dev/null || unpacked=

  if ! printf '\n@@%s start\n' "$nonce" || ! {
    exec 9>>"$dir/$mark" 2>/dev/null
    probes
    while sleep 1; do echo tick; done &
  } | emit; then
    signal_ours TERM # a load test stops its load only on TERM
    while [ "$longest_grace" -gt 0 ] && sleep 1 && signal_ours 0; do longest_grace=$((longest_grace - 1)); done
    signal_ours KILL # and again below, for what forked meanwhile
  fi
  signal_ours KILL
  rm -rf "$dir" ${files:+"$files"}
  printf '\n@@%s done\n' "$nonce" 2>/dev/null
}
