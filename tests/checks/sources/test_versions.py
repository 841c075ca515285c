import pytest
from pydantic import TypeAdapter, ValidationError

from rackvet_checks.sources.versions import Version, find_version, matches_pin, version_key


def test_versions_are_ordered_by_number():
    assert version_key("570.86.15") < version_key("570.124.06") < version_key("580")


@pytest.mark.parametrize(("pin", "matches"), [("570", True), ("570.124.6", True), ("57", False), ("570.12", False)])
def test_a_pin_matches_whole_numbers(pin, matches):
    assert matches_pin("570.124.06", pin) is matches


@pytest.mark.parametrize("value", [12.1, 570, "", "r570", "12.", "12.8\n"])
def test_a_bad_version_parameter_is_refused(value):
    with pytest.raises(ValidationError, match="such as"):
        TypeAdapter(Version).validate_python(value)


def test_a_version_is_found_in_text():
    assert find_version("for x86_64  610.57.04 [removed in 14.0]") == "610.57.04"
    assert find_version("N/A") is None
