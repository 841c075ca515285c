"""The shell that keeps a playbook in the demo from acting on the real machine.

Ansible's modules look for programs in system folders, so stand-ins on PATH are not enough. Here a command line is taken
apart and built again from stand-ins and tools that only read, and no module's code runs on a node: a few modules are
imitated, and the rest refused. It runs as a script, `confine.py FOLDER -c LINE`, where FOLDER holds the stand-ins.
"""

import ast
import base64
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

READ_ONLY = ("cat", "cut", "echo", "false", "grep", "head", "id", "ls", "sleep", "tail", "test", "tr", "true", "wc")
CONTROLLER = "/dev/null"  # as FOLDER: tasks that Ansible runs locally get no stand-ins
REFUSED = 126
_SEPARATORS = (";", "&&", "||", "|")
_PUNCTUATION = ";&|<>()\n"
_VERBS = {"started": "start", "stopped": "stop", "restarted": "restart"}
_NOWHERE = "/dev/null/nowhere"  # given to Ansible as its scratch folder, so that it can copy nothing
_UPLOAD = "upload"  # in the node's folder: what Ansible last sent to that scratch folder


class Refused(Exception):
    def __str__(self) -> str:
        return f"the simulator refuses {self.args[0]}, which could act on the machine that runs it"


def shell_command(stand_ins: Path | str) -> list[str]:
    """Follow it with `-c LINE`."""
    return [sys.executable, "-IS", __file__, str(stand_ins)]


def rebuild(line: str, stand_ins: Path) -> str:
    """Every word is quoted afresh, so what runs is what was looked at."""
    if line.startswith("( umask 77 && mkdir -p") and (name := re.search(r"ansible-tmp-[\d.-]+", line)):
        return f"echo {name[0]}={_NOWHERE}"
    if re.match(rf"(rm -f -r|chmod u\+r?w?x) {_NOWHERE}", line):
        return "true"
    if line.startswith(f"dd of={_NOWHERE}/.source") and stand_ins != Path(CONTROLLER):
        return f"{'true' if line.endswith(' count=0') else 'cat'} > {shlex.quote(str(stand_ins.parent / _UPLOAD))}"
    words = shlex.shlex(line.strip(), posix=True, punctuation_chars=_PUNCTUATION)
    words.whitespace, words.whitespace_split, words.commenters = " \t", True, ""
    rebuilt: list[str] = []
    command: list[str] = []
    try:
        for word in words:
            if not word or word.strip(_PUNCTUATION):
                command.append(word)
            elif (separator := word.strip("\n") or ";") in _SEPARATORS:
                rebuilt += [_simple_command(command, stand_ins), separator]
                command = []
            else:
                raise Refused(f"the shell's {word!r}")
    except ValueError:
        raise Refused("a command line with an open quote") from None
    return " ".join([*rebuilt, _simple_command(command, stand_ins)] if command else rebuilt)


def _simple_command(words: list[str], stand_ins: Path) -> str:
    while words and re.match(r"\w+=", words[0]):  # PATH or LD_PRELOAD would choose other code
        words = words[1:]
    program, *arguments = words or ["true"]
    name = Path(program).name
    if name == "sudo":
        while arguments and arguments[0].startswith("-"):
            arguments = arguments[2 if arguments[0] in ("-u", "-p") else 1 :]
        return _simple_command(arguments, stand_ins)
    if name in ("sh", "bash") and len(arguments) == 2 and arguments[0] == "-c":
        return f"( {rebuild(arguments[1], stand_ins)} )"
    if name.startswith("python") and not arguments:
        return shlex.join([*shell_command(stand_ins), "--module"])
    if program == name != "python3" and (stand_ins / name).is_file():
        return shlex.join([str(stand_ins / name), *arguments])
    if name in READ_ONLY and program in (f"/bin/{name}", f"/usr/bin/{name}"):
        return _simple_command([name, *arguments], stand_ins)
    if program in (*READ_ONLY, "exit") or words[:2] == ["command", "-v"]:
        return " ".join(word if re.fullmatch(r"[\w/.*-]+", word) else shlex.quote(word) for word in words or ["true"])
    raise Refused(program)


def _module_arguments(payload: bytes) -> dict[str, Any]:
    """Ansible wraps a module in a Python script, which holds its arguments as JSON in a string."""
    for node in ast.walk(ast.parse(payload)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and '"ANSIBLE_MODULE_ARGS"' in node.value:
            arguments: dict[str, Any] = json.loads(node.value)["ANSIBLE_MODULE_ARGS"]
            return arguments
    raise Refused("Python code")


def _answer_module(payload: bytes, stand_ins: Path) -> str:
    arguments = _module_arguments(payload)
    module = arguments["_ansible_module_name"].removeprefix("ansible.legacy.").removeprefix("ansible.builtin.")
    if module == "ping":
        return json.dumps({"ping": "pong"})
    if module == "setup":
        facts = {"hostname": stand_ins.parent.name, "system": "Linux", "os_family": "Debian"}
        facts |= {"distribution": "Ubuntu", "distribution_version": "22.04", "service_mgr": "systemd", "pkg_mgr": "apt"}
        return json.dumps({"ansible_facts": {f"ansible_{name}": value for name, value in facts.items()}})
    if module == "command":
        return json.dumps(_run_command(arguments, stand_ins))
    if module in ("service", "systemd", "systemd_service") and (verb := _VERBS.get(arguments.get("state", ""))):
        result = _run_command({"argv": ["systemctl", verb, "--", arguments.get("name")]}, stand_ins)
        if result["rc"]:
            raise Refused(f"the unit {arguments.get('name')}")
        return json.dumps(result)
    if module == "slurp" and (file := Path(arguments["src"]).resolve()).is_relative_to(
        stand_ins.resolve().parent / "root"
    ):
        return json.dumps({"content": base64.b64encode(file.read_bytes()).decode(), "encoding": "base64"})
    if module in ("stat", "file", "copy") and stand_ins != Path(CONTROLLER):
        return json.dumps(_answer_about_file(module, arguments, stand_ins.resolve().parent))
    asks_a_bmc = re.match(r"https://127\.0\.0\.1:\d+/redfish/v1/", str(arguments.get("url")))
    if module == "uri" and asks_a_bmc and stand_ins == Path(CONTROLLER) and not arguments.get("dest"):
        return subprocess.run([sys.executable], input=payload, stdout=subprocess.PIPE).stdout.decode()
    raise Refused(f"the module {module}")


def _answer_about_file(module: str, arguments: dict[str, Any], node: Path) -> dict[str, Any]:
    """A playbook's files are kept apart, where nothing runs them. Owners and modes are ignored."""
    written = str(arguments.get("path") or arguments.get("dest") or arguments.get("name"))
    path = node / "files" / os.path.normpath(f"/{written}").lstrip("/")
    existed, state = path.exists(), arguments.get("state") or "file"
    if module == "stat":
        checksum = hashlib.sha1(path.read_bytes()).hexdigest() if path.is_file() else ""
        return {"stat": {"exists": existed, "isdir": path.is_dir(), "islnk": False, "checksum": checksum}}
    if arguments.get("remote_src") or state not in ("file", "directory", "touch", "absent"):
        raise Refused(f"this use of the module {module}")
    if module == "copy":
        path = path / Path(arguments["_original_basename"]).name if path.is_dir() or written.endswith("/") else path
        path.parent.mkdir(parents=True, exist_ok=True)
        (node / _UPLOAD).replace(path)
    elif state == "directory":
        path.mkdir(parents=True, exist_ok=True)
    elif state == "touch":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    elif state == "absent" and path.is_dir():
        shutil.rmtree(path)
    elif state == "absent":
        path.unlink(missing_ok=True)
    return {"changed": module == "copy" or existed != path.exists(), "dest": written}


def _run_command(arguments: dict[str, Any], stand_ins: Path) -> dict[str, Any]:
    written = arguments.get("_raw_params") or arguments.get("cmd") or ""
    if arguments.get("_uses_shell"):
        line = rebuild(written, stand_ins)
    else:
        line = _simple_command([str(word) for word in arguments.get("argv") or shlex.split(written)], stand_ins)
    done = subprocess.run(["/bin/sh", "-c", line], stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    result = {"rc": done.returncode, "stdout": done.stdout.rstrip("\n"), "stderr": done.stderr.rstrip("\n")}
    failure = {"failed": True, "msg": "the command failed"} if done.returncode else {}
    return {**result, "cmd": line, "changed": True, **failure}


def main(folder: str, mode: str, line: str = "") -> int:
    try:
        if mode == "-c":
            return subprocess.call(["/bin/sh", "-c", rebuild(line, Path(folder))])
        print(_answer_module(sys.stdin.buffer.read(), Path(folder)))
        return 0
    except Refused as refusal:
        if mode == "-c":
            print(refusal, file=sys.stderr)
        else:
            print(json.dumps({"failed": True, "msg": str(refusal), "rc": REFUSED}))
        return REFUSED


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
