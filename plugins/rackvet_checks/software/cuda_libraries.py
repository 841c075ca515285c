"""cuDNN and NCCL, as the host's package manager lists them."""

import re

from rackvet.api import (
    Component,
    Evidence,
    Fact,
    Measure,
    NodeView,
    Outcomes,
    PeerValue,
    Probe,
    compare_with_peers,
    ok,
    skip,
)
from rackvet_checks.common.gpus import gpu_check
from rackvet_checks.software.cuda import TOOLKITS
from rackvet_checks.software.cuda_support import Support, loaded_driver, support, unserved
from rackvet_checks.sources.nvidia_module import KERNEL_MODULE
from rackvet_checks.sources.rows import rows_before_end

_RUNTIME_PACKAGE = r"installed\|(libnccl\d*|libcudnn\d+(?:-cuda-\d+)?)\|(.*)"


def parse_libraries(evidence: Evidence) -> dict[str, str]:
    """The versions of the installed run-time packages, by name."""
    problem, advice = "the cuDNN and NCCL packages could not be listed", "This needs a working dpkg-query or rpm."
    return {row[0]: row[1] for row in rows_before_end(evidence, _RUNTIME_PACKAGE, problem, advice)}


# dpkg-query exits 1 when a pattern matches nothing.
LIBRARIES = Probe(
    "cuda-libraries",
    """\
if [ -e "$SYSROOT/var/lib/dpkg/status" ]; then
  format='${db:Status-Status}|${Package}|${Version}\\n'
  dpkg-query --admindir="$SYSROOT/var/lib/dpkg" -W -f "$format" 'libcudnn*' 'libnccl*'
  [ $? -le 1 ]
else
  rpm --root "$SYSROOT/" -qa --qf 'installed|%{NAME}|%{VERSION}-%{RELEASE}\\n' 'libcudnn*' 'libnccl*'
fi && echo end
""",
    parse_libraries,
)


@gpu_check("cuda.libraries", LIBRARIES, KERNEL_MODULE, TOOLKITS, fleet=compare_with_peers)
def libraries(node: NodeView) -> Outcomes:
    """The host's cuDNN and NCCL are built for a CUDA that the driver runs, and are the same across the fleet.

    A package that is too new for the driver [too-new] or needs cuda-compat [needs-compat] only warns, as does a version
    that differs, because jobs in containers and Python environments bring their own copies. A CUDA that is newer than
    rackvet's table is unknown [unlisted]. A node with neither package is skipped.
    """
    packages = node.read(LIBRARIES)
    if not packages:
        yield skip("neither cuDNN nor NCCL is installed on the host")
        return
    yield from (Measure(Component("package", name), {"version": version}) for name, version in packages.items())
    driver, toolkits = loaded_driver(node), node.get(TOOLKITS)
    for name, version in packages.items():
        built_for = re.search(r"cuda-?(\d+(?:\.\d+)?)", f"{version} {name}")  # 2.25.1-1+cuda12.8, libcudnn9-cuda-12
        verdict = support(built_for[1], driver, toolkits.compat if toolkits else ()) if built_for else Support.FULL
        if built_for and verdict not in (Support.FULL, Support.MINOR):
            yield unserved(f"{name} for CUDA {built_for[1]}", built_for[1], driver, verdict, fatal=False)
        else:
            advice = "Mixed versions in one job can hang it or change its results. Install the version of the others."
            yield Fact(PeerValue(name, version, advice))
    yield ok("cuDNN and NCCL suit the driver", observed=packages)
