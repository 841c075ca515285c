from tests.support.manual import checks_page
from tests.support.required import CHECKOUT


def test_the_page_of_checks_is_not_stale():
    assert (CHECKOUT / "docs/checks.md").read_text(encoding="utf-8") == checks_page(), "run `make docs`"
