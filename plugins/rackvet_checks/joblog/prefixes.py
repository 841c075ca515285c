"""Who wrote a line, and when: what launchers and libraries put before the message."""

import re
from ipaddress import ip_address

from rackvet_checks.joblog.clues import Writer

_NO_HOST = (
    r"python|[\w.-]*\.(?:py|cc|cpp|cu|h|sh|so|log|out|err|txt)\b|[\w.-]*(?:Error|Exception|Warning)\w*:"
    r"|(?:GPU|[Rr]ank|RANK|cuda|[Dd]evice|Process|Thread|mlx)[-_\d]+:|(?:nvidia|enroot)-[a-z-]+:"
)
_HOST = rf"(?!{_NO_HOST})(?=[\w.-]{{0,99}}[\d-])[A-Za-z0-9][\w.-]{{1,99}}"
_PREFIX = re.compile(
    "|".join(
        (
            r" *(?P<task>\d{1,6}): ",  # srun --label
            r" *\[rank ?(?P<rank>\d{1,7})\]: ?",  # PyTorch
            r"\[default(?P<gpu>\d{1,2})\]: ?",  # torchrun --tee, with the local rank
            r"\[[\w@.-]+,(?P<rank2>\d{1,7})\]<std\w+>: ?",  # mpirun --tag-output
            r"\[(?P<rank3>\d{1,7})\](?:<std\w+>:| (?!finished|joined))",  # horovodrun; mpiexec -l
            rf"\[(?P<host>{_HOST}):(?:(?P<gpu2>\d)|\d+[\d:]*)\]:? ?",  # torchrun --role HOST:; Open MPI; UCX
            r"\[pod/(?P<host2>[\w.-]+)/[\w.-]+\] ",  # kubectl logs --prefix
            r"\((?:[\w.=]+ ){0,3}pid=\d+(?:, ip=(?P<host3>[\d.]+))?\) ",  # Ray; vLLM
            r"ERROR [-\d]{5} [\d:]{8} \[?[\w./]+:\d+\] (?= |[\w.]*(?:Error|Exception): )",  # vLLM's logger
            r"\[?\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[-+][\d:]+)?\]?:? ",
            rf"(?:slurmstepd-)?(?P<host4>{_HOST}): ",  # pdsh, as DeepSpeed runs it
            r"> |(?:[\w.-]{0,99} +)?\| ",  # a quotation; Docker Compose, Buildkite
        )
    )
)
_WITHIN = [
    re.compile(pattern)
    for pattern in (
        r"(?<![\w.-])(?P<host>[A-Za-z0-9][\w.-]{0,99}):\d+:\d+ \[(?P<gpu>\d{1,2})\] ",  # NCCL
        r"Rank (?P<rank>\d{1,7}), node (?P<host>[\w.-]+), device (?P<gpu>\d{1,2})",  # Megatron
        r"(?:\[PG (?:ID )?0\b[^]]{0,60} |\[)Rank (?P<rank>\d{1,7})\]",  # other groups count their own ranks
        r"\[rank: ?(?P<rank>\d{1,7})\]",
    )
]
_TIME = re.compile(r"\b[EWIF](\d\d?)(\d\d) (\d\d:\d\d:\d\d)|\b\d{4}-(\d\d)-(\d\d)[T _](\d\d:\d\d:\d\d)")
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_SECRET = re.compile(
    r"(?i)((?:token|passw(?:or)?d|secret|api[-_]?key|signature|credential)[\w-]{0,20}['\"]?[=:] ?['\"]?|bearer |://(?=[^/\s@]{1,200}@))"
    r"[^\s&'\"@]{6,}"
)


def fields_of(found: re.Match[str]) -> dict[str, str]:
    """A pattern may have several groups for one field: host, host2 and so on."""
    return {name.rstrip("0123456789"): value for name, value in found.groupdict().items() if value is not None}


def writer_from(fields: dict[str, str]) -> Writer:
    rank, task, gpu = (number(fields.get(name)) for name in ("rank", "task", "gpu"))
    return Writer(host_name(fields.get("host", "")), rank, task, gpu)


def number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,15}", text) else None


def host_name(text: str) -> str | None:
    """An address as it is, and a name without its domain. None if it tells no host from another."""
    try:
        address = ip_address(text.partition("%")[0].removeprefix("::ffff:"))
    except ValueError:
        name = text.partition(".")[0]
        return name if re.fullmatch(r"[A-Za-z0-9][\w-]{0,99}", name, re.ASCII) and name != "localhost" else None
    return None if address.is_loopback or address.is_unspecified or str(address)[0] == ":" else str(address)


def is_address(host: str) -> bool:
    return "." in host or ":" in host


def as_text(line: bytes) -> str:
    return _COLOUR.sub("", line.decode("utf-8-sig", errors="replace")).replace("\xa0", " ").rstrip()


def split(line: str) -> tuple[dict[str, str], str]:
    """The fields of the prefixes, and the message."""
    fields: dict[str, str] = {}
    start = 0
    while found := _PREFIX.match(line, start):
        fields, start = fields_of(found) | fields, found.end()
    return fields, line[start:]


def named_within(message: str) -> dict[str, str]:
    return {
        name: value for one in _WITHIN if (found := one.search(message)) for name, value in fields_of(found).items()
    }


def time_of(line: str) -> str:
    found = _TIME.search(line[:200])
    return "{:0>2}-{} {}".format(*filter(None, found.groups())) if found else ""


def without_secrets(text: str) -> str:
    return _SECRET.sub(r"\1***", text)
