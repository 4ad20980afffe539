"""The recommended values, and what users of other exporters' charts expect of this one."""

import json
import re
import shutil

import pytest

from tests.support.chart import CHART, ROOT, refusal, render

GKE = (CHART / "values-gke.yaml").read_text()
# Helm lists kinds only when it has asked a cluster.
PLAIN_CLUSTER = ["apps/v1/DaemonSet"]
DROP = {"action": "drop", "sourceLabels": ["__name__"], "regex": "tpu_hlo_.*"}
NAME_CLUSTER = {"targetLabel": "cluster", "replacement": "east"}


def test_the_recommended_values_serve_jobs_scrape_and_alert_and_grant_the_agent_nothing_more():
    chart = render(values=GKE).installed
    added = {each["kind"] for each in chart} - {each["kind"] for each in render().installed}
    assert added == {"Service", "PodMonitoring", "ClusterRules"}
    assert chart.one("Service")["metadata"]["name"] == "tpuguard-gateway"
    assert {verb for _, _, verb in chart.permissions - render().permissions} == {"get", "list"}
    assert not chart.agent.host_mounts


def test_without_managed_prometheus_one_refusal_gives_the_documented_override():
    override = re.findall(r"--set (monitoring\S+)", refusal(values=GKE, apis=PLAIN_CLUSTER))
    assert set(override) == set(re.findall(r"--set (monitoring\S+)", GKE))
    assert render(*override, values=GKE, apis=PLAIN_CLUSTER).one("Service")


def test_on_autopilot_nothing_of_the_host_is_mounted_and_the_scraper_is_admitted():
    chart = render("profile=restricted", "networkPolicy.enabled=true", values=GKE).installed
    assert not any("hostPath" in volume for volume in chart.pod["volumes"])
    _, scrapers = chart.one("NetworkPolicy")["spec"]["ingress"][0]["from"]
    assert "gke-gmp-system" in scrapers["namespaceSelector"]["matchExpressions"][0]["values"]


@pytest.mark.parametrize("defaults", [CHART, ROOT / "tests/released/0.1.0"], ids=["current", "reused"])
def test_each_monitor_takes_its_own_relabelings_and_keeps_the_node_label(defaults, tmp_path):
    folder = shutil.copytree(CHART, tmp_path / "tpuguard")
    shutil.copy(defaults / "values.yaml", folder)
    monitoring = {
        "scrapeTimeout": "30s",
        "podMonitoring": {"enabled": True, "metricRelabelings": [DROP]},
        "podMonitor": {"enabled": True, "relabelings": [NAME_CLUSTER], "metricRelabelings": None},
        "serviceMonitor": {"enabled": True, "metricRelabelings": [DROP]},
    }
    chart = render(values={"monitoring": monitoring}, chart=folder)
    (managed,) = chart.one("PodMonitoring")["spec"]["endpoints"]
    (pods,) = chart.one("PodMonitor")["spec"]["podMetricsEndpoints"]
    (service,) = chart.one("ServiceMonitor")["spec"]["endpoints"]
    assert managed["metricRelabeling"] == service["metricRelabelings"] == [DROP]
    assert pods["relabelings"] == [*service["relabelings"], NAME_CLUSTER]
    assert pods["relabelings"][0]["targetLabel"] == "node"
    assert "metricRelabelings" not in pods
    assert managed["timeout"] == pods["scrapeTimeout"] == service["scrapeTimeout"] == "30s"


def test_names_labels_and_annotations_reach_their_objects_and_break_no_selector():
    labels = {"team": "ml", "app.kubernetes.io/name": "other"}
    values = {"fullnameOverride": "tpuguard-a", "podLabels": labels, "daemonsetAnnotations": {"wave": "1"}}
    chart = render(values=values)
    metadata = chart.one("DaemonSet")["metadata"]
    assert (metadata["name"], metadata["annotations"]) == ("tpuguard-a", {"wave": "1"})
    assert chart.pod["serviceAccountName"] == chart.one("ServiceAccount")["metadata"]["name"] == "tpuguard-a"
    assert chart.template["metadata"]["labels"] == render().template["metadata"]["labels"] | {"team": "ml"}
    assert "team" not in metadata["labels"]


def test_another_namespace_takes_every_object_and_every_reference_to_one():
    settings = ["networkPolicy.enabled=true", "sliceRole.subjects[0].kind=Group,sliceRole.subjects[0].name=g"]
    settings += [f"monitoring.{each}.enabled=true" for each in ("serviceMonitor", "podMonitor", "dashboards")]
    for api in ("kubernetes.enabled=true", "kubernetes.enabled=false"):
        there = json.dumps(render(*settings, api, values=GKE, namespace="agents"))
        moved = json.dumps(render(*settings, api, "namespaceOverride=agents", values=GKE, namespace="own"))
        # Names that must be unique in the cluster keep the release's own namespace.
        assert moved == re.sub(r"tpuguard([:.])agents\1", r"tpuguard\1own\1", there)


def test_a_name_or_tag_that_is_left_blank_means_the_default():
    assert render(values="image:\n  tag:\n  digest:\nserviceAccount:\n  name:\n") == render()


@pytest.fixture
def parent(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/tpuguard")
    dependency = {"name": "tpuguard", "version": "*", "condition": "tpuguard.enabled"}
    chart = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(json.dumps(chart))
    (tmp_path / "values.yaml").write_text("tpuguard: {image: {repository: r}}")
    return tmp_path


def test_a_parent_chart_can_switch_it_on_and_off(parent):
    assert render("tpuguard.enabled=true", chart=parent).one("DaemonSet")
    assert not render("tpuguard.enabled=false", chart=parent)


def test_a_parents_pull_secrets_serve_in_either_form_unless_the_chart_has_its_own(parent):
    values = {"global": {"imagePullSecrets": ["a", {"name": "b"}]}}
    chart = render(values=values, chart=parent)
    for pod in (chart.pod, chart.one("Pod")["spec"]):
        assert pod["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]
    own = render("tpuguard.imagePullSecrets[0].name=c", values=values, chart=parent)
    assert own.pod["imagePullSecrets"] == [{"name": "c"}]


@pytest.mark.parametrize(
    ("given", "names"),
    [("a", ["a"]), ({"name": "a"}, ["a"]), ([20260102, "no"], ["20260102", "no"]), (["", {}, None], [])],
)
def test_no_form_of_a_parents_pull_secrets_breaks_the_pod(parent, given, names):
    pod = render(values={"global": {"imagePullSecrets": given}}, chart=parent).pod
    assert pod.get("imagePullSecrets", []) == [{"name": name} for name in names]


def test_a_clash_of_services_names_the_value_that_caused_it():
    settings = ("fullnameOverride=tpuguard-gateway", "monitoring.serviceMonitor.enabled=true")
    assert "Set another fullnameOverride" in refusal(*settings, values=GKE)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("enabled=false", "only as a dependency"),
        ("monitoring.scrapeTimeout=1m", "Use 30s or less"),
        ("monitoring.podMonitor.metricRelabelings[0].source_labels={a}", "source_labels"),
        ("monitoring.podMonitoring.relabelings[0].action=drop", "relabelings"),
    ],
)
def test_what_would_be_ignored_is_refused(setting, message):
    assert message in refusal(setting)
