"""CUDA toolkits against the driver that has to run them."""

from dataclasses import dataclass

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, Probe, fail, ok, on_node
from rackvet_checks.common.gpus import gpu_check
from rackvet_checks.software.cuda_support import Support, loaded_driver, support, unserved
from rackvet_checks.sources.alike import once_for_equal_output
from rackvet_checks.sources.nvidia_module import KERNEL_MODULE
from rackvet_checks.sources.rows import rows_before_end
from rackvet_checks.sources.versions import Version, find_version, version_key


@dataclass(frozen=True)
class Toolkits:
    versions: tuple[str, ...]
    default: str | None  # the one at /usr/local/cuda, or the only one
    compat: tuple[str, ...]


@once_for_equal_output
def parse_toolkits(evidence: Evidence) -> Toolkits:
    folders, compat = {}, []
    row = r"(toolkit|compat) (\S+) ?(.*)"
    for kind, name, said in rows_before_end(evidence, row, "the CUDA toolkits could not be listed"):
        if not (version := find_version(said)):
            raise Blind(f"the CUDA version in /usr/local/{name[:40]} could not be read", "Reinstall or remove it.")
        if kind == "compat":
            compat.append(version)
        else:
            folders[name] = version
    versions = tuple(sorted(set(folders.values()), key=version_key))
    return Toolkits(versions, folders.get("cuda", versions[0] if len(versions) == 1 else None), tuple(compat))


# In version.json only the entry "cuda" is the toolkit's version. A folder with neither it nor nvcc is a leftover.
TOOLKITS = Probe(
    "cuda-toolkits",
    """\
[ -d "$SYSROOT/usr" ] || exit
for folder in "$SYSROOT"/usr/local/cuda "$SYSROOT"/usr/local/cuda-[0-9]*.*[0-9]; do
  if [ -e "$folder/version.json" ]; then
    echo "toolkit ${folder##*/} $(tr -d ' \\t\\r\\n' <"$folder/version.json" | grep -o '"cuda":{[^}]*}')"
  elif [ -x "$folder/bin/nvcc" ]; then
    echo "toolkit ${folder##*/} $("$folder/bin/nvcc" --version | grep -o 'release [0-9.]*')"
  fi
  for library in "$folder"/compat/libcuda.so.*.*; do
    [ ! -e "$library" ] || echo "compat ${folder##*/} ${library##*.so.}"
  done
done
echo end
""",
    parse_toolkits,
)


@gpu_check("cuda.alignment", TOOLKITS, KERNEL_MODULE)
def alignment(node: NodeView, *, cuda: Version | None = None, min_driver: Version | None = None) -> Outcomes:
    """The driver can run the installed CUDA toolkits, and the CUDA version that jobs need.

    `cuda` is the version that jobs bring in their containers, and a driver older than `min_driver` fails
    [driver-too-old]. Full support and minor-version compatibility pass. A CUDA that runs only through an installed
    cuda-compat warns [needs-compat]. One that is too new fails [too-new], or warns if it is a toolkit installed beside
    the default. One that is newer than rackvet's table is unknown [unlisted]. No toolkit is no fault.
    """
    driver = loaded_driver(node)
    if min_driver and version_key(driver) < version_key(min_driver):
        yield fail(
            f"driver {driver} is older than {min_driver}",
            code="driver-too-old",
            action=Action.FIX_CONFIG,
            subject="driver",
            observed=driver,
            expected=f"{min_driver} or newer",
            advice="Upgrade the driver and Fabric Manager together, then reboot.",
            command=on_node("cat /proc/driver/nvidia/version"),
        )
    toolkits = node.read(TOOLKITS)
    needed = {f"CUDA {cuda} for jobs": cuda} if cuda else {}
    needed |= {f"CUDA toolkit {version}": version for version in toolkits.versions}
    verdicts = {subject: support(version, driver, toolkits.compat) for subject, version in needed.items()}
    for subject, version in needed.items():
        if verdicts[subject] not in (Support.FULL, Support.MINOR):
            spare = version != cuda and toolkits.default not in (None, version)
            yield unserved(subject, version, driver, verdicts[subject], fatal=not spare)
    notes = "; ".join(f"{subject}: {verdict.value}" for subject, verdict in verdicts.items())
    yield ok(notes or "no CUDA toolkit on the host; containers bring their own", observed=f"driver {driver}")
