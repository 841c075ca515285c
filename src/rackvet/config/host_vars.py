"""A node from its inventory variables, which may be templates or vault values."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from ipaddress import IPv6Address
from typing import Any

from rackvet.config.inventory import Unsafe
from rackvet.config.programs import user_path
from rackvet.config.typed_text import typed_variable
from rackvet.config.vault import Encrypted
from rackvet.model.deadline import OutOfTime, time_limit
from rackvet.model.errors import ConfigError
from rackvet.model.node import Bmc, Node
from rackvet.model.nodeset import valid_name

_MAX_DEPTH = 10
TEMPLATE_SECONDS = 2  # of processor time
_STORED = ("rackvet_vars", "rackvet_labels")


def make_node(name: str, variables: Mapping[str, Any]) -> Node:
    host = _HostVars(name, variables)
    try:
        address = host.text("ansible_host", "ansible_ssh_host")
        user = host.text("ansible_user", "ansible_ssh_user")
        if user and not re.fullmatch(r"\w[\w.@\\-]*", user):
            raise ConfigError(f"ansible_user {user!r} is not a valid user name")
        own = host.mapping("rackvet_vars")
        return Node(
            name,
            host=_address(address, "ansible_host") if address else None,
            port=host.number("ansible_port", "ansible_ssh_port"),
            user=user,
            key_file=host.path("ansible_ssh_private_key_file", "ansible_private_key_file"),
            ssh_args=(*host.words("ansible_ssh_common_args"), *host.words("ansible_ssh_extra_args")),
            local=host.text("ansible_connection") in ("local", "ansible.builtin.local"),
            profile=host.text("rackvet_profile"),
            sysroot=(host.text("rackvet_sysroot") or "").rstrip("/"),
            bmc=_bmc(host),
            labels=_labels(host),
            variables=own,
            cohort=", ".join(f"{name}={value}" for name, value in sorted(own.items())),
        )
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from None


def _address(text: str, what: str) -> str:
    bare = text.removeprefix("[").removesuffix("]")
    with suppress(ValueError):
        if re.fullmatch(r"[\w:.%]+", bare):
            return str(IPv6Address(bare))
    if ":" in text:  # and not shown, since a URL may hold a password
        raise ConfigError(f"{what} has to be a name or an address alone, with no scheme or port")
    return valid_name(text, what)


def _labels(host: "_HostVars") -> dict[str, str]:
    labels = {name: value for name, value in host.mapping("rackvet_labels").items() if value is not None}
    for name in (name for name, value in labels.items() if isinstance(value, bool) or not isinstance(value, str | int)):
        raise ConfigError(f"rackvet_labels: {name} has to be a word or a whole number; put it in quotes")
    return {name: str(value) for name, value in labels.items()}


def _bmc(host: "_HostVars") -> Bmc | None:
    address = host.text("bmc_host")
    if not address:
        return None
    protocol = (host.text("bmc_protocol") or "redfish").lower()
    if protocol not in ("redfish", "ipmi"):
        raise ConfigError(f"bmc_protocol is {protocol!r}; choose redfish or ipmi")
    verify = (host.text("bmc_verify_tls") or "true").lower()
    if verify not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ConfigError(f"bmc_verify_tls is {verify!r}; choose true or false")
    user = problem = None
    password = os.environ.get("RACKVET_BMC_PASSWORD")
    try:  # a secret that cannot be read blinds the BMC checks, and the rest of the audit goes on
        user = host.text("bmc_user")
        password = host.text("bmc_password") or password
    except ConfigError as error:
        problem = None if user and password else str(error)
    return Bmc(
        _address(address, "bmc_host"),
        port=host.number("bmc_port"),
        protocol="ipmi" if protocol == "ipmi" else "redfish",
        user=user,
        password=password,
        ca_file=host.path("bmc_ca_file"),
        verify_tls=verify in ("true", "yes", "on", "1"),
        ipmi_cipher=host.number("bmc_ipmi_cipher"),
        problem=problem,
    )


class _HostVars:
    """No message here shows a value, since it may be a secret."""

    def __init__(self, name: str, variables: Mapping[str, Any]) -> None:
        self._variables = {"inventory_hostname": name, "inventory_hostname_short": name.partition(".")[0], **variables}
        self._misspelt = {usual: key for key in variables if (usual := key.strip().lower()) != key}

    def text(self, *names: str) -> str | None:
        name = next((name for name in names if self._variables.get(name) is not None), None)
        if name is None:
            for key in (self._misspelt[name] for name in names if name in self._misspelt):
                raise ConfigError(f"Ansible would ignore the variable {key!r}; write it as {names[0]}")
            return None
        value = self._resolve(self._variables[name], (name,))
        if not isinstance(value, str | int):
            raise ConfigError(f"{name} was read as a {type(value).__name__}; put it in quotes (in INI: \"'...'\")")
        return str(value)

    def mapping(self, name: str) -> dict[str, Any]:
        """One that is stored with each run, and so may hold no secret."""
        if self._variables.get(name) is None:
            self.text(name)  # refuses a misspelt one
            return {}
        value = self._resolve(self._variables[name], (name,))
        if isinstance(value, str):  # as an INI file or a template gives it
            with suppress(ConfigError):
                value = typed_variable(name, value, {})
        if not isinstance(value, dict):
            raise ConfigError(f"{name} has to be a mapping, such as {{name: value}}")
        return {str(key): item for key, item in value.items()}

    def number(self, *names: str) -> int | None:
        text = self.text(*names)
        if text is not None and not (re.fullmatch(r"\d{1,5}", text) and int(text) < 65536):
            raise ConfigError(f"{names[0]} has to be a number up to 65535")
        return None if text is None else int(text)

    def path(self, *names: str) -> str | None:
        text = self.text(*names)
        return str(user_path(text).absolute()) if text else None

    def words(self, name: str) -> list[str]:
        try:
            return shlex.split(self.text(name) or "")
        except ValueError as error:
            raise ConfigError(f"{name}: {error}") from None

    def _resolve(self, value: Any, chain: tuple[str, ...]) -> Any:
        """`chain` names the variable that was asked for, and those through which it led to this value."""
        if chain[0] in _STORED and (isinstance(value, Encrypted) or "password" in chain[-1]):
            raise ConfigError(f"{chain[0]} is stored with each run, so it cannot hold a password or a vault value")
        if isinstance(value, Encrypted):
            if (secret := value.decrypt()) is None:
                raise ConfigError(
                    f"{chain[-1]} is a vault value that did not decrypt; check ANSIBLE_VAULT_PASSWORD_FILE"
                )
            return secret
        if isinstance(value, dict):
            return {key: self._resolve(item, chain) for key, item in value.items()}
        if isinstance(value, list):
            return [self._resolve(item, chain) for item in value]
        if isinstance(value, str) and not isinstance(value, Unsafe) and ("{{" in value or "{%" in value):
            return self._render(value, chain)
        return str(value) if isinstance(value, Unsafe) else value

    def _render(self, source: str, chain: tuple[str, ...]) -> str:
        if chain[-1] in chain[:-1] or len(chain) > _MAX_DEPTH:
            raise ConfigError(f"{chain[-1]} refers to itself, or is more than {_MAX_DEPTH} templates deep")
        try:
            with _in_time(chain[-1]):
                template, wanted = _compile(source)
            known = {
                name: self._resolve(self._variables[name], (*chain, name)) for name in wanted & self._variables.keys()
            }
            with _in_time(chain[-1]):
                return str(template.render(known))
        except ConfigError:
            raise
        except Exception as error:  # a template can raise anything
            may_be_secret = "password" in chain[0] and not re.fullmatch(r"\{\{ \w+ \}\}", source)
            why = "if it is plain text, mark it !unsafe" if may_be_secret else error
            raise ConfigError(f"{chain[-1]} is a template that rackvet cannot render: {why}") from None


@contextmanager
def _in_time(name: str) -> Iterator[None]:
    try:
        with time_limit(TEMPLATE_SECONDS, cpu=True):
            yield
    except OutOfTime:
        raise ConfigError(f"{name} is a template that did not finish in time; look for a loop in it") from None


@cache
def _compile(source: str) -> tuple[Any, set[str]]:
    from jinja2 import StrictUndefined, meta
    from jinja2.sandbox import SandboxedEnvironment

    environment = SandboxedEnvironment(undefined=StrictUndefined)
    environment.globals["lookup"] = _look_up
    environment.filters["regex_replace"] = lambda text, pattern, by="": re.sub(pattern, by, text)
    return environment.from_string(source), meta.find_undeclared_variables(environment.parse(source))


def _look_up(plugin: str, name: str) -> str:
    if plugin not in ("env", "ansible.builtin.env"):
        raise ValueError(f"only the env lookup works here, not {plugin}")
    return os.environ.get(name, "")
