"""Loading checks: from the `rackvet.checks` entry point, the built-in ones included, and from the site's folder."""

import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from rackvet.model.check import Check
from rackvet.model.errors import ConfigError

_SITE_PACKAGE = "rackvet_site_plugins"


def load_checks(folder: Path | None) -> dict[str, Check]:
    names = [entry.module for entry in entry_points(group="rackvet.checks")]
    if folder:
        names.append(_register_folder(folder))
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
        raise ConfigError(f"{place}the plugin {plugin} does not load: {type(error).__name__}: {error}") from None
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not found.name.startswith("_"):
            yield from _with_submodules(f"{name}.{found.name}")
