"""The shipped profiles with the site's changes, and detection from the DMI product name."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from rackvet.config.shipped import shipped
from rackvet.model.errors import ConfigError, suggest
from rackvet.model.node import Profile

GENERIC = "generic"


def load_profiles(site: Mapping[str, Mapping[str, Any]]) -> dict[str, Profile]:
    """A site entry changes the shipped profile of its name, or adds a new one, which detection tries first."""
    files = {path.stem: yaml.safe_load(path.read_bytes()) for path in sorted(shipped("inventory/profiles").iterdir())}
    for name, changes in site.items():
        _validate(name, changes, files)
    written = {name: {**files.get(name, {}), **site.get(name, {})} for name in (*site, *files)}

    def resolve(name: str, seen: tuple[str, ...]) -> dict[str, Any]:
        if name not in written:
            raise ConfigError(f"profile {seen[-1]} extends the unknown profile {name!r}{suggest(name, written)}")
        if name in seen:
            raise ConfigError(f"profiles extend each other in a circle: {' -> '.join((*seen, name))}")
        own = written[name]
        base = resolve(own.get("extends", GENERIC), (*seen, name)) if name != GENERIC else {}
        return {**base, **{key: value for key, value in own.items() if key not in ("extends", "product")}}

    return {name: Profile(name, own.get("product"), resolve(name, ())) for name, own in written.items()}


def _validate(name: str, changes: Mapping[str, Any], files: Mapping[str, Mapping[str, Any]]) -> None:
    examples = {key: value for file in files.values() for key, value in file.items() if value is not None}
    known = {"extends", *files[GENERIC]}
    for key, value in changes.items():
        if key not in known:
            raise ConfigError(f"profile {name}: unknown key {key!r}{suggest(key, known)}")
        example = examples.get(key, 1)
        if value is not None and _kind(value) is not _kind(example):
            raise ConfigError(f"profile {name}: {key} cannot be {value!r}; it takes a value like {example!r}")
    try:
        re.compile(changes.get("product") or "")
    except re.error as error:
        raise ConfigError(f"profile {name}: product is not a regular expression: {error}") from None


def _kind(value: object) -> type:
    return int if isinstance(value, float) else type(value)


def find_profile(profiles: Mapping[str, Profile], name: str) -> Profile:
    profile = profiles.get(name) or profiles.get(name.lower())
    if profile is None:
        raise ConfigError(f"unknown profile {name!r}{suggest(name, profiles)}")
    return profile


def detect_profile(profiles: Mapping[str, Profile], product: str) -> Profile:
    matching = (p for p in profiles.values() if p.product and re.search(p.product, product, re.IGNORECASE))
    return next(matching, profiles[GENERIC])
