# What ClusterShell runs on a gateway for one node: SCRIPT_BYTES MOST_BYTES SSH_COMMAND...
# The script comes on stdin. It runs under `timeout`, and so has a process group of its own.
#
# ClusterShell carries lines of text, so the node's bytes go to stdout in base64, a line for each read. stderr gets
# "@alive" every second, which tells a silent node from a silent gateway, and at the end ssh's words and "@exit STATUS".
# shellcheck shell=sh

script_bytes=$1 most=$2
shift 2

(
  trap '' PIPE
  while echo @alive >&2; do sleep 1 >/dev/null 2>&1; done
  kill 0 # nobody listens any more
) >/dev/null &

encode() {
  stdbuf -o0 head -c "$most" | while chunk=$(dd bs=65536 count=1 2>/dev/null | base64 -w0) && [ -n "$chunk" ]; do
    echo "$chunk"
  done
}

{
  {
    head -c "$script_bytes" | "$@"
    printf '\n@exit %s\n' $? >&2
  } 2>&1 >&3 | tail -c 65536 >&2
} 3>&1 | encode
kill $!
