"""NHC's own check functions, each as the commands and expectations of shell checks."""

import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any

from rackvet.adopt.nhc.syntax import Call, NotCarried, amount, pattern

Entries = Iterator[dict[str, Any]]
FUNCTIONS: dict[str, Callable[[Call], Entries]] = {}


def _translates(*names: str) -> Callable[[Callable[[Call], Entries]], None]:
    return lambda function: FUNCTIONS.update({f"check_{name}": function for name in names})


def _file(path: str) -> str:
    return f'"$SYSROOT"{shlex.quote(path)}' if path.startswith("/") else shlex.quote(path)


def _entry(about: str, command: str, **expect: Any) -> dict[str, Any]:
    return {"id": about, "run": command, **({"expect": expect} if expect else {})}


@_translates("hw_cpuinfo")
def _cpuinfo(call: Call) -> Entries:
    counts = {
        "sockets": "/^physical id/ && !seen[$2]++ {n++}",
        "cores": "/^physical id/ {socket = $2} /^core id/ && !seen[socket, $2]++ {n++}",
        "threads": "/^processor/ {n++}",
    }
    for (name, program), wanted in zip(counts.items(), call.positional(1, 3), strict=True):
        if wanted and (count := amount(wanted, is_size=False)):
            command = f"awk -F: '{program} END {{print n}}' {_file('/proc/cpuinfo')}"
            yield _entry(name, command, number={"min": count, "max": count})


@_translates(*(f"hw_{kind}{free}" for kind in ("physmem", "swap", "mem") for free in ("", "_free")))
def _memory(call: Call) -> Entries:
    kind, _, free = call.function.removeprefix("check_hw_").partition("_")
    fields = {"physmem": "Mem", "swap": "Swap", "mem": "(Mem|Swap)"}[kind] + ("Free" if free else "Total")
    command = f"""awk '/^{fields}:/ {{kb += $2}} END {{if (kb != "") printf "%.0f\\n", kb}}' {_file("/proc/meminfo")}"""
    if free:
        yield _entry("", command, number={"min": amount(call.positional(1, 1)[0], is_size=True)})
        return
    least, most, fudge = call.positional(2, 3)
    low, high = amount(least, is_size=True), amount(most, is_size=True)
    if fudge.endswith("%"):  # of the actual total
        share = min(99, amount(fudge[:-1], is_size=False)) / 100
        low, high = round(low / (1 + share)), round(high / (1 - share))
    elif fudge:
        low, high = max(0, low - amount(fudge, is_size=True)), high + amount(fudge, is_size=True)
    if low > high:
        raise NotCarried("its minimum is above its maximum")
    yield _entry("", command, number={"min": low, "max": high})


@_translates("hw_ib")
def _infiniband(call: Call) -> Entries:
    rate, port = call.positional(1, 2)
    device, _, number = port.partition(":")
    if not port:
        call.notes.append("with no device this passes if any one port matches; the audit checks every compute port")
    elif not number:
        call.notes.append("NHC never matches a device without its :PORT; port 1 is taken")
    ports = (
        _file(f"/sys/class/infiniband/{device}/ports/{number or 1}")
        if port
        else '"$SYSROOT"/sys/class/infiniband/*/ports/*'
    )
    command = f'for port in {ports}; do echo "$(cat "$port/state") $(cat "$port/rate")"; done'
    yield _entry(device, command, matches=f"^4: ACTIVE {re.escape(rate)} Gb")


@_translates("hw_eth")
def _ethernet(call: Call) -> Entries:
    (device,) = call.positional(1, 1)
    yield _entry(device, f"test -e {_file(f'/sys/class/net/{device}')}")


@_translates("fs_mount", "fs_mount_rw", "fs_mount_ro")
def _mount(call: Call) -> Entries:
    mode = call.function.partition("mount_")[2]
    if call.arguments and not call.arguments[0].startswith("-"):
        path, source, kind, flags = call.positional(1, 4)
        options = {"f": [path], "s": [source], "t": [kind], "o": [flags]}
        rest: list[str] = []
    else:
        options, rest = call.options("0rt:s:o:O:e:E:f:F:", side_effects="rOeE")
    wanted = [
        (f"{name}=", match) for name in ("source", "type", "options") for match in options.get(name[0], []) if match
    ]
    if mode:
        wanted.append(("options=", f"/(^|,){mode}(,|$)/"))
    if "F" in options or not [*options.get("f", []), *rest]:
        raise NotCarried("it names no mount point with -f")
    for path in [*options.get("f", []), *rest]:
        program = """$2 == path {last = "source=" $1 "\\ntype=" $3 "\\noptions=" $4} END {print last}"""
        command = f"awk -v path={shlex.quote(path)} '{program}' {_file('/proc/mounts')}"
        yield _entry(path.strip("/") or "root", command, matches=pattern(wanted or [("source=", "*")]))


@_translates("fs_free", "fs_ifree", "fs_used", "fs_iused", "fs_size", "fs_inodes")
def _space(call: Call) -> Entries:
    kind = call.function.removeprefix("check_fs_")
    is_size = not kind.startswith("i")
    path, first, second = call.positional(2, 3)
    if kind in ("size", "inodes"):
        column, limits = "$2", {"min": first, "max": second or first}
    else:
        column, limits = ("$4", {"min": first}) if kind.endswith("free") else ("$3", {"max": first})
    if first.endswith("%"):
        column = {"$4": "100 - $5", "$3": "$5 + 0"}.get(column, column)
    number = {bound: amount(limit.rstrip("%"), is_size=is_size) for bound, limit in limits.items() if limit}
    command = f"df -P{'k' if is_size else 'i'} {_file(path)} | awk 'NR == 2 {{print {column}}}'"
    yield _entry(path.strip("/") or "root", command, number=number)


@_translates("cmd_output", "cmd_status", "cmd_dmesg")
def _command(call: Call) -> Entries:
    options, rest = call.options("t:r:m:e:C:M:O:")
    command = options["e"][-1] if "e" in options else shlex.join(rest) or ("dmesg" * call.function.endswith("dmesg"))
    if not command:
        raise NotCarried("it has no command")
    call.notes.append("review this command: it runs as rackvet's login, where NHC ran it as root")
    expect: dict[str, Any] = {"exit": amount(options["r"][-1], is_size=False)} if "r" in options else {}
    if "m" in options:
        expect["matches"] = pattern([("", match) for match in options["m"]])
    seconds = amount(options.get("t", ["5"])[-1], is_size=False) or 5
    yield {**_entry(command.split()[0].rpartition("/")[2], command, **expect), "timeout": f"{seconds}s"}


@_translates("file_test")
def _file_test(call: Call) -> Entries:
    tests, negated = [], False
    for word in call.arguments:
        if word in ("!", "-!"):
            negated = True
        elif re.fullmatch(r"-[bcdefghkprsuwxGLOS]+", word):
            tests += [f"{'! ' * (negated and not n)}-{flag}" for n, flag in enumerate(word[1:])]
            negated = False
        elif word.startswith("-") or not tests or re.search(r"[*?]", word):
            raise NotCarried(f"{word} is not a plain test or path")
        else:
            yield _entry(word.strip("/"), " && ".join(f"test {test} {_file(word)}" for test in tests))


@_translates("file_contents")
def _file_contents(call: Call) -> Entries:
    path, *matches = filter(None, call.positional(2, 64))
    call.notes.append("the whole file is kept as evidence, so it should hold no secret")
    yield _entry(path.strip("/"), f"cat {_file(path)}", matches=pattern([("", match) for match in matches]))


@_translates("ps_service", "ps_daemon", "ps_blacklist")
def _process(call: Call) -> Entries:
    if call.function.endswith("service"):
        options, rest = call.options("0SrcskvVu:d:m:e:E:", side_effects="SrcskeE")
        if len(rest) != 1:
            raise NotCarried("it has to name one service")
        name, user = options.get("d", rest)[-1], options.get("u", [""])[-1]
        match, wanted = options.get("m", [name[:15]])[-1], not options.keys() & {"s", "k"}
    else:
        name, user, _ = call.positional(1, 3)
        match, wanted = name[:15], call.function.endswith("daemon")
    if "/" in match.strip("!/") or not re.fullmatch(r"[\w.-]*", user):
        raise NotCarried("it matches a path or a pattern of users; only a process's name carries over")
    if not wanted:
        call.notes.append("taken to mean that this process must not run")
    command = f"ps -U {user} -o comm= || [ $? = 1 ]" if user else "ps -e -o comm="
    yield _entry(name, command, matches=pattern([("", match if wanted else f"!{match}")]))


@_translates("ps_loadavg")
def _load(call: Call) -> Entries:
    for column, (minutes, most) in enumerate(zip((1, 5, 15), call.positional(1, 3), strict=True), 1):
        if most:
            command = f"cut -d ' ' -f {column} {_file('/proc/loadavg')}"
            yield _entry(f"{minutes}min", command, number={"max": amount(most, is_size=False)})
