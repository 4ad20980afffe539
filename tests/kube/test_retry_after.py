"""Every user of the API client waits as long as a busy server asks."""

import email.utils
import time

import pytest

from tests.support.api_server import NODE, pod
from tests.support.watches import Clock, follow
from tpuguard.agents.access import Access, ClusterError
from tpuguard.exporter.cluster.connection import Connection
from tpuguard.model.settings import Settings


def connect(api, clock=None):
    return Connection(Settings(kubeconfig=api.kubeconfig), NODE, clock or Clock())


@pytest.mark.parametrize(("verb", "status"), [("list", 429), ("watch", 429), ("list", 503)])
def test_a_fleet_waits_as_long_as_asked_and_does_not_return_together(api, verb, status):
    api.refusals[verb, "pods"], api.retry_after = status, "100"
    waits = {connect(api).pods.run() for _ in range(5)}
    assert len(waits) == 5
    assert 100 < min(waits) < max(waits) <= 105


def test_the_header_may_be_a_date(api):
    api.refusals["list", "pods"] = 429
    api.retry_after = email.utils.formatdate(time.time() + 200, usegmt=True)
    assert 100 < connect(api).pods.run() <= 205


@pytest.mark.parametrize(
    ("header", "honoured"),
    [
        ("86400", 300),
        ("9" * 400, 300),
        ("9" * 5000, 0),
        ("-7", 0),
        ("nan", 0),
        ("", 0),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
    ],
    ids=lambda value: str(value)[:8],
)
def test_an_absurd_header_is_capped_or_ignored(api, header, honoured):
    api.refusals["list", "pods"], api.retry_after = 429, header
    pods = connect(api).pods
    assert honoured < pods.run() <= honoured + 5
    assert pods.error.status == 429


def test_a_watch_that_has_begun_is_told_in_an_event(api):
    failure = {"code": 429, "details": {"retryAfterSeconds": 100}}
    assert 100 < follow(api, connect(api), ("ERROR", failure)) <= 105


def test_no_write_of_any_kind_is_tried_until_the_wait_is_over(api):
    clock = Clock()
    writer = connect(api, clock).writer
    api.refusals["create", "events"], api.retry_after = 429, "100"
    writer.event("ChecksumError", "bad", 1)
    api.refusals.clear()
    for clock.now, writes in ((99, 1), (100, 3)):
        writer.event("VbarAgentCrashed", "ended", 1)
        writer.condition("VbarAgentUnhealthy", None, ("True", "VbarAgentCrashed"), "ended")
        assert len(api.writes) == writes


def test_a_command_waits_and_then_asks_again(api, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", lambda seconds: (waits.append(seconds), api.refusals.clear()))
    api.objects["pods"], api.refusals["list", "pods"], api.retry_after = [pod()], 429, "7"
    assert list(Access(api.kubeconfig, None).items("pods", {})) == [pod()]
    assert [int(seconds) for seconds in waits] == [7]


@pytest.mark.parametrize(("header", "ending"), [("120", "Try again in 120 s."), (None, "Too Many Requests.")])
def test_a_command_stops_at_once_if_the_wait_is_long_or_not_given(api, header, ending):
    api.refusals["list", "pods"], api.retry_after = 429, header
    with pytest.raises(ClusterError, match=f"{ending}$"):
        list(Access(api.kubeconfig, None).items("pods", {}))
    assert len(api.requests) == 1
