"""What a security review asks of the chart, and the values that it refuses by name."""

import shutil

import pytest

from tests.support.chart import CHART, ROOT, refusal, render
from tpuguard.model.settings import Settings

POLICY = "networkPolicy.enabled=true"
EGRESS = (POLICY, "networkPolicy.egress.enabled=true")
CONTROL_PLANE = [{"ipBlock": {"cidr": "172.16.0.0/28"}}]
JOB_PORTS = tuple(range(8431, 8439))


def contexts(chart):
    containers = (
        chart.pod["initContainers"] + chart.pod["containers"] + chart.one("Pod")["spec"]["containers"]
    )
    return {each["name"]: each["securityContext"] for each in containers}


def test_each_security_context_is_laid_over_its_own_container_alone():
    agent = {"runAsUser": 1000650000, "runAsGroup": 1000650000, "readOnlyRootFilesystem": False}
    sensor = {"appArmorProfile": {"type": "Localhost", "localhostProfile": "tpuguard"}}
    values = {
        "podSecurityContext": {"fsGroup": 2000},
        "agent": {"securityContext": agent | {"capabilities": {"add": ["NET_BIND_SERVICE"]}}},
        "sensor": {"securityContext": sensor},
        "gatewayFolder": {"securityContext": {"seLinuxOptions": {"type": "spc_t"}}},
        "test": {"securityContext": {"runAsUser": None}},
        "serviceAccount": {"annotations": {"iam.gke.io/gcp-service-account": "a: b"}},
    }
    expected, chart = contexts(render("gateway.enabled=true")), render("gateway.enabled=true", values=values)
    expected["agent"] |= agent | {"capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}}
    expected["sensor"] |= sensor
    expected["gateway-folder"] |= {"runAsGroup": 1000650000, "seLinuxOptions": {"type": "spc_t"}}
    del expected["test"]["runAsUser"]
    assert contexts(chart) == expected
    assert "chgrp 1000650000 " in chart.pod["initContainers"][0]["command"][-1]
    assert chart.pod["securityContext"] == {"fsGroup": 2000, "seccompProfile": {"type": "RuntimeDefault"}}
    assert chart.one("ServiceAccount")["metadata"]["annotations"] == values["serviceAccount"]["annotations"]


def egress(policy):
    assert "Egress" in policy["spec"]["policyTypes"]
    return {
        tuple(each["port"] for each in rule["ports"]): rule.get("to") for rule in policy["spec"]["egress"]
    }


def test_egress_is_limited_to_what_the_profile_calls():
    assert render(POLICY).installed.one("NetworkPolicy")["spec"]["policyTypes"] == ["Ingress"]
    offline = render(*EGRESS, "kubernetes.enabled=false")
    assert egress(offline.installed.one("NetworkPolicy")) == {(2112, 8353): None, JOB_PORTS: None}

    narrowed = {"apiServer": CONTROL_PLANE, "extra": [{"ports": [{"port": 9000}]}]}
    chart = render(*EGRESS, "profile=restricted", values={"networkPolicy": {"egress": narrowed}})
    shared = {(443, 6443): CONTROL_PLANE, (9000,): None}
    assert egress(chart.installed.one("NetworkPolicy")) == shared | {(2112,): None, JOB_PORTS: None}
    agents = [{"podSelector": chart.one("DaemonSet")["spec"]["selector"]}]
    assert egress(chart.hooks.one("NetworkPolicy")) == shared | {(10431,): agents}


def test_the_api_servers_proxy_is_admitted_to_the_metrics_port_alone():
    def rule(peers):
        values = {"networkPolicy": {"apiProxy": {"enabled": True, "from": peers}}}
        chart = render(POLICY, "profile=restricted", "gateway.enabled=true", values=values)
        return chart.installed.one("NetworkPolicy")["spec"]["ingress"][1]

    assert rule(CONTROL_PLANE) == {"ports": [{"port": "metrics", "protocol": "TCP"}], "from": CONTROL_PLANE}
    (peer,) = rule([])["from"]
    assert peer["podSelector"] == {"matchLabels": {"k8s-app": "konnectivity-agent"}}


def test_the_role_for_slice_only_reads_and_goes_only_to_its_subjects():
    subjects = [
        {"kind": "Group", "name": "oncall"},
        {"kind": "ServiceAccount", "name": "a", "namespace": "b"},
    ]
    chart = render("rbac.create=false", values={"sliceRole": {"create": True, "subjects": subjects}})
    assert chart.permissions == {
        *((None, resource, "list") for resource in ("nodes", "pods", "events", "jobs", "jobsets")),
        ("tpuguard", "pods", "list"),
        ("tpuguard", "pods/proxy", "get"),
    }
    for kind in ("Role", "ClusterRole"):
        binding = chart.one(f"{kind}Binding")
        assert (binding["roleRef"]["kind"], binding["subjects"]) == (kind, subjects)
        assert binding["roleRef"]["name"] == chart.one(kind)["metadata"]["name"]
    assert not render("rbac.create=false", "sliceRole.create=true").all("RoleBinding")


def test_the_host_condition_brings_its_permission_and_not_the_other_condition():
    chart = render("kubernetes.hostCondition=true", values={"badLinkScore": 11})
    assert (None, "nodes/status", "patch") in chart.permissions
    expected = {"TPUGUARD_HOST_CONDITION": "true", "TPUGUARD_BAD_LINK_SCORE": "11"}
    assert expected.items() <= chart.agent.env.items()
    assert "TPUGUARD_NODE_CONDITION" not in chart.agent.env
    # The chart passes on only a score above 1, and leaves that one to the agent.
    assert Settings.bad_link_score == 1


def test_each_newer_switch_works_from_the_released_values(tmp_path):
    """`helm upgrade --reuse-values` puts the released values in place of values.yaml."""
    chart = shutil.copytree(CHART, tmp_path / "tpuguard")
    shutil.copy(ROOT / "tests/released/0.1.0/values.yaml", chart)
    switches = ("gateway.service", "admission.collectors", "admission.headroom", "networkPolicy.apiProxy")
    settings = [*EGRESS, *(f"{each}.enabled=true" for each in switches)]
    settings += ["admission.collectors.namespaces={ml}", "sliceRole.create=true", "profile=restricted"]
    # Its default has gained a namespace since.
    settings += ["networkPolicy.from[0].ipBlock.cidr=10.0.0.0/8"]
    apis = ["admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"]
    assert render(*settings, chart=chart, apis=apis) == render(*settings, apis=apis)


@pytest.mark.parametrize("tag", ["1.10", "0.3", "12345678901234567890", "123e45", "-1"])
def test_a_tag_that_yaml_reads_as_an_inexact_number_is_refused(tag):
    assert "image.tag was read as the number" in refusal(values=f"image:\n  tag: {tag}")


@pytest.mark.parametrize("tag", ["0", "7", "20260102", "20260102120000"])
def test_a_whole_number_in_a_file_is_a_tag(tag):
    assert render(values=f"image:\n  tag: {tag}").agent["image"] == f"tpuguard:{tag}"


@pytest.mark.parametrize("tag", ["0.1.0", "v0.1.0", "0.1", "0.1.2-libtpu"])
def test_an_image_that_is_too_old_is_refused_unless_the_number_is_the_users_own(tag):
    assert "set image.allowOldTag=true" in refusal(f"image.tag={tag}")
    assert render(f"image.tag={tag}", "image.allowOldTag=true").agent["image"] == f"tpuguard:{tag}"


@pytest.mark.parametrize("settings", ["0.2.0", "0.10.0", "10.1.0", f"0.1.0,image.digest=sha256:{'a' * 64}"])
def test_an_image_that_may_be_new_enough_is_taken(settings):
    assert render(f"image.tag={settings}")


def test_a_request_may_equal_its_limit_in_another_unit():
    requests = {"cpu": "700m", "memory": "1024Mi", "ephemeral-storage": "1e9"}
    resources = {"requests": requests, "limits": {"cpu": 0.7, "memory": "1Gi", "ephemeral-storage": "1G"}}
    assert render(values={"resources": resources}).sensor["resources"] == resources


def test_a_missing_crd_names_its_value_only_when_a_cluster_was_asked():
    names = ("podMonitor", "serviceMonitor", "prometheusRule", "podMonitoring", "clusterRules")
    settings = [f"monitoring.{name}.enabled=true" for name in names]
    kinds = {f"{each['apiVersion']}/{each['kind']}" for each in render(*settings)}
    assert render(*settings, apis=kinds).one("ClusterRules")
    for name in ("podMonitor", "clusterRules"):
        others = {kind for kind in kinds if not kind.lower().endswith(name.lower())}
        assert f"set monitoring.{name}.enabled=false" in refusal(*settings, apis=others)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            "resources.requests.memory=1G",
            "resources.requests.memory 1G is above the default resources.limits",
        ),
        ("sensor.resources.limits.cpu=0", "requests.cpu 10m is above sensor.resources.limits.cpu 0"),
        ("agent.resources.requests.cpu=1.5 resources.limits.cpu=1", "agent.resources.requests.cpu 1.5 is"),
        ("resources.limits.cpu=two", "cpu"),
        ("sensor.securityContext.runAsUser=1000", "Use profile=minimal"),
        ("sensor.securityContext.capabilities.add={SYS_PTRACE}", "must keep SYS_PTRACE and DAC_READ_SEARCH"),
        ("podSecurityContext.runAsNonRoot=true", "would stop the container sensor"),
        ("profile=minimal gateway.enabled=true podSecurityContext.runAsNonRoot=true", "gateway-folder"),
        ("agent.securityContext.runAsUser=0", "which runAsNonRoot forbids"),
        ("agent.securityContext.runasuser=1", "runasuser"),
        ("networkPolicy.egress.enabled=true", "without networkPolicy.enabled"),
        ("sliceRole.subjects[0].kind=ServiceAccount,sliceRole.subjects[0].name=a", "namespace"),
        ("kubernetes.hostCondition=true kubernetes.enabled=false", "hostCondition needs the API server"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    assert message in refusal(*settings.split())
