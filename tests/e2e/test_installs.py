import json
import shutil

import pytest

from tests.e2e.kubectl import get, kubectl, run, until
from tests.e2e.release import NAMESPACE, REPOSITORY, TAG, VALUES, AgentPod, helm, install, uninstall
from tests.e2e.tpu_node import ROOT
from tests.support.certificate import make_certificate
from tests.support.chart import CHART, render
from tests.support.chart import ROOT as CHECKOUT
from tests.support.rig import BUSY


@pytest.mark.parametrize(
    ("setting", "tensorcore", "reads_vbar", "named"),
    [
        ("hostPaths.vbarSocketDir=/var/run/tpuguard-no-socket", BUSY, True, True),
        ("kubernetes.enabled=false", BUSY, True, False),
        ("backend=device-plugin", BUSY, False, True),
        ("backend=fake", [0.8] * 4, False, True),
    ],
)
def test_each_way_to_install_gives_metrics(node, setting, tensorcore, reads_vbar, named):
    node.start_job()
    reads = len(node.reads)
    agent = install(setting)
    agent.page_when(lambda page: page.holds == set() and page.tensorcore == tensorcore)
    page = agent.after_more_reads()
    assert bool(page.series("tpu_tensorcore_utilization_ratio", workload_pod="train-0")) == named
    assert (len(node.reads) > reads) == reads_vbar


def test_a_release_in_another_namespace_runs_tests_and_removes_its_agents_here(node):
    node.start_job()
    kubectl("create", "namespace", NAMESPACE, check=False)
    values = json.dumps(VALUES | {"namespaceOverride": NAMESPACE})
    try:
        run("helm", "install", "tpuguard", CHART, "--namespace=default", "--values=-", stdin=values)
        AgentPod().page_when(lambda page: page.tensorcore == BUSY and page.series("tpu_workload_info"))
        run("helm", "test", "tpuguard", "--namespace=default")
    finally:
        run("helm", "uninstall", "tpuguard", "--namespace=default", "--wait", "--cascade=foreground")
    until(lambda: not get("daemonsets,pods", f"--namespace={NAMESPACE}")["items"])


def test_uninstall_leaves_no_object_behind(node):
    def objects():
        kinds = set(kubectl("api-resources", "--verbs=list", "--output=name").split())
        kinds -= {"events", "events.events.k8s.io", "namespaces", "componentstatuses"}
        names = (each["metadata"] for each in get(",".join(kinds), "--all-namespaces")["items"])
        return [each["name"] for each in names if "tpuguard" in each["name"] + str(each.get("labels"))]

    install("networkPolicy.enabled=true,networkPolicy.egress.enabled=true,sliceRole.create=true")
    helm("test", "tpuguard")
    assert objects()
    uninstall()
    until(lambda: objects() == [])


def test_the_plain_manifests_apply_and_overlays_written_for_one_container_stop_reads(node, tmp_path):
    shutil.copytree(CHECKOUT / "deploy/manifests", tmp_path / "base")
    pace = {"INTERVAL": "0.5s", "SETTLE": "1s", "ALLOW_FAST_POLLING": "true"}
    pod = {
        "containers": [
            {"name": "sensor", "env": [{"name": f"TPUGUARD_{k}", "value": v} for k, v in pace.items()]}
        ],
        "volumes": [{"name": "sys", "hostPath": {"path": f"{ROOT}/sys"}}],
    }
    patch = {"apiVersion": "apps/v1", "kind": "DaemonSet", "spec": {"template": {"spec": pod}}}
    simulated = {"patch": json.dumps(patch | {"metadata": {"name": "tpuguard", "namespace": NAMESPACE}})}

    def apply(*operations):
        first = [{"target": {"kind": "DaemonSet"}, "patch": json.dumps([each])} for each in operations]
        overlay = {
            "resources": ["base"],
            "images": [{"name": "tpuguard", "newName": REPOSITORY, "newTag": TAG}],
            "patches": [*first, simulated],
        }
        (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
        kubectl("apply", "--kustomize", tmp_path)
        return AgentPod()

    node.start_job()
    reads, arguments = len(node.reads), "/spec/template/spec/containers/0/args"
    try:
        for operation in (
            {"op": "add", "path": f"{arguments}/-", "value": "--observe-only"},
            {"op": "replace", "path": arguments, "value": ["run", "--observe-only"]},
        ):
            apply(operation).page_when(lambda page: sum(page.values("tpuguard_observed_reads_total")) >= 3)
        assert len(node.reads) == reads
        assert apply().after_more_reads().tensorcore == BUSY
    finally:
        kubectl("delete", "--kustomize", tmp_path)


@pytest.mark.parametrize("profile", ["default", "minimal", "restricted"])
def test_the_api_server_accepts_every_object_strictly(profile):
    options = ["gateway.enabled=true", "tls.enabled=true", "tls.secretName=tls", "networkPolicy.enabled=true"]
    options += ["kubernetes.nodeCondition=true", "monitoring.serviceMonitor.enabled=true"]
    options += ["gateway.service.enabled=true", "networkPolicy.egress.enabled=true"]
    options += ["networkPolicy.apiProxy.enabled=true", "sliceRole.create=true"]
    options += ["sliceRole.subjects[0].kind=Group", "sliceRole.subjects[0].name=oncall"]
    objects = render(f"profile={profile}", *options, namespace="default")
    built_in = [each for each in objects if not each["apiVersion"].startswith("monitoring.")]
    for each in built_in:
        # A pod's account must exist, and a dry run makes none.
        each.get("spec", {}).pop("serviceAccountName", None)
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": built_in})
    answer = kubectl("create", "--dry-run=server", "--validate=strict", "--filename=-", stdin=text)
    assert answer.count("created") == len(built_in) > 8


def test_a_missing_crd_names_the_value_to_turn_off():
    with pytest.raises(AssertionError, match=r"set monitoring\.podMonitoring\.enabled=false"):
        install("monitoring.podMonitoring.enabled=true")


def test_status_and_doctor_work_in_the_pod_with_no_flags(node, tmp_path):
    certificate, key = make_certificate(tmp_path)
    kubectl("create", "namespace", NAMESPACE, check=False)
    kubectl("create", "secret", "tls", "serving", f"-n={NAMESPACE}", f"--cert={certificate}", f"--key={key}")
    node.start_job()
    agent = install("tls.enabled=true", "tls.secretName=serving")
    assert "default/train-0" in until(lambda: "79.2%" in (text := agent.shell("tpuguard status")) and text)
    checks = json.loads(agent.shell("tpuguard doctor --output json"))["checks"]
    assert [check["result"] for check in checks] == ["ok"] * 8
    assert '"role":"job"' in agent.shell("tpuguard doctor --record 1s")
    assert '"role":"job"' in agent.shell("tpuguard doctor --record 1s", "sensor")
    assert [agent.container_status(name)["restartCount"] for name in ("agent", "sensor")] == [0, 0]
