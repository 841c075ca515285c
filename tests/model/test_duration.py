import pytest

from rackvet.model.duration import format_duration, parse_duration


@pytest.mark.parametrize(("written", "seconds"), [(90, 90), ("0.5s", 0.5), (" 1H 30m ", 5400), ("1w", 604800)])
def test_parse(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize("written", ["", "-1", "10ms", "1h30", "nan", "1e9", "9" * 400, True, None], ids=repr)
def test_refuses_what_it_would_have_to_guess(written):
    with pytest.raises(ValueError, match="like 30s"):
        parse_duration(written)


@pytest.mark.parametrize(("seconds", "text"), [(0.5, "0.5 s"), (2, "2 s"), (90, "90 s"), (720, "12 min"), (2e5, "2 d")])
def test_format(seconds, text):
    assert format_duration(seconds) == text
