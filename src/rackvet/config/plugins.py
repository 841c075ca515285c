"""Loading checks: from the `rackvet.checks` entry point, the built-in ones included, and from the site's folder."""

import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from rackvet.model.check import Check
from rackvet.model.errors import ConfigError

_SITE_PACKAGE = "rackvet_site_plugins"
_DECLARATION = re.compile(rb"""check\(\s*["']([\w.-]+)["']""")


def load_checks(folder: Path | None) -> dict[str, Check]:
    return _checks_in(_packages(folder))


class ChecksOnDemand(Mapping[str, Check]):
    """For the gate, which has no time to import every plugin: just the file that declares a check, where that shows."""

    def __init__(self, folder: Path | None) -> None:
        self._packages = _packages(folder)
        self._declared_in: dict[str, list[str]] = {}
        for package in self._packages:
            for root in getattr(import_module(package), "__path__", ()):
                for module, source in _sources(package, root):
                    for name in _DECLARATION.findall(source):
                        self._declared_in.setdefault(name.decode(), []).append(module)

    @cached_property
    def _all(self) -> dict[str, Check]:
        return _checks_in(self._packages)

    def __getitem__(self, name: str) -> Check:
        return _checks_in(self._declared_in.get(name, ())).get(name) or self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)


def _sources(package: str, folder: str) -> Iterator[tuple[str, bytes]]:
    """Without pathlib, which takes several times as long."""
    for entry in list(os.scandir(folder)) if os.access(folder, os.R_OK) else ():
        if entry.name.startswith(("_", ".")):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _sources(f"{package}.{entry.name}", entry.path)
        elif entry.name.endswith(".py"):
            with open(entry, "rb", buffering=0) as file:  # noqa: PTH123
                yield f"{package}.{entry.name.removesuffix('.py')}", file.read()


def _packages(folder: Path | None) -> list[str]:
    installed = [entry.module for entry in entry_points(group="rackvet.checks")]
    return [*installed, _register_folder(folder)] if folder else installed


def _checks_in(names: Sequence[str]) -> dict[str, Check]:
    checks: dict[str, Check] = {}
    for module in (module for name in names for module in _with_submodules(name)):
        for check in (value for value in vars(module).values() if isinstance(value, Check)):
            if checks.setdefault(check.name, check) is not check:
                raise ConfigError(f"{module.__file__}: there is already a check named {check.name}; rename this one")
    return dict(sorted(checks.items()))


def _register_folder(folder: Path) -> str:
    """As a package, so that its files can import each other and never hide an installed module."""
    if not (os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()):  # or it would quietly hold no plugin
        raise ConfigError(f"the plugin folder {folder} does not exist, or cannot be read")
    package = ModuleType(_SITE_PACKAGE)
    package.__path__ = [str(folder)]
    sys.modules[_SITE_PACKAGE] = package
    return _SITE_PACKAGE


def _with_submodules(name: str) -> Iterator[ModuleType]:
    try:
        module = import_module(name)
    except (Exception, SystemExit) as error:
        plugin = name.removeprefix(f"{_SITE_PACKAGE}.")
        frames = traceback.extract_tb(error.__traceback__)
        place = next((f"{frame.filename}:{frame.lineno}: " for frame in frames if frame.name == "<module>"), "")
        hint = "; if it is a test, move it out of the plugin folder" if plugin.startswith("test") else ""
        raise ConfigError(f"{place}the plugin {plugin} does not load: {type(error).__name__}: {error}{hint}") from None
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not found.name.startswith("_"):
            yield from _with_submodules(f"{name}.{found.name}")
