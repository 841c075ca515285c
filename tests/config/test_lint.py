import re

import pytest

from tests.support.commands import rackvet


def test_every_mistake_is_told_at_once_in_the_order_of_the_file(write):
    book = write(
        "book.yml",
        """
        extends: audit
        checks:
          - use: gpu.xdi
          - {id: a, run: ls, expect: {contans: x, number: {max: 1, warn_max: 2}}}
          - {id: b, run: ls, needs: nothing}
          - {id: c, run: ls, timout: 3, severty: warn}
          - {id: b, run: ls}
          - {use: gpu.driver, with: {drivr: "1"}}
        """,
    )
    done = rackvet("lint", book)
    assert (done.code, re.findall(r"^rackvet: .*?book.yml:(\d+): ", done.err, re.MULTILINE)) == (2, list("34456678"))


@pytest.mark.parametrize(
    ("entry", "hint"),
    [
        ("{id: a, run: ls, expect: {not_contains: x}}", "'absent'"),
        ("{use: gpu.xid, disabled: true}", "`enabled: false`"),
        ("{use: gpu.driver, with: {max_driver: '1'}}", None),
        ("{use: gpu.fan}", None),
        ("{use: gpu.temp}", "'gpu.temperature'"),
        ("{use: xid}", "'gpu.xid'"),
        ("{use: gpus.count}", "'gpu.count'"),
    ],
)
def test_only_what_fits_is_suggested(write, entry, hint):
    said = rackvet("lint", write("book.yml", f"checks: [{entry}]")).err
    assert re.findall(r"did you mean (.*)\?", said) == ([hint] if hint else [])
