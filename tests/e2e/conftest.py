import contextlib

import pytest

from tests.e2e import release
from tests.e2e.kubectl import IMAGE, kubectl
from tests.e2e.node_shell import NodeShell
from tests.e2e.prometheus import Prometheus
from tests.e2e.tpu_node import TpuNode


@pytest.fixture(scope="session")
def _tpu_node():
    if not IMAGE:
        pytest.exit("These tests change a cluster. Run `make e2e`, or set E2E_IMAGE to use your own.", 2)
    node = TpuNode()
    try:
        node.set_up()
        yield node
    finally:
        node.tear_down()


@pytest.fixture(autouse=True)
def node(_tpu_node):
    yield _tpu_node
    # Shown only when the test has failed.
    print(kubectl("get", "pods", "--all-namespaces"))
    print(
        kubectl(
            "logs", "daemonset/tpuguard", f"--namespace={release.NAMESPACE}", "--all-containers", check=False
        )
    )
    release.uninstall()
    _tpu_node.inject("")
    _tpu_node.stop_jobs()
    # Every test's job has the same name, so `slice` would rightly hold this test's crashes against the next.
    kubectl("delete", "--raw", "/api/v1/namespaces/default/events")


@pytest.fixture(scope="session")
def node_shell(_tpu_node):
    shell = NodeShell()
    yield shell
    shell.delete()


@pytest.fixture
def start_prometheus(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *rule_files: Prometheus(tmp_path, stack, rule_files)
