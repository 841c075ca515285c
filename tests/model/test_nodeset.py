import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import expand, fold, natural_key

GROUPS = {"all": ["dgx01", "dgx02", "login"], "rack-1": ["dgx01", "dgx02"], "spare": []}


@pytest.mark.parametrize(
    ("nodeset", "names"),
    [
        ("dgx[08-10],dgx20", "dgx08 dgx09 dgx10 dgx20"),
        (" a, b\nc ,", "a b c"),
        ("r[1-2]n[1-5/4]", "r1n1 r1n5 r2n1 r2n5"),
        ("192.0.2.[1-2]", "192.0.2.1 192.0.2.2"),
        ("@rack-1 ! dgx02", "dgx01"),
        ("@all&dgx[02-09]", "dgx02"),
        ("dgx*", "dgx01 dgx02"),
        ("@spare", ""),
        ("", ""),
    ],
)
def test_expand(nodeset, names):
    assert sorted(expand(nodeset, GROUPS)) == names.split()


@pytest.mark.parametrize(
    ("nodeset", "words"),
    [
        ("-oProxyCommand=x", "no - in front"),
        ("root@rack-1", "ansible_user"),
        ("a;b", "not a valid node name"),
        ("a/../b", "not a valid node name"),
        ("dgx[01:16]", "write it like dgx[01-16]"),
        ("dgx[16-01]", "not a node set"),
        ("dgx[01-", "not a node set"),
        ("@rack1", "did you mean 'rack-1'?"),
        ("dgx[1-3000000]", "limit of 65,536"),
        ("r[1-300]n[1-300]", "limit of 65,536"),
        ("a[1-40000],b[1-40000]", "limit of 65,536"),
        ("a[-9999999-9999999]", "limit of 65,536"),
        (f"a[{1:040}-{99999999:040}]", "limit of 65,536"),
        (f"a[1-{'9' * 5000}]", "limit of 65,536"),
        ("a" + "9" * 5000, "not a"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals(nodeset, words):
    with pytest.raises(ConfigError) as caught:
        expand(nodeset, GROUPS)
    assert words in str(caught.value)


def test_a_group_needs_an_inventory():
    with pytest.raises(ConfigError, match="come from an inventory"):
        expand("@all", {})


PATTERNS = st.sampled_from(["dgx{0}", "dgx{0:02}", "dgx{0:03}.example", "r{1}-n{0}", "192.0.{1}.{0}"])


@given(st.sets(st.builds(str.format, PATTERNS, st.integers(0, 12), st.integers(0, 2)), max_size=20))
def test_a_folded_set_expands_to_the_same_names(names):
    assert set(expand(fold(names), {})) == names


def test_fold_and_natural_order():
    assert fold(["dgx03", "dgx01", "dgx02", "login"]) == "dgx[01-03],login"
    assert sorted(["dgx10", "10a", "dgx2", "dgx"], key=natural_key) == ["10a", "dgx", "dgx2", "dgx10"]
