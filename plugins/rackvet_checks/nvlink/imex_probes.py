"""IMEX, the daemon that lets GPUs map memory across trays: how it is set up, and what it says of its domain."""

import re
from dataclasses import dataclass

from rackvet.api import Blind, Evidence, Form, Probe
from rackvet_checks.nvlink.service import Service, ask_about, parse_service
from rackvet_checks.sources.rows import lines_before_end

READY, CONNECTED = "READY", "C"
_NOT_SERVED = "no IMEX command service"
_MEMBER = re.compile(r"^ *Node #(\d+) +([-*]) +(\S+)[ *]+- +([A-Z_]+)\b", re.MULTILINE)
_ROW = re.compile(r"^[ \t]*(\d+)((?:[ \t]+(?:[CNRDAI]|![VMA]!))+)[ \t]*\r?$", re.MULTILINE)
_WANTED = "It has to be the whole output of `nvidia-imex-ctl -N`, which needs IMEX_CMD_ENABLED=1 in config.cfg."

# The daemon is asked only where it has peers and a command service, so other machines pay next to nothing.
_FIND_PEER_LIST = """\
list='' config="$SYSROOT/etc/nvidia-imex/config.cfg"
[ -r "$config" ] && list=$(sed -n 's/^IMEX_NODE_CONFIG_FILE=\\([^[:space:]]*\\).*/\\1/p' "$config")
list="$SYSROOT${list:-/etc/nvidia-imex/nodes_config.cfg}"
"""


@dataclass(frozen=True)
class ImexDomain:
    states: dict[str, str]  # by address, in the order of the peer list
    rows: dict[str, dict[str, str]]  # how each member finds its connection to each other
    local: str | None  # older versions do not mark it

    @property
    def ready(self) -> list[str]:
        return [address for address, state in self.states.items() if state == READY]

    def troubles(self, asker: str | None) -> dict[str, str]:
        """The state or the cell of each member that is not well. Only the asked node's own row is first-hand."""
        rows = [self.rows[asker]] if asker in self.rows else [self.rows[address] for address in self.ready]
        cells = {address: cell for row in rows for address, cell in row.items() if cell != CONNECTED}
        states = {address: state for address, state in self.states.items() if state != READY}
        return cells | states | {address: cell for address, cell in cells.items() if cell.startswith("!")}


def parse_domain(evidence: Evidence) -> ImexDomain | None:
    """None where there is no daemon to ask."""
    text = evidence.stdout
    if _NOT_SERVED in text.splitlines():
        return None
    if "Failed to read node configuration file" in text + evidence.stderr:
        raise Blind("nvidia-imex-ctl cannot read the list of peers", _WANTED)
    members = _MEMBER.findall(text)
    addresses = {number: address.lower() for number, _, address, _ in members}
    cells = {number: row.split() for number, row in _ROW.findall(text)}
    is_square = cells.keys() == addresses.keys() and all(len(row) == len(members) for row in cells.values())
    if not (members and is_square and re.search(r"^ *Domain State: (UP|DEGRADED|DOWN)\b", text, re.MULTILINE)):
        raise Blind("the output of nvidia-imex-ctl is cut off or was not recognised", _WANTED, code="not-recognised")
    return ImexDomain(
        {addresses[number]: state for number, _, _, state in members},
        {addresses[number]: dict(zip(addresses.values(), row, strict=True)) for number, row in cells.items()},
        next((addresses[number] for number, mark, _, _ in members if mark == "*"), None),
    )


IMEX_CTL = Probe(
    "imex-ctl",
    f"""\
{_FIND_PEER_LIST}\
if [ -s "$list" ] && grep -qs '^IMEX_CMD_ENABLED=1' "$config"; then nvidia-imex-ctl -N; else echo '{_NOT_SERVED}'; fi
""",
    parse_domain,
    timeout=15,
    forms=(
        Form(
            "nvidia-imex-ctl -N",
            lines=r"Connectivity Table Legend:|Node #\d+ +[-*] |Nodes From\\To|Domain State: ",
            typed=r"nvidia-imex-ctl\b.* -N",
        ),
    ),
)


@dataclass(frozen=True)
class Imex(Service):
    peers: tuple[str, ...] | None  # None if the list cannot be read
    channels: frozenset[str]
    addresses: frozenset[str]  # the node's own

    @property
    def running(self) -> bool:
        return self.state == "active" or self.has_process


def parse_imex(evidence: Evidence) -> Imex | None:
    """None where it is not installed."""
    lines = lines_before_end(evidence, "the state of IMEX could not be read")
    if "not installed" in lines:
        return None

    def each(prefix: str) -> list[str]:
        return [line.removeprefix(prefix).strip() for line in lines if line.startswith(prefix)]

    return Imex(
        **vars(parse_service(evidence)),
        peers=None if "peers unreadable" in lines else tuple(map(str.lower, each("peer "))),
        channels=frozenset(each("channel ")),
        addresses=frozenset(address for address in each("address ") if not address.startswith("127.")),
    )


IMEX = Probe(
    "imex",
    f"""\
command -v nvidia-imex >/dev/null || {{ printf 'not installed\\nend\\n'; exit; }}
{_FIND_PEER_LIST}\
if [ -r "$list" ]; then awk '{{ sub(/[#\\r].*/, "") }} NF {{ print "peer", $1 }}' "$list"
elif [ -e "$list" ] || [ ! -x "${{list%/*}}" ]; then echo 'peers unreadable'; fi
{ask_about("nvidia-imex", "-p ActiveState -p UnitFileState", "nvidia-imex")}\
for file in "$SYSROOT"/dev/nvidia-caps-imex-channels/channel*; do [ -e "$file" ] && echo "channel ${{file##*/}}"; done
awk '/32 host LOCAL/ {{ print "address", last }} {{ last = $2 }}' "$SYSROOT/proc/net/fib_trie"
nvidia-imex --version
printf '\\nend\\n'
""",
    parse_imex,
)
