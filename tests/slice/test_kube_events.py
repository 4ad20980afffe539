"""Events in the forms that a real scheduler and kubelet give them."""

from types import SimpleNamespace

import pytest

from tpuguard.model.job import JobId
from tpuguard.slice.kube_events import list_events, of_a_job

POD = {"involvedObject": {"namespace": "ml", "kind": "Pod", "name": "llama-0-x7k2p"}, "metadata": {}}
SCHEDULED = POD | {
    "reason": "Scheduled",
    "message": "Successfully assigned ml/llama-0-x7k2p to a",
    "eventTime": "2026-01-02T12:00:46.192597Z",
}
STARTED = POD | {"reason": "Started", "lastTimestamp": "2026-01-02T12:00:46Z", "source": {"host": "a"}}


@pytest.mark.parametrize(
    ("items", "kind"), [([SCHEDULED, STARTED], "pod_started"), ([SCHEDULED], "pod_blocked")]
)
def test_a_pod_that_started_within_the_second_of_its_scheduling_did_run(items, kind):
    events = list_events(SimpleNamespace(items=lambda *_: iter(items)), "", [])
    told = of_a_job(events, JobId("ml", "Job", "llama"), {}, ())
    assert [(node, event.kind) for node, event in told] == [("a", kind)]
