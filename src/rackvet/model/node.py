"""A node, how to reach it, and what its model should contain."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Bmc:
    host: str
    port: int | None = None
    protocol: Literal["redfish", "ipmi"] = "redfish"
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    verify_tls: bool = True
    ipmi_cipher: int | None = None
    problem: str | None = None  # why these settings cannot be used, such as a vault value that did not decrypt


@dataclass(frozen=True)
class Node:
    """Login fields left at None come from the user's SSH configuration."""

    name: str
    host: str | None = None
    port: int | None = None
    user: str | None = None
    key_file: str | None = None
    ssh_args: tuple[str, ...] = ()
    local: bool = False  # the controller itself, reached without SSH
    profile: str | None = None
    sysroot: str = ""
    bmc: Bmc | None = None
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    variables: Mapping[str, Any] = field(default_factory=dict, hash=False)  # its own values of a runbook's
    cohort: str = ""  # those variables in words, as the inventory has them


@dataclass(frozen=True)
class Profile:
    """What one model of machine should contain. A value of None means that the profile does not say."""

    name: str
    product: str | None  # a regular expression for the DMI product name
    expects: Mapping[str, Any]

    def __getitem__(self, key: str) -> Any:
        return self.expects[key]
