"""A pod may ask for chips by the device plugin's resource or by the DRA driver's. Both count alike."""

import re

import pytest

from tests.support.api_server import pod
from tests.support.chart import CHART
from tpuguard.kube.objects import parse_pod
from tpuguard.kube.pod_events import TPU_RESOURCES
from tpuguard.slice.lookup import Listing

DRA = "deviceclass.resource.kubernetes.io/tpu.google.com"
LIMITS = pytest.mark.parametrize(("resource", "chips"), [("google.com/tpu", 4), (DRA, 4), ("cpu", 0)])


def failed_pod(resource):
    item = pod(state="ended")
    item["spec"]["nodeName"] = "a"
    item["spec"]["containers"][0]["resources"]["limits"] = {resource: "4"}
    return item


@LIMITS
def test_the_agent_counts_the_chips_and_records_the_pods_end(resource, chips):
    parsed = parse_pod(failed_pod(resource), None, now=0, settle=60, label_keys=())
    assert parsed.containers[0].chips == chips
    assert [event.exit_code for event in parsed.events] == ([1] if chips else [])


@LIMITS
def test_slice_takes_the_pods_node_for_a_host_of_the_job(resource, chips):
    listing = Listing()
    listing.add(failed_pod(resource))
    assert listing.tpu_nodes == ({"a"} if chips else set())


def test_the_admission_policy_knows_the_same_resources():
    policy = (CHART / "templates/admission-collectors.yaml").read_text()
    assert re.search(r'resource in \["(.*)"\]', policy)[1].split('", "') == list(TPU_RESOURCES)
