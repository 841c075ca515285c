import pytest

from rackvet_checks.host.raid import raid
from tests.support.judging import judge, only, view


@pytest.mark.parametrize(
    ("arrays", "status"),
    [
        ("", "skip"),
        ("md1 : broken raid0 a[0] b[1]\n      9 blocks\n", "fail"),
        ("md1 : active raid5 a[0] b[1](F) c[2](F)\n      9 blocks [3/1] [U__]\n", "fail"),
        ("md1 : inactive a[0](S)\n      9 blocks super 1.2\n", "fail"),
        ("md1 : active raid1 a[0] b[1]\n", "unknown"),
    ],
)
def test_rules(arrays, status):
    text = f"Personalities : \n{arrays}unused devices: <none>\n"
    assert only(judge(raid, view({"mdstat": text}))).status.value == status
