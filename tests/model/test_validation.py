import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.rig import BUSY
from tpuguard.model.look import Layout
from tpuguard.model.samples import ReadError
from tpuguard.model.validation import validate
from tpuguard.sensor.backends.vbar import parse_reply
from tpuguard.sim import replies
from tpuguard.wire.channel import failure
from tpuguard.wire.vbar_pb2 import HostMetrics

FOUR = Layout(4, 4)


def samples(reply):
    return validate(parse_reply(reply), FOUR, ())[0]


DAMAGE = {
    "nan": lambda r: setattr(r.chips[1].metrics[0], "utilization", math.nan),
    "infinite": lambda r: setattr(r.chips[1].metrics[0], "utilization", math.inf),
    "negative": lambda r: setattr(r.chips[1].metrics[0], "utilization", -0.5),
    "above 100": lambda r: setattr(r.chips[1].metrics[0], "utilization", 100.1),
    "throttle": lambda r: setattr(r.chips[1].health.throttling, "score", 11),
    "link": lambda r: setattr(r.chips[1].health.links[0], "score", -1),
    "long port": lambda r: setattr(r.chips[1].health.links[0], "port", "x" * 65),
    "many links": lambda r: [r.chips[1].health.links.add(port=str(n)) for n in range(70)],
    "repeated chip": lambda r: r.chips[1].CopyFrom(r.chips[0]),
    "repeated metric": lambda r: r.chips[1].metrics.add(type=1),
    "extra chip": lambda r: r.chips.add(identifier=b"x").metrics.add(type=1),
    "empty chip": lambda r: r.chips[1].ClearField("metrics"),
    "empty": lambda r: r.Clear(),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_reading_is_rejected_whole(damage):
    reply = replies.host_metrics(4)
    damage(reply)
    with pytest.raises(ReadError) as caught:
        samples(reply.SerializeToString())
    assert caught.value.outcome == "invalid"


def test_unknown_fields_and_types_are_ignored():
    reply = replies.host_metrics(4)
    clean = samples(reply.SerializeToString())
    reply.chips[0].metrics.add(type=99, utilization=math.nan)
    assert samples(reply.SerializeToString() + b"\x7a\x03new") == clean


def test_zero_is_a_value_even_beside_a_usage():
    reply = replies.host_metrics(4)
    reply.chips[0].metrics[1].usage = 0.5
    assert [s.number for s in samples(reply.SerializeToString()) if "ici_util" in s.quantity] == [0] * 4


@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=4))
def test_damaged_bytes_never_give_an_impossible_value(changes):
    reply = bytearray(replies.host_metrics(4).SerializeToString())
    for position, byte in changes:
        reply[position % len(reply)] = byte
    with contextlib.suppress(ReadError):
        for sample in samples(bytes(reply)):
            assert 0 <= sample.number <= (1 if sample.quantity.endswith("ratio") else 10)


@pytest.mark.parametrize("code", ["INTERNAL", "UNAVAILABLE", "DATA_LOSS", "DEADLINE_EXCEEDED", "UNKNOWN"])
@pytest.mark.parametrize("text", ["checksum didn\\'t match with the metrics data", "x: Corrupt data found"])
def test_the_checksum_verdict_counts_under_any_code(code, text):
    assert failure(code, text).outcome == "checksum"


def test_a_chip_keeps_its_number_until_the_set_of_chips_changes(rig):
    rig.reading_job()
    shuffled = HostMetrics(chips=reversed(replies.host_metrics(4).chips))

    def chip_zero():
        rig.vbar.reply = shuffled.SerializeToString()
        rig.run_until_read()
        return rig.page.value("tpu_tensorcore_utilization_ratio", chip="0")

    assert chip_zero() == BUSY[0]
    shuffled.chips[2].identifier = b"replacement"
    assert chip_zero() == BUSY[3]
