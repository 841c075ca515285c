# Runs ansible-playbook with the arguments after the first, which is a scratch folder, and cleans up after it, even if
# the controller is killed. Ansible ends its workers, which have sessions of their own, only on TERM.
# shellcheck shell=sh

scratch=$1
shift
rm -f "$scratch"/artifacts/*/command # ansible-runner's copy of the environment, which may hold secrets
trap 'kill $ansible; wait $ansible' TERM
trap 'kill $ansible; wait $ansible; orphaned=yes' USR1
ansible-playbook "$@" &
ansible=$!
echo $$ >"$scratch/pid"
{ read -r _ </dev/tty; kill -s USR1 $$; } & # nothing is ever typed: the terminal closes when the controller dies
wait $ansible
kill $! 2>/dev/null

# Ansible abandons the ssh of a task that timed out. Ours are marked with an option that does nothing here.
# shellcheck disable=SC2062
printf '%s\n' "-oXAuthLocation=$scratch" | grep -lszxF -f - /proc/[0-9]*/cmdline | cut -d/ -f3 |
  xargs -r kill 2>/dev/null
[ -z "${orphaned-}" ] || rm -rf "$scratch"
