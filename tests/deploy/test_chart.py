import os
import re
import runpy
import shutil
import socket
import subprocess
import time
from types import SimpleNamespace

import pytest
import yaml

from tests.support.chart import CHART, ROOT, parse, refusal, render
from tests.support.collectors import SDK, dress
from tests.support.needs import need_program, need_root
from tests.support.process import eventually, tpuguard
from tpuguard import __version__
from tpuguard.model.settings import Settings
from tpuguard.model.wording import HELM_VARIABLE

TLS = ("tls.enabled=true", "tls.secretName=serving")
EVERYTHING = (
    *TLS,
    "observeOnly=true",
    "gateway.enabled=true",
    "allowIdleReads=true",
    "allowFastPolling=true",
    "kubernetes.nodeCondition=true",
    "kubernetes.podLabels={team,kueue.x-k8s.io/queue-name}",
    "networkPolicy.enabled=true",
    "monitoring.annotations=true",
    # Released values whose defaults have changed since. --reuse-values keeps the old ones.
    "networkPolicy.from[0].namespaceSelector.matchLabels.team=monitoring",
    "monitoring.alerts.MetricsHeld.for=15m",
    *(f"monitoring.{kind}.enabled=true" for kind in ("podMonitoring", "podMonitor", "serviceMonitor")),
    *(f"monitoring.{kind}.enabled=true" for kind in ("prometheusRule", "clusterRules", "dashboards")),
)
READS = {(None, resource, verb) for resource in ("pods", "nodes") for verb in ("list", "watch")}
STATE = "/run/tpuguard-state"
TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount"
EVENTS = {("default", "events", "create"), ("default", "events", "patch")}


@pytest.fixture(scope="module")
def default():
    return render()


@pytest.fixture(scope="module")
def minimal():
    return render("profile=minimal", "kubernetes.events=false")


@pytest.fixture(scope="module")
def restricted():
    return render("profile=restricted", "gateway.enabled=true", "networkPolicy.enabled=true")


@pytest.fixture(scope="module")
def helps():
    return {"agent": tpuguard("exporter", "--help").stdout, "sensor": tpuguard("sensor", "--help").stdout}


@pytest.fixture(scope="module")
def offline():
    return render("kubernetes.enabled=false")


@pytest.fixture(scope="module")
def full():
    return render(*EVERYTHING)


def selects(selector, labels):
    return selector.items() <= labels.items()


def test_the_chart_and_the_agent_agree_on_version_and_port(default):
    assert default.agent["image"] == f"tpuguard:{__version__}"
    assert default.agent["ports"] == [{"name": "metrics", "containerPort": Settings.listen.port}]


def test_every_variable_is_one_that_its_container_reads(helps, full, minimal, offline, restricted):
    newer = render(
        "gateway.service.enabled=true,badLinkScore=5",
        "kubernetes.hostCondition=true,kubernetes.podEventNamespaces={ml}",
    )
    for chart in (full, minimal, offline, restricted, newer):
        for container in (chart.agent, chart.sensor):
            read = {HELM_VARIABLE, *re.findall(r"TPUGUARD_\w+", helps[container["name"]])}
            assert set(container.env) <= read


def test_the_list_that_routes_extra_args_matches_the_commands(helps):
    agent, sensor = (set(re.findall(r"^  (--[\w-]+)", text, re.M)) - {"--help"} for text in helps.values())
    listed = yaml.safe_load((CHART / "files/flags.yaml").read_text())
    assert listed == {"sensor": sorted(sensor - agent), "both": sorted(sensor & agent)}


def test_each_extra_arg_goes_with_its_value_to_the_half_that_takes_it():
    sensors = ["--pci-id", "1ae0:0099", "--vbar-memory-ratio=0.5", "--allow-idle-reads"]
    agents = ["--runtime-histograms", "--zone", "us-east5-b", "--pod-label=--pci-id", "--unknown"]
    both = ["--log-format", "text"]
    chart = render(values={"extraArgs": [*sensors[:2], *agents, *both, *sensors[2:]]})
    assert chart.agent["args"] == ["exporter", *agents, *both]
    assert chart.sensor["args"] == ["sensor", f"--state-dir={STATE}", *sensors[:2], *both, *sensors[2:]]


def test_an_extra_mount_goes_to_the_half_that_can_use_it():
    volumes = [{"name": "node", "hostPath": {"path": "/x"}}, {"name": "key", "secret": {"secretName": "k"}}]
    volumes.append({"name": "code", "configMap": {"name": "c"}})
    mounts = {"node": "/host/run/x", "key": "/etc/key", "code": "/hosted"}
    listed = [{"name": name, "mountPath": path} for name, path in mounts.items()]
    chart = render(values={"extraVolumes": volumes, "extraVolumeMounts": listed})
    assert [m["name"] for m in chart.agent["volumeMounts"] if m in listed] == ["key", "code"]
    assert [m["name"] for m in chart.sensor["volumeMounts"] if m in listed] == ["node", "code"]


def test_a_switch_reaches_its_half_only_when_set(default, full, minimal, offline):
    def added(chart):
        return [
            {k.removeprefix("TPUGUARD_"): v for k, v in half.env.items() if usual.env.get(k) != v}
            for half, usual in ((chart.agent, default.agent), (chart.sensor, default.sensor))
        ]

    assert added(minimal) == [{"NO_EVENTS": "true"}, {"HOLDERS": "pods"}]
    assert added(offline) == [{"NO_KUBERNETES": "true"}, {}]
    assert added(full) == [
        {
            "OBSERVE_ONLY": "true",
            "GATEWAY_ADDRESS": "unix:///run/tpuguard/gateway.sock",
            "NODE_CONDITION": "true",
            "POD_LABEL": "team kueue.x-k8s.io/queue-name",
            "TLS_CERT_FILE": "/etc/tpuguard/tls/tls.crt",
            "TLS_KEY_FILE": "/etc/tpuguard/tls/tls.key",
        },
        {"OBSERVE_ONLY": "true", "ALLOW_IDLE_READS": "true", "ALLOW_FAST_POLLING": "true"},
    ]


def test_the_agent_runs_once_on_each_tpu_node_and_takes_no_tpu(default):
    required = default.pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert required["nodeSelectorTerms"] == [
        {"matchExpressions": [{"key": "cloud.google.com/gke-tpu-accelerator", "operator": "Exists"}]}
    ]
    assert default.pod["tolerations"] == [{"operator": "Exists"}]
    assert default.one("DaemonSet")["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"] == 0
    assert {*default.agent["resources"]["limits"], *default.sensor["resources"]["limits"]} == {"memory"}


def test_the_affinity_can_be_dropped():
    assert "affinity" not in render("backend=fake", "affinity=null").pod


def test_the_agent_comes_first_has_no_privilege_and_mounts_nothing_of_the_node(default, minimal, restricted):
    for chart in (default, minimal, restricted):
        assert [each["name"] for each in chart.pod["containers"]] == ["agent", "sensor"]
        context = chart.agent["securityContext"]
        assert (context["runAsNonRoot"], context["capabilities"]) == (True, {"drop": ["ALL"]})
        assert "appArmorProfile" not in context
        assert (chart.agent.host_mounts, chart.pod.get("initContainers")) == ({}, None)


def test_the_sensor_has_no_port_token_or_key(full, minimal, restricted):
    for chart in (full, minimal, restricted):
        assert chart.pod["automountServiceAccountToken"] is False
        assert list(chart.agent.mounts("projected")) == [TOKEN]
        assert chart.sensor.mounts("projected") == chart.sensor.mounts("secret") == {}
        assert "ports" not in chart.sensor


def test_the_default_profile_has_only_what_it_needs_to_see_holders(default):
    context = default.sensor["securityContext"]
    assert context["capabilities"] == {"drop": ["ALL"], "add": ["SYS_PTRACE", "DAC_READ_SEARCH"]}
    assert context["appArmorProfile"] == {"type": "Unconfined"}
    assert default.sensor.host_mounts == {
        "/host/sys": "/sys",
        "/host/sys/fs/cgroup": "/sys/fs/cgroup",
        "/host/proc": "/proc",
        "/host/var/log/pods": "/var/log/pods",
        "/host/run/tpu-plugin": "/var/run/tpu-plugin",
    }


def test_the_other_profiles_sensors_are_not_root_and_not_the_agents_user(minimal, restricted):
    for chart in (minimal, restricted):
        context = chart.sensor["securityContext"]
        assert (context["runAsNonRoot"], context["capabilities"]) == (True, {"drop": ["ALL"]})
        assert context["runAsUser"] not in (0, chart.agent["securityContext"]["runAsUser"])
        assert "appArmorProfile" not in context


def test_the_minimal_profile_sees_no_process_or_cgroup(minimal):
    assert minimal.sensor.host_mounts == {"/host/sys": "/sys", "/host/run/tpu-plugin": "/var/run/tpu-plugin"}
    assert "/host/sys/fs" in minimal.sensor.mounts("emptyDir")


def test_the_restricted_profile_mounts_nothing_reads_no_vbar_and_serves_the_gateway_over_tcp(restricted):
    assert not any("hostPath" in volume for volume in restricted.pod["volumes"])
    expected = {"TPUGUARD_BACKEND": "device-plugin", "TPUGUARD_HOLDERS": "pods", "TPUGUARD_HOST_ROOT": "/"}
    assert selects(expected, restricted.sensor.env)
    assert restricted.agent.env["TPUGUARD_GATEWAY_LISTEN"] == ":10432"
    assert {"name": "gateway", "containerPort": 10432} in restricted.agent["ports"]
    (rule,) = restricted.installed.one("NetworkPolicy")["spec"]["ingress"]
    assert [each["port"] for each in rule["ports"]] == ["metrics", "gateway"]


def test_no_profile_is_privileged_and_each_half_writes_only_its_own_folders(full, minimal, restricted):
    for chart, gateway in ((full, ["/run/tpuguard"]), (minimal, []), (restricted, [])):
        for container in chart.pod["containers"] + chart.pod.get("initContainers", []):
            context = container["securityContext"]
            assert context["readOnlyRootFilesystem"]
            assert context["allowPrivilegeEscalation"] is False
            assert not {"privileged", "hostPID", "hostNetwork", "hostIPC"} & {*context, *chart.pod}
        assert "shareProcessNamespace" not in chart.pod
        assert chart.agent.writable == [f"{STATE}/exporter", *gateway]
        assert chart.sensor.writable == [f"{STATE}/sensor"]
        assert chart.agent.env["TPUGUARD_STATE_DIR"] == STATE
        assert "TPUGUARD_STATE_DIR" not in chart.sensor.env


@pytest.mark.parametrize("probe", ["startupProbe", "livenessProbe"])
def test_the_sensors_probe_passes_only_while_its_file_is_rewritten(default, root, probe):
    def passes():
        command = [word.replace(STATE, str(root)) for word in default.sensor[probe]["exec"]["command"]]
        return subprocess.run(command, capture_output=True).returncode == 0

    state = root / "sensor/state.json"
    assert not passes()
    state.parent.mkdir()
    state.touch()
    assert passes()
    os.utime(state, (time.time() - 125,) * 2)
    assert not passes()


def test_the_init_step_opens_the_gateways_folder_and_socket_to_the_agent_and_nothing_else(full, root):
    need_root()
    (step,) = full.pod["initContainers"]
    context, group = step["securityContext"], full.agent["securityContext"]["runAsGroup"]
    assert context["capabilities"] == {"drop": ["ALL"]}
    (root / "other").touch(0o600)
    with socket.socket(socket.AF_UNIX) as left:
        left.bind(str(root / "gateway.sock"))
    (root / "gateway.sock").chmod(0o755)

    def prepare():
        powerless = ["setpriv", "--bounding-set=-all", f"--regid={context['runAsGroup']}", "--clear-groups"]
        subprocess.run(
            [*powerless, *(w.replace("/run/tpuguard", str(root)) for w in step["command"])], check=True
        )
        found = (root.stat(), (root / "gateway.sock").stat(), (root / "other").stat())
        return [(each.st_uid, each.st_gid, each.st_mode & 0o777) for each in found]

    assert prepare() == [(0, group, 0o775), (0, group, 0o775), (0, 0, 0o600)]
    # At the pod's next start the socket is the agent's own, which the step has no power to change.
    os.chown(root / "gateway.sock", group, group)
    assert prepare()[:2] == [(0, group, 0o775), (group, group, 0o775)]


def test_an_empty_host_path_is_left_out():
    chart = render("hostPaths.cgroup=", "hostPaths.podLogs=", "hostPaths.vbarSocketDir=", "hostPaths.sys=/x")
    assert chart.sensor.host_mounts == {"/host/sys": "/x", "/host/proc": "/proc"}


def test_permissions_follow_the_features(default, minimal, full, offline):
    assert default.permissions == READS | EVENTS
    assert minimal.permissions == READS
    assert full.permissions == READS | EVENTS | {(None, "nodes/status", "patch")}
    assert offline.permissions == set()
    assert (offline.pod["automountServiceAccountToken"], offline.agent.mounts("projected")) == (False, {})
    assert render("rbac.create=false").permissions == set()


@pytest.mark.parametrize("other", [{"release": "pool-b"}, {"namespace": "other"}])
def test_two_releases_share_no_object(full, other):
    def identities(chart):
        return {(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]) for o in chart}

    assert not identities(full) & identities(render(*EVERYTHING, **other))


def test_selectors_find_their_own_agents_and_no_other_pod(full):
    others = [render(release="pool-b").template, full.one("Pod")]
    selectors = [
        *(
            full.one(k)["spec"]["selector"]["matchLabels"]
            for k in ("DaemonSet", "PodMonitoring", "PodMonitor")
        ),
        full.one("Service")["spec"]["selector"],
        full.installed.one("NetworkPolicy")["spec"]["podSelector"]["matchLabels"],
    ]
    for selector in selectors:
        assert selects(selector, full.template["metadata"]["labels"])
        assert not any(selects(selector, pod["metadata"]["labels"]) for pod in others)
    monitor = full.one("ServiceMonitor")["spec"]["selector"]["matchLabels"]
    assert selects(monitor, full.one("Service")["metadata"]["labels"])


def test_every_monitor_adds_the_node_label(full):
    assert "node" in full.one("PodMonitoring")["spec"]["targetLabels"]["metadata"]
    for kind, key in (("PodMonitor", "podMetricsEndpoints"), ("ServiceMonitor", "endpoints")):
        (rule,) = full.one(kind)["spec"][key][0]["relabelings"]
        assert (rule["sourceLabels"], rule["targetLabel"]) == (["__meta_kubernetes_pod_node_name"], "node")


def test_tls_reaches_every_client(full):
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert full.agent[probe]["httpGet"]["scheme"] == "HTTPS"
    assert full.template["metadata"]["annotations"]["prometheus.io/scheme"] == "https"
    assert full.one("Pod")["spec"]["containers"][0]["args"][-1] == "https"
    for kind, key, field in (
        ("PodMonitoring", "endpoints", "tls"),
        ("PodMonitor", "podMetricsEndpoints", "tlsConfig"),
        ("ServiceMonitor", "endpoints", "tlsConfig"),
    ):
        (endpoint,) = full.one(kind)["spec"][key]
        assert endpoint["scheme"] == "https"
        assert endpoint[field] == {
            "serverName": "tpuguard",
            "ca": {"secret": {"name": "serving", "key": "ca.crt"}},
        }


def test_a_policy_with_no_peers_admits_only_the_test():
    chart = render(values={"networkPolicy": {"enabled": True, "from": []}})
    (rule,) = chart.installed.one("NetworkPolicy")["spec"]["ingress"]
    (peer,) = rule["from"]
    assert selects(peer["podSelector"]["matchLabels"], chart.one("Pod")["metadata"]["labels"])


def test_libtpu_gets_room_in_the_sensor_and_resources_reach_every_container():
    settings = ("backend=libtpu", "gateway.enabled=true", "sensor.resources.limits.memory=1Gi")
    chart = render(*settings, "resources.requests.cpu=1", "resources.limits.memory=100Mi")
    assert chart.sensor["resources"] == {
        "requests": {"cpu": 1, "memory": "256Mi"},
        "limits": {"memory": "1Gi"},
    }
    assert chart.agent["resources"] == {
        "requests": {"cpu": 1, "memory": "64Mi"},
        "limits": {"memory": "100Mi"},
    }
    assert chart.pod["initContainers"][0]["resources"] == chart.agent["resources"]


def test_every_newer_value_has_the_same_default_in_the_templates(full, tmp_path):
    """`helm upgrade --reuse-values` puts the released values in place of values.yaml."""
    chart = shutil.copytree(CHART, tmp_path / "tpuguard")
    shutil.copy(ROOT / "tests/released/0.1.0/values.yaml", chart)
    assert render(*EVERYTHING, chart=chart) == full
    for setting in ("monitoring.alerts.SensorDown.for=1m", "monitoring.alerts.SensorDown.enabled=false"):
        assert full != render(*EVERYTHING, setting, chart=chart) == render(*EVERYTHING, setting)


def test_a_digest_wins_and_a_numeric_tag_from_set_keeps_its_digits():
    digest = "sha256:" + "a" * 64
    assert render("image.tag=1", f"image.digest={digest}").agent["image"] == f"tpuguard@{digest}"
    assert render("image.tag=20260102").agent["image"] == "tpuguard:20260102"


def test_user_strings_stay_text():
    text = 'a: "b" #{{ .Release.Name }}\n- $(HOME)'
    chart = render(
        values={
            "extraArgs": [text],
            "extraEnv": [{"name": "ON", "value": text}, {"name": "TPUGUARD_HOST_IP", "value": "10.0.0.1"}],
            "podAnnotations": {"note": text},
            "extraLabels": {"team": "true", "app.kubernetes.io/name": "other"},
        },
        release="123",
        namespace="456",
    )
    assert chart.agent["args"] == ["exporter", text.replace("$", "$$")]
    for container in (chart.agent, chart.sensor):
        assert container.env["ON"] == text.replace("$", "$$")
        assert container.env["TPUGUARD_HOST_IP"] == "10.0.0.1"
        assert len(container["env"]) == len(container.env)
    assert chart.template["metadata"]["annotations"]["note"] == text
    expected = {"team": "true", "app.kubernetes.io/name": "tpuguard", "app.kubernetes.io/instance": "123"}
    assert selects(expected, chart.template["metadata"]["labels"])
    assert chart.one("DaemonSet")["metadata"]["namespace"] == "456"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("image.repository=", "image.repository is required"),
        ("image.repository=tpuguard:1", "repository"),
        ("observeonly=true", "observeonly"),
        ("kubernetes.event=false", "event"),
        ("interval=30", "interval"),
        ("interval=9.9s", "interval 9.9s is below the 10s floor"),
        ("interval=500ms", "interval 500ms is below the 10s floor"),
        ("settle=0.1m", "settle 0.1m is below the 10s floor"),
        ("settle=0s allowFastPolling=true", "out of range"),
        ("interval=169h", "out of range"),
        ("profile=minimal kubernetes.enabled=false", "profile=minimal needs the API server"),
        ("kubernetes.nodeCondition=true kubernetes.enabled=false", "nodeCondition needs the API server"),
        ("kubernetes.podLabels={a} kubernetes.enabled=false", "podLabels needs the API server"),
        ("kubernetes.podLabels={a.b,a-b}", "both be exported as label_a_b"),
        ("profile=restricted kubernetes.enabled=false", "profile=restricted needs the API server"),
        ("profile=restricted backend=libtpu", "cannot use backend=libtpu"),
        ("profile=restricted extraVolumes[0].name=a extraVolumes[0].hostPath.path=/a", "a is a hostPath"),
        ("gateway.enabled=true gateway.socketDir=/var/run/", "a folder of its own"),
        ("gateway.enabled=true gateway.socketDir=/run/tpu-plugin", "a folder of its own"),
        ("sensor.resources.limits.memory=32Mi", "container sensor"),
        ("extraArgs={--state-dir=/tmp}", "the chart's folder"),
        ("hostPaths.proc=", "Use profile=minimal"),
        ("tls.enabled=true", "needs tls.secretName"),
        ("serviceAccount.create=false", "needs serviceAccount.name"),
        ("backend=libtpu resources.limits.memory=160Mi", "Use 256Mi or more"),
        ("resources.limits.memory=0.05Gi", "Use 80Mi or more"),
        ("extraArgs={--interval=1s}", "Use the value interval"),
        ("extraEnv[0].name=TPUGUARD_LISTEN", "The probes expect port 10431"),
    ],
)
def test_what_would_fail_on_the_nodes_is_refused(settings, message):
    assert message in refusal(*settings.split())


@pytest.mark.parametrize("settings", ["interval=10s settle=1m0.5s", "interval=0.2s allowFastPolling=true"])
def test_a_permitted_pace_is_passed_on(settings):
    assert f"interval={render(*settings.split()).sensor.env['TPUGUARD_INTERVAL']}" in settings


def test_helm_test_uses_the_agents_image_and_leaves_nothing(offline):
    assert {hook["kind"] for hook in offline.hooks} == {"Role", "RoleBinding", "Pod"}
    assert offline.one("Pod")["spec"]["containers"][0]["image"] == offline.agent["image"]
    for hook in offline.hooks:
        policy = hook["metadata"]["annotations"]["helm.sh/hook-delete-policy"]
        assert {"hook-succeeded", "hook-failed"} <= set(policy.split(","))


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    return SimpleNamespace(**runpy.run_path(str(CHART / "files/check_agents.py")))


def pod_of(agent):
    return "agent", "node-a", f"127.0.0.1:{agent.port}"


def test_helm_test_passes_only_while_an_agent_answers(script, node, run_agent):
    agent = run_agent()
    eventually(lambda: agent.status["gate"]["open"])
    assert "agent: ok" in script.check_all([pod_of(agent)], "http")
    agent.stop()
    with pytest.raises(script.CheckError, match="readyz"):
        script.check_all([pod_of(agent)], "http")
    with pytest.raises(script.CheckError, match="no agent runs"):
        script.check_all([], "http")


def test_helm_test_mentions_an_unguarded_collector_and_passes(script, node, run_agent):
    dress(node.host.spawn("tpu-info"), ["tpu-info", "--streaming"], SDK)
    guarded = dress(node.host.spawn("wandb-symon"), ["wandb-symon"], SDK)
    (guarded.folder / "environ").write_text("WANDB_LIBTPU_PATH=/proc/version\0")
    agent = run_agent()
    eventually(lambda: len(agent.status["collectors"] or ()) == 2)
    said = script.check_all([pod_of(agent)], "http")
    assert "All 1 agents are well.\nWarning: on 1 of their nodes, an unguarded collector" in said
    assert "\n  node-a: tpu-info\n" in said


def test_helm_test_fails_an_agent_that_sees_no_chips(script, run_agent):
    agent = run_agent()
    eventually(lambda: script.FAULTS & {hold["reason"] for hold in agent.status["gate"]["holds"]})
    with pytest.raises(script.CheckError, match=r"cannot be seen|no known TPU"):
        script.check_all([pod_of(agent)], "http")


def test_helm_test_fails_a_host_with_no_vbar_agent(script, node, run_agent):
    node.host.kill_vbar_agent()
    node.close()
    agent = run_agent()
    eventually(lambda: agent.alerts("VbarAgentMissing"))
    with pytest.raises(script.CheckError, match="agent on node-a: VbarAgentMissing"):
        script.check_all([pod_of(agent)], "http")


def test_the_plain_manifests_are_current(tmp_path):
    need_program("helm")
    subprocess.run([ROOT / "tools/manifests.sh", tmp_path / "fresh.yaml"], check=True)
    committed = (ROOT / "deploy/manifests/tpuguard.yaml").read_text()
    assert committed == (tmp_path / "fresh.yaml").read_text(), "run tools/manifests.sh"


def test_an_overlay_can_name_the_image(tmp_path):
    need_program("kubectl")
    (tmp_path / "base").symlink_to(ROOT / "deploy/manifests")
    overlay = {"resources": ["base"], "images": [{"name": "tpuguard", "newName": "mine", "newTag": "v2"}]}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    built = parse(subprocess.check_output(["kubectl", "kustomize", tmp_path], text=True))
    assert built.agent["image"] == "mine:v2"
    assert built.permissions == READS | EVENTS
    assert built.one("Namespace")["metadata"]["name"] == built.one("DaemonSet")["metadata"]["namespace"]


def test_the_gateway_is_off_by_default_and_opens_no_port(default):
    on = render("gateway.enabled=true")
    assert "TPUGUARD_GATEWAY_ADDRESS" not in default.agent.env
    assert on.agent.env["TPUGUARD_GATEWAY_ADDRESS"] == "unix:///run/tpuguard/gateway.sock"
    assert on.agent.host_mounts == {"/run/tpuguard": "/var/run/tpuguard"}
    assert on.agent["ports"] == default.agent["ports"]
