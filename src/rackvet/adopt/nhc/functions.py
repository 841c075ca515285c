"""NHC's own check functions, each as the commands and expectations of shell checks."""

import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any

from rackvet.adopt.nhc.syntax import Call, NotCarried, amount, pattern

Entries = Iterator[dict[str, Any]]
_OURS = "rackvet-nhc"  # marks the command lines of our own search for a process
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
            # With no `physical id`, as on Arm, NHC takes each CPU for a socket.
            command = f"awk -F: '{program} /^processor/ {{cpus++}} END {{print n ? n : cpus}}' {_file('/proc/cpuinfo')}"
            yield _entry(name, command, number={"min": count, "max": count})


@_translates(*(f"hw_{kind}{free}" for kind in ("physmem", "swap", "mem") for free in ("", "_free")))
def _memory(call: Call) -> Entries:
    kind, _, free = call.function.removeprefix("check_hw_").partition("_")
    ram, swap = ("MemFree|Buffers|Cached", "SwapFree") if free else ("MemTotal", "SwapTotal")
    fields = {"physmem": ram, "swap": swap, "mem": f"{ram}|{swap}"}[kind]
    command = (
        f"""awk '/^({fields}):/ {{kb += $2}} END {{if (kb != "") printf "%.0f\\n", kb}}' {_file("/proc/meminfo")}"""
    )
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
    rate, port = call.positional(0, 2)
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
    command = f'for port in {ports}; do echo "$(cat "$port/state") $(cat "$port/rate")"; done 2>/dev/null'
    yield _entry(device, command, matches=f"^4: ACTIVE {re.escape(rate)} Gb" if rate else "^4: ACTIVE ")


@_translates("hw_eth")
def _ethernet(call: Call) -> Entries:
    (device,) = call.positional(1, 1)
    if re.search(r"[*?\[]", device):
        yield _entry(device, f"ls {_file('/sys/class/net')}", matches=pattern([("", device)]))
    else:
        yield _entry(device, f"test -e {_file(f'/sys/class/net/{device}')}")


@_translates("fs_mount", "fs_mount_rw", "fs_mount_ro")
def _mount(call: Call) -> Entries:
    mode = call.function.partition("mount_")[2]
    if call.arguments and not call.arguments[0].startswith("-"):
        path, source, kind, flags = call.positional(1, 3 if mode else 4) + [""] * bool(mode)
        options = {"f": [path], "s": [source], "t": [kind], "o": [flags]}
        rest: list[str] = []
    else:
        options, rest = call.options("0rt:s:o:O:e:E:f:F:", side_effects="rOeE")
    wanted = [
        (f"{name}=", match) for name in ("source", "type", "options") for match in options.get(name[0], []) if match
    ]
    if mode:
        wanted.append(("options=", f"/(^|,){mode}(,|$)/"))
    if all(match.startswith("!") for _, match in wanted):  # which nothing at all would meet
        wanted.append(("source=", "*"))
    automounts = options.get("F", [])
    paths = [*options.get("f", []), *rest, *automounts]
    if not paths:
        raise NotCarried("it names no mount point with -f")
    for path in paths:
        program = """$2 == path {last = "source=" $1 "\\ntype=" $3 "\\noptions=" $4} END {print last}"""
        command = f"awk -v path={shlex.quote(path)} '{program}' {_file('/proc/mounts')}"
        trigger = f"test -e {_file(f'{path}/.')}; " if path in automounts else ""
        yield _entry(path.strip("/") or "root", trigger + command, matches=pattern(wanted))


@_translates("fs_free", "fs_ifree", "fs_used", "fs_iused", "fs_size", "fs_inodes")
def _space(call: Call) -> Entries:
    kind = call.function.removeprefix("check_fs_")
    is_size = not kind.startswith("i")
    path, first, second = call.positional(2, 3)
    if kind in ("size", "inodes"):
        column, limits = "$2", {"min": first, "max": second}
    else:
        column, limits = ("$4", {"min": first}) if kind.endswith("free") else ("$3", {"max": first})
    if first.endswith("%"):
        column = {"$4": "100 - $5", "$3": "$5 + 0"}.get(column, column)
    number = {bound: amount(limit.rstrip("%"), is_size=is_size) for bound, limit in limits.items() if limit}
    if not number:
        raise NotCarried("it gives no limit")
    if kind.endswith("used"):  # NHC fails at the limit itself
        number["max"] -= 1
    if path != "/":
        call.notes.append(f"if {path} is no mount point NHC passes it; here the file system that holds it is judged")
    # A total of 0 means that the file system sets no limit, as btrfs does for inodes.
    program = f"NR == 2 {{print $2 + 0 ? {column} : {next(iter(number.values()))}}}"
    command = f"df -P{'k' if is_size else 'i'} {_file(path)} | awk '{program}'"
    yield _entry(path.strip("/") or "root", command, number=number)


@_translates("cmd_output", "cmd_status", "cmd_dmesg")
def _command(call: Call) -> Entries:
    options, rest = call.options("t:r:m:e:C:M:O:")
    command = options["e"][-1] if "e" in options else shlex.join(rest)
    about = next(iter(command.split()), "dmesg").rpartition("/")[2]
    if command.strip():
        call.notes.append("review this command: it runs as rackvet's login, where NHC ran it as root")
    elif call.function.endswith("dmesg"):
        command = "dmesg 2>/dev/null || as_root dmesg"
    else:
        raise NotCarried("it has no command")
    if "e" in options and re.search(r"""[|;&<>$`'"*]""", command):
        call.notes.append("NHC only splits -e into words; here a shell reads it")
    call.notes.append("a command that hangs or is missing is unknown here, where NHC failed the node")
    expect: dict[str, Any] = {"exit": amount(options.get("r", ["0"])[-1], is_size=False)}
    if "m" in options:
        expect["matches"] = pattern([("", match) for match in options["m"]])
    seconds = amount(options.get("t", ["5"])[-1], is_size=False) or 5
    yield {**_entry(about, command, **expect), "timeout": f"{seconds}s"}


@_translates("file_test")
def _file_test(call: Call) -> Entries:
    tests: list[str] = []
    negate_all, negated = call.arguments[:1] in (["!"], ["-!"]), False
    for word in call.arguments:
        if word in ("!", "-!"):
            negated = True
            if tests and not negate_all:
                call.notes.append("NHC may apply this ! to every test of the line; here it negates only the next")
        elif re.fullmatch(r"-[bcdefghkprsuwxGLOS]+", word):
            tests += [f"{'! ' * (negate_all or (negated and not n))}-{flag}" for n, flag in enumerate(word[1:])]
            negated = False
        elif word.startswith("-") or not tests or re.search(r"[*?\[(]", word):
            raise NotCarried(f"{word} is not a plain test or path")
        else:
            yield _entry(word.strip("/"), " && ".join(f"test {test} {_file(word)}" for test in tests))
    if any(test[-1] in "rwxGO" for test in tests):
        call.notes.append("access is tested for rackvet's login, where NHC tested it for root")


@_translates("file_contents")
def _file_contents(call: Call) -> Entries:
    path, *matches = filter(None, call.positional(2, 64))
    call.notes.append("the whole file is kept as evidence, so it should hold no secret; a missing one is unknown")
    command = f"sed 's/^[[:blank:]]*//; s/[[:blank:]]*$//' {_file(path)}"  # as NHC reads each line
    yield _entry(path.strip("/"), command, matches=pattern([("", match) for match in matches]))


@_translates("ps_service")
def _service(call: Call) -> Entries:
    options, rest = call.options("0fSrcskvVu:d:m:e:E:", side_effects="SrcskeE")
    if len(rest) != 1:
        raise NotCarried("it has to name one service")
    name, user = options.get("d", rest)[-1], options.get("u", [""])[-1]
    match, wanted = options.get("m", [f"*{name}"])[-1], not options.keys() & {"s", "k", "E"}
    if match.startswith("!"):
        raise NotCarried("it asks for any process that does not match, which is always there")
    if not wanted:
        call.notes.append("as in NHC, this process must not run")
    if "f" in options:
        yield _by_command_line(name, user, match, wanted=wanted)
    else:
        command = f"{_processes(user)} | awk '{{print $1}}' | sort -u"  # NHC matches the first word
        yield _entry(name, command, matches=pattern([("", match if wanted else f"!{match}")]))


@_translates("ps_daemon", "ps_blacklist")
def _daemon(call: Call) -> Entries:
    name, user, arguments = call.positional(1, 3)
    match = f"*{name} {arguments}*" if arguments else f"*{name}*"
    yield _by_command_line(name, user, match, wanted=call.function.endswith("daemon"))


def _processes(user: str) -> str:
    """A command that lists the command lines of a user, of all but that user, or of everyone."""
    if user in ("", "*"):
        return "ps -ww -e -o args="
    if not re.fullmatch(r"!?\w[\w.-]*", user):
        raise NotCarried("it matches a pattern of users; only a name, a number or !name carries over")
    return f"ps -ww {'-N ' * user.startswith('!')}-u {user.removeprefix('!')} -o args="


def _by_command_line(name: str, user: str, match: str, *, wanted: bool) -> dict[str, Any]:
    """Counted on the node, because whole command lines can hold secrets."""
    expression = shlex.quote(f"(?#{_OURS}){pattern([('', match)])}")
    command = f"{_processes(user)} | grep -v {_OURS} | grep -cP {expression}"
    return _entry(name, command, exit=[0, 1], number={"min": 1} if wanted else {"max": 0})


@_translates("ps_loadavg")
def _load(call: Call) -> Entries:
    for column, (minutes, most) in enumerate(zip((1, 5, 15), call.positional(1, 3), strict=True), 1):
        if most:
            command = f"cut -d ' ' -f {column} {_file('/proc/loadavg')}"
            below = round(amount(most, is_size=False) - 0.01, 2)  # NHC fails at the limit itself
            yield _entry(f"{minutes}min", command, number={"max": below})
