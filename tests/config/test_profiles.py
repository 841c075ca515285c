import pytest

from rackvet.config.profiles import detect_profile, load_profiles

SHIPPED = load_profiles({})


@pytest.mark.parametrize(
    ("product", "name"),
    [
        ("DGXA100 920-23687-2530-000", "dgx-a100"),
        ("DGXH100", "dgx-h100"),
        ("NVIDIA DGX H200", "dgx-h200"),
        ("DGXB200", "dgx-b200"),
        ("dgx b300", "dgx-b300"),
        ("GB200 NVL", "gb200"),
        ("DGX Station A100", "generic"),
        ("", "generic"),
    ],
)
def test_detection(product, name):
    assert detect_profile(SHIPPED, product).name == name


def test_every_shipped_profile_has_just_the_keys_that_generic_lists():
    assert all(profile.expects.keys() == SHIPPED["generic"].expects.keys() for profile in SHIPPED.values())


def test_a_site_s_change_reaches_the_profiles_that_extend_it():
    profiles = load_profiles({"DGX-H100": {"compute_ports": "4", "fabric_manager": "no", "psus": None}})
    keys = ("compute_ports", "fabric_manager", "psus", "gpus")
    assert [profiles["dgx-h200"][key] for key in keys] == [4, False, None, 8]


def test_a_site_s_own_profile_is_tried_first():
    profiles = load_profiles({"half": {"extends": "dgx-h100", "product": "H100", "gpus": 4}})
    found = detect_profile(profiles, "DGXH100")
    assert (found.name, found["gpus"], found["compute_rate"]) == ("half", 4, 400)


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ({"dgx-h10": {"gpus": 4}}, "did you mean 'dgx-h100'?"),
        ({"a": {"extends": "dgx-h10"}}, "did you mean 'dgx-h100'?"),
        ({"a": {"extends": "b"}, "b": {"extends": "a"}}, "a -> b -> a"),
        ({"a": {"product": "("}}, "not a regular expression"),
        ({"gb200": {"gpus": "four"}}, "gpus cannot be 'four'"),
        ({"gb200": {"gpus": -1}}, "gpus cannot be -1"),
        ({"gb200": {"compute_devices": "mlx5_0"}}, "a value like ['mlx5_"),
    ],
)
def test_a_bad_profile_is_refused(refusal, site, words):
    assert words in refusal(load_profiles, site)
