"""The shipped profiles with the site's changes, and detection from the DMI product name."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import yaml
from pydantic import NonNegativeFloat, NonNegativeInt, TypeAdapter, ValidationError

from rackvet.config.patterns import search
from rackvet.config.shipped import shipped
from rackvet.model.errors import ConfigError, suggest
from rackvet.model.node import Profile

GENERIC = "generic"
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader  # ten times as fast
_NUMBER = NonNegativeInt | NonNegativeFloat
_KINDS: dict[type, Any] = {int: _NUMBER, float: _NUMBER, list: list[str]}


@cache
def _shipped_files() -> Mapping[str, Mapping[str, Any]]:
    paths = sorted(shipped("inventory/profiles").iterdir())
    return {path.stem: yaml.load(path.read_bytes(), _LOADER) for path in paths}


def load_profiles(site: Mapping[str, Mapping[str, Any]]) -> dict[str, Profile]:
    """A site entry changes the shipped profile of its name, or adds a new one, which detection tries first."""
    files = _shipped_files()
    site = {name.lower(): _validated(name.lower(), changes, files) for name, changes in site.items()}
    written = {name: {**files.get(name, {}), **site.get(name, {})} for name in (*site, *files)}

    def resolve(name: str, seen: tuple[str, ...]) -> dict[str, Any]:
        if name not in written:
            raise ConfigError(f"profile {seen[-1]} extends the unknown profile {name!r}{suggest(name, written)}")
        if name in seen:
            raise ConfigError(f"profiles extend each other in a circle: {' -> '.join((*seen, name))}")
        own = written[name]
        base = resolve((own.get("extends") or GENERIC).lower(), (*seen, name)) if name != GENERIC else {}
        return {**base, **{key: value for key, value in own.items() if key not in ("extends", "product")}}

    return {name: Profile(name, own.get("product"), resolve(name, ())) for name, own in written.items()}


def _validated(name: str, changes: Mapping[str, Any], files: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Each key takes the kind of value that the shipped profiles give it."""
    if name not in files and not changes.keys() & {"extends", "product"}:
        raise ConfigError(f"profile {name} is new, so it needs `extends` or `product`{suggest(name, files)}")
    examples = {key: value for file in files.values() for key, value in file.items() if value is not None}
    known = {"extends", *files[GENERIC]}
    values = {}
    for key, value in changes.items():
        if key not in known:
            raise ConfigError(f"profile {name}: unknown key {key!r}{suggest(key, known)}")
        example = examples.get(key, 1)
        try:
            values[key] = TypeAdapter(_KINDS.get(type(example), type(example)) | None).validate_python(value)
        except ValidationError:
            raise ConfigError(f"profile {name}: {key} cannot be {value!r}; it takes a value like {example!r}") from None
    try:
        re.compile(values.get("product") or "")
    except re.error as error:
        raise ConfigError(f"profile {name}: product is not a regular expression: {error}") from None
    return values


def find_profile(profiles: Mapping[str, Profile], name: str) -> Profile:
    profile = profiles.get(name.strip().lower())
    if profile is None:
        raise ConfigError(f"unknown profile {name!r}{suggest(name, profiles)}")
    return profile


def detect_profile(profiles: Mapping[str, Profile], product: str) -> Profile:
    """Raises Blind if a site's pattern is too slow."""
    return next((p for p in profiles.values() if p.product and _matches(p.product, product)), profiles[GENERIC])


@lru_cache(maxsize=256)  # a fleet has few models
def _matches(pattern: str, product: str) -> bool:
    is_ours = pattern in {file.get("product") for file in _shipped_files().values()}
    return bool((re.search if is_ours else search)(re.compile(pattern, re.IGNORECASE), product))
