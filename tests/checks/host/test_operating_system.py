import pytest

from rackvet_checks.host.operating_system import operating_system
from tests.support.judging import judge, only, view

UPGRADED = 'DGX_SWBUILD_VERSION="5.0.5"\nDGX_OTA_VERSION="5.4.2"\nDGX_OTA_VERSION="6.2.1"\n'
PLAIN = 'PRETTY_NAME="Rocky Linux 9.4"\n'


@pytest.mark.parametrize(
    ("files", "profile", "minimum", "status", "summary"),
    [
        (UPGRADED, "dgx-a100", "6.2", "pass", "runs DGX OS 6.2.1"),
        (UPGRADED, "dgx-a100", "6.10", "fail", "runs DGX OS 6.2.1, not DGX OS 6.10 or newer"),
        (PLAIN, "dgx-a100", None, "pass", "runs Rocky Linux 9.4"),
        (PLAIN, "dgx-a100", "6", "warn", "runs Rocky Linux 9.4, not DGX OS 6 or newer"),
        (PLAIN, "generic", "6", "pass", "runs Rocky Linux 9.4"),
        ("", "generic", None, "unknown", "the operating system does not name itself"),
    ],
)
def test_releases(files, profile, minimum, status, summary):
    node = view({"release": f"KERNEL=6.8.0\n{files}end\n"}, profile=profile)
    result = only(judge(operating_system, node, min_dgx_os=minimum))
    assert (result.status, result.summary) == (status, summary)
