import math
from contextlib import suppress
from dataclasses import dataclass

import pytest

from rackvet.model.parts import Component
from rackvet.model.probe import Evidence
from rackvet.model.recording import NodeRecord
from rackvet.model.trends import Trend
from rackvet.store.codec import DAMAGE, pack, pack_record, unpack, unpack_record


@pytest.mark.parametrize(("text", "stored"), [('a\0\t"é\n', 'a\0\t"é\n'), ("half \ud800", "half ?")])
def test_a_record_comes_back_as_it_was(text, stored):
    def record(output):
        evidence = {"a": Evidence("planned", output, exit_status=None), "b": Evidence("its own", duration=0.5)}
        past = {"t": [Trend(Component("gpu", "GPU 0", index=0), "gpu.rows", ((1, 2), (3, 4.5)))]}
        return NodeRecord(7.5, {"c": {"since": -math.inf, "rows": [[2**70, None]]}}, evidence, past)

    commands = {"a": "planned", "b": "another"}
    assert unpack_record(pack_record(record(text), commands), commands) == record(stored)


def test_the_past_of_a_plugins_own_kind_of_part_comes_back():
    @dataclass(frozen=True, slots=True)
    class Fan(Component):
        blades: int = 5

    def record(part):
        trends = [Trend(part, "fan.rpm", ((1, 2),)), Trend(part, "fan.watts", ((1, 3),)), Trend(None, "node.xids", ())]
        return NodeRecord(past={"t": trends})

    assert unpack_record(pack_record(record(Fan("fan", "Fan 1")), {}), {}) == record(Component("fan", "Fan 1"))


def test_a_row_that_was_cut_or_altered_anywhere_is_damage_or_still_the_same():
    value = {"rows": list(range(300))}
    packed = pack(value)
    altered = [packed[:at] + bytes([packed[at] ^ 0x55]) + packed[at + 1 :] for at in range(len(packed))]
    for row in [*altered, *(packed[:at] for at in range(len(packed))), None, 7, "text"]:
        with suppress(*DAMAGE):
            assert unpack(dict, row) == value
