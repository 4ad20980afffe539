"""What the chart offers to jobs and to the vBAR agent. tests/e2e runs the Service and the policies."""

import re
import runpy
import shutil

import pytest

from tests.support.chart import CHART, ROOT, refusal, render

SERVICE = "gateway.service.enabled=true"
POLICIES = (
    "admission.collectors.enabled=true",
    "admission.collectors.namespaces={ml,research}",
    "admission.headroom.enabled=true",
)
POLICY_API = "admissionregistration.k8s.io/v1"


def test_an_upgrade_opens_nothing():
    chart = render("networkPolicy.enabled=true")
    assert not chart.all("Service") + chart.all("MutatingAdmissionPolicy")
    assert len(chart.agent["ports"]) == len(chart.installed.one("NetworkPolicy")["spec"]["ingress"]) == 1


@pytest.mark.parametrize("profile", ["default", "restricted"])
def test_the_default_addresses_of_tpuguard_job_lead_to_the_nodes_own_agent(profile, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "10.96.0.1")
    job = runpy.run_path(str(ROOT / "job/tpuguard_job/addresses.py"))
    chart = render(SERVICE, f"profile={profile}", release="any-name")
    service, opened = chart.one("Service"), {p["name"]: p["containerPort"] for p in chart.agent["ports"]}
    host = "{name}.{namespace}.svc".format(**service["metadata"])
    listeners = {f"{host}:{p['port']}": f":{opened[p['targetPort']]}" for p in service["spec"]["ports"]}
    assert listeners == {
        job["agent_url"]().removeprefix("http://"): chart.agent.env["TPUGUARD_JOB_LISTEN"],
        job["gateway_address"](): chart.agent.env["TPUGUARD_GATEWAY_LISTEN"],
    }
    assert service["spec"]["internalTrafficPolicy"] == "Local"
    assert service["spec"]["selector"].items() <= chart.template["metadata"]["labels"].items()
    assert chart.agent.host_mounts == {}


def test_a_second_release_shares_the_first_ones_service():
    selector = render(SERVICE).one("Service")["spec"]["selector"]
    second = render(SERVICE, "gateway.service.create=false", release="pool-b")
    assert not second.all("Service")
    assert "TPUGUARD_JOB_LISTEN" in second.agent.env
    assert selector.items() <= second.template["metadata"]["labels"].items()
    assert not selector.items() <= second.one("Pod")["metadata"]["labels"].items()


def test_the_service_monitor_does_not_scrape_the_jobs_service():
    chart = render(SERVICE, "monitoring.serviceMonitor.enabled=true")
    wanted = chart.one("ServiceMonitor")["spec"]["selector"]["matchLabels"].items()
    found = [s["metadata"]["name"] for s in chart.all("Service") if wanted <= s["metadata"]["labels"].items()]
    assert found == ["tpuguard"]


def test_jobs_may_reach_their_two_ports_and_no_other():
    jobs = [{"namespaceSelector": {"matchLabels": {"team": "ml"}}}]
    chart = render(SERVICE, values={"networkPolicy": {"enabled": True, "jobs": jobs}})
    rules = chart.installed.one("NetworkPolicy")["spec"]["ingress"]
    assert all(rule["from"] for rule in rules)
    ports = [port["port"] for rule in rules if jobs[0] in rule["from"] for port in rule["ports"]]
    assert ports == ["gateway", "sdk"]


def test_events_may_be_written_only_in_the_listed_namespaces():
    chart = render("kubernetes.podEventNamespaces={ml,research,ml}", "kubernetes.events=false")
    assert chart.agent.env["TPUGUARD_POD_EVENT_NAMESPACE"] == "ml research"
    assert {each for each in chart.permissions if each[1] == "events"} == {
        (namespace, "events", verb) for namespace in ("ml", "research") for verb in ("create", "patch")
    }


@pytest.mark.parametrize("api", [POLICY_API, f"{POLICY_API}beta1"])
def test_the_policies_use_the_clusters_api_never_block_and_keep_to_their_namespaces(api):
    chart = render(*POLICIES, apis=[f"{api}/MutatingAdmissionPolicy"])
    policies, bindings = chart.all("MutatingAdmissionPolicy"), chart.all("MutatingAdmissionPolicyBinding")
    assert {each["apiVersion"] for each in policies + bindings} == {api}
    assert [b["spec"]["policyName"] for b in bindings] == [p["metadata"]["name"] for p in policies]
    assert {each["spec"]["failurePolicy"] for each in policies} == {"Ignore"}
    selectors = [each["spec"]["matchConstraints"]["namespaceSelector"] for each in policies]
    assert [s["matchExpressions"][0]["values"] for s in selectors] == [["ml", "research"], ["kube-system"]]
    assert "VBAR_CONTROL_SERVICE_URL" not in str(chart)


@pytest.mark.parametrize("values", [CHART / "values.yaml", ROOT / "tests/released/0.1.0/values.yaml"])
def test_the_policy_raises_only_the_vbar_agent_unless_others_are_named(values, tmp_path):
    """`helm upgrade --reuse-values` puts the released values in place of values.yaml."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(values, chart)

    def raised(*settings):
        objects = render(POLICIES[2], *settings, chart=chart, apis=[f"{POLICY_API}/MutatingAdmissionPolicy"])
        mutations = str(objects.one("MutatingAdmissionPolicy")["spec"]["mutations"])
        return dict(re.findall(r'c\.name == "([\w-]+)".*?value: "(\w+)"', mutations))

    assert raised() == {"vbar-control-agent": "512Mi"}
    named = (f"admission.headroom.containers.{each}" for each in ("logs=128Mi", "gone=null"))
    assert raised(*named) == {"vbar-control-agent": "512Mi", "logs": "128Mi"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("admission.headroom.enabled=true", "Set admission.headroom.enabled=false"),
        ("admission.collectors.enabled=true", "needs admission.collectors.namespaces"),
        (
            f"{POLICIES[0]} admission.collectors.exceptNamespaces={{ml}}",
            "needs admission.collectors.allNamespaces",
        ),
        ("admission.headroom.enabled=true admission.headroom.memory=512", "such as 512Mi"),
        ("admission.headroom.enabled=true admission.headroom.memory=17Gi", "up to 16Gi"),
        (f"{POLICIES[2]} admission.headroom.containers.logs=128", 'containers.logs "128" is not'),
        (f"{POLICIES[2]} admission.headroom.containers.a_b=1Gi", "not a container's name"),
        ("kubernetes.podEventNamespaces={ml} kubernetes.enabled=false", "needs the API server"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    assert message in refusal(*settings.split())
