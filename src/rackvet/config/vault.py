"""Values encrypted inline with ansible-vault, which ansible-inventory lists as they are."""

import json
from dataclasses import dataclass, field
from functools import cached_property

from rackvet.config.programs import list_inventory
from rackvet.config.scratch import Scratch
from rackvet.model.deadline import doing


class Vault:
    """All of an inventory's values are decrypted by one run of Ansible, when the first is needed."""

    def __init__(self) -> None:
        self._ciphertexts: dict[str, str] = {}  # each with a stand-in host to carry it

    def add(self, ciphertext: str) -> "Encrypted":
        return Encrypted(self._ciphertexts.setdefault(ciphertext, f"v{len(self._ciphertexts)}"), self)

    @cached_property
    def plaintexts(self) -> dict[str, str]:
        """The `constructed` plugin evaluates an expression for each host, and passes over those that fail."""
        hosts = {host: {"secret": {"__ansible_vault": text}} for text, host in self._ciphertexts.items()}
        sources = {
            "hosts.json": {"all": {"hosts": hosts}},
            "decrypt.yml": {"plugin": "ansible.builtin.constructed", "compose": {"plain": "'=' ~ secret"}},
        }
        with Scratch("vault") as scratch, doing("Ansible opened the vault"):
            files = [scratch.add_secret(name, json.dumps(content).encode()) for name, content in sources.items()]
            done = list_inventory(files, ANSIBLE_INVENTORY_ENABLED="auto,yaml")
        if done.returncode:
            return {}
        listing = json.loads(done.stdout, object_hook=lambda value: value.get("__ansible_unsafe", value))
        found = listing["_meta"]["hostvars"].items()
        # The = kept Ansible from reading a secret as a number or a list.
        return {host: values["plain"][1:].removesuffix("\n") for host, values in found if "plain" in values}


@dataclass(frozen=True)
class Encrypted:
    key: str
    vault: Vault = field(repr=False)

    def decrypt(self) -> str | None:
        return self.vault.plaintexts.get(self.key)
