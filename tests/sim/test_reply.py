"""What `tpuguard sim --reply` refuses. tests/e2e serves recorded replies with it."""

import pytest

from tests.support.process import tpuguard
from tpuguard.wire.channel import MAX_REPLY_BYTES


@pytest.mark.parametrize(
    ("arguments", "reply", "message"),
    [
        ((), b"", "needs --part"),
        (("--part", "job"), b"\xff\xfe", "raw bytes"),
        (("--part", "vbar"), bytes(MAX_REPLY_BYTES + 1), "over the limit"),
    ],
    ids=["no part", "not a message", "too large"],
)
def test_a_reply_that_cannot_be_served_is_refused(root, arguments, reply, message):
    (root / "reply").write_bytes(reply)
    done = tpuguard("sim", "--root", root / "host", "--reply", root / "reply", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
