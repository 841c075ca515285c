from dataclasses import replace

import pytest

from rackvet.api import ok
from rackvet.model.copying import with_fields
from rackvet.model.result import Result, Status


def test_it_gives_what_replace_gives_and_leaves_the_original():
    result = Result(Status.WARN, "hot", "GPU 1", observed=91)
    copy = with_fields(result, node="n1", observed=92)
    assert copy == replace(result, node="n1", observed=92)
    assert (result.node, result.observed) == (None, 91)


def test_a_misspelt_field_is_refused():
    with pytest.raises(TypeError, match="Result has no field 'obseved'"):
        ok("fine", obseved=1)
