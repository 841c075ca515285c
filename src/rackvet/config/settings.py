"""Site settings. They are never picked up from the working directory."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError, ValidationInfo

from rackvet.api import Duration
from rackvet.config.document import Strict, explain_invalid, lowered, read_document
from rackvet.config.expect import Texts
from rackvet.config.profiles import find_profile, load_profiles
from rackvet.config.runbook_schema import Timeout
from rackvet.model.errors import ConfigError


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "")) / path.expanduser()


def _long_enough(seconds: float) -> float:
    """`30` meant as days, or `6m` as months, would delete the whole history at the next run."""
    if seconds < 3600:
        raise ValueError("it has to be 1h or more, such as 90d or 26w; a bare number is seconds, and m is minutes")
    return seconds


SitePath = Annotated[Path, AfterValidator(_beside_the_file)]


def _files_beside_the_file(host_vars: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    """One that starts with a template or ~ is settled for each node."""
    names = ("bmc_ca_file", "ansible_ssh_private_key_file", "ansible_private_key_file")
    files = {name: path for name in names if isinstance(path := host_vars.get(name), str)}
    return host_vars | {
        name: str(_beside_the_file(Path(path), info)) for name, path in files.items() if path[:1] not in "{~"
    }


def _name_or_file(runbook: str, info: ValidationInfo) -> str:
    is_file = "/" in runbook or "." in runbook
    return str(_beside_the_file(Path(runbook), info).absolute()) if is_file else runbook


class Target(Strict):
    """Where news goes, and which."""

    url: SecretStr
    severity: Annotated[Literal["warn", "unknown", "fail"], BeforeValidator(lowered)] = "warn"  # the least
    checks: Texts = Field(default=["*"], min_length=1)  # globs


def _as_target(value: Any) -> Any:
    return value if isinstance(value, dict | Target) else {"url": value}


Route = Annotated[Target, BeforeValidator(_as_target, json_schema_input_type=str | Target)]


def _web_address(target: Target) -> Target:
    if not target.url.get_secret_value().lower().startswith(("http://", "https://")):
        raise ValueError("each has to start with https:// or http://; Apprise URLs go under notify")
    return target


class RepairLimits(Strict):
    max_nodes: int = Field(default=5, ge=1)
    max_percent: float = Field(default=10, gt=0, le=100)
    max_age: Annotated[Duration, Field(gt=0)] = 3600
    runbook: Annotated[str, AfterValidator(_name_or_file)] = "audit"  # what a node has to pass to be resumed


class HealthLoop(Strict):
    well_for: Annotated[Duration, Field(ge=0)] = 600
    flap_drains: int = Field(default=3, ge=2)  # the drain within flap_window at which a node stays out
    flap_window: Annotated[Duration, Field(gt=0)] = 86400
    resume: list[str] = Field(default_factory=list)  # globs of the checks or codes that are also safe to clear
    keep: list[str] = Field(default_factory=list)  # and of those that are not
    drain: list[str] | None = None  # those that drain though the cluster is likelier to blame; None for the usual ones
    past_cap: list[str] = Field(default_factory=list)  # and those that drain whatever the cap, or if it is not known


class Settings(Strict):
    inventory: SitePath | None = None
    host_vars: Annotated[dict[str, Any], AfterValidator(_files_beside_the_file)] = Field(
        default_factory=dict, repr=False
    )
    local_vars: SitePath = Path("/etc/rackvet/local_vars.yml")
    transport: Annotated[Literal["ssh", "openssh", "ansible", "srun", "clush"], BeforeValidator(lowered)] = "ssh"
    ssh_config: SitePath | None = None
    scheduler: Annotated[Literal["slurm", "kubernetes", "none"] | None, BeforeValidator(lowered)] = None
    fanout: int = Field(default=64, ge=1)
    sudo: bool = True
    timeouts: dict[str, Timeout] = Field(default_factory=dict)
    profile: str | None = None
    profiles: dict[str, dict[str, Any]] = Field(default_factory=dict)
    vars: dict[str, Any] = Field(default_factory=dict)
    retention: Annotated[Duration, AfterValidator(_long_enough)] = 90 * 86400
    repair: RepairLimits = Field(default_factory=RepairLimits)
    health: HealthLoop = Field(default_factory=HealthLoop)
    plugins: SitePath | None = None
    notify: list[Route] = Field(default_factory=list)
    webhooks: list[Annotated[Route, AfterValidator(_web_address)]] = Field(default_factory=list)


def settings_path(given: Path | None) -> Path | None:
    if named := given or os.environ.get("RACKVET_CONFIG"):
        return Path(named)
    usual = [Path("/etc/rackvet/config.yml")]
    with suppress(RuntimeError):  # a container's user may have no home folder
        usual.insert(0, platformdirs.user_config_path("rackvet") / "config.yml")
    return next((path for path in usual if os.path.exists(path)), None)  # noqa: PTH110 - Path.exists raises on EACCES


def load_settings(given: Path | None) -> Settings:
    path = settings_path(given)
    if path is None:
        return Settings()
    document = read_document(path)
    document.refuse_misread(("vars",))
    document.refuse_misread(("host_vars",))
    data = document.data or {}
    if isinstance(data, dict):  # a key whose lines are all commented out
        data = {key: value for key, value in data.items() if value is not None}
    try:
        settings = Settings.model_validate(data, context={"folder": document.folder})
    except ValidationError as error:
        raise explain_invalid(error, Settings, lambda location: (document, location)) from None
    if settings.profiles or settings.profile:
        try:
            find_profile(load_profiles(settings.profiles), settings.profile or "generic")
        except ConfigError as error:
            raise document.error(("profiles",) if settings.profiles else ("profile",), str(error)) from None
    return settings
