"""The chart's two policies, run by the real API server. Most pods here are dry runs."""

import copy
import json

import pytest

from tests.e2e import release
from tests.e2e.kubectl import Pod, container, create, get, kubectl, until
from tests.support.chart import CHART

WANDB = {"WANDB_LIBTPU_PATH": "/proc/version"}
SAFE = WANDB | {"MLRUN_SKIP_LIBTPU": "true"}
JOBSET = {"jobset.sigs.k8s.io/jobset-name": "train"}
JOBS_IN_SET = "jobset.sigs.k8s.io/global-replicas"
TPUS = {"resources": {"limits": {"google.com/tpu": "4"}}}
VBAR = "vbar-control-agent"


@pytest.fixture(autouse=True)
def _quick_uninstall(node):
    """There is no pod to wait for, and the usual deletion in the foreground takes 20 s for a policy."""
    yield
    release.helm("uninstall", "tpuguard", "--ignore-not-found")


def install(*settings):
    """With no agent, which the policies do not need."""
    options = [f"--set={each}" for each in ("nodeSelector.no=node", *settings)]
    values = json.dumps(release.VALUES)
    release.helm("install", "tpuguard", CHART, "--create-namespace", "--values=-", *options, stdin=values)


def admitted(*containers, namespace="default", labels=None, **spec):
    spec |= {"containers": containers, "automountServiceAccountToken": False}
    metadata = {"name": "p", "namespace": namespace, "labels": labels}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    answer = kubectl("create", "--filename=-", "--dry-run=server", "--output=json", stdin=json.dumps(pod))
    return json.loads(answer)["spec"]


def variables(spec, field="containers"):
    return [{each["name"]: each.get("value") for each in c.get("env", [])} for c in spec[field]]


def test_tpu_pods_get_the_two_variables_and_keep_their_own():
    job, helper = container("job", **TPUS), container("helper")
    before = admitted(job, helper)
    install("admission.collectors.enabled=true", "admission.collectors.namespaces={default}")
    after = until(lambda: (spec := admitted(job, helper)) != before and spec)
    assert variables(after) == [SAFE, SAFE]
    for each in after["containers"]:
        del each["env"]
    assert after == before

    assert variables(admitted(helper)) == variables(admitted(job, namespace="kube-system")) == [{}]
    claim = {"resourceClaims": [{"name": "devices", "resourceClaimTemplateName": "devices"}]}
    on_tpus, on_gpus = ([{"key": key, "operator": "Exists"}] for key in ("google.com/tpu", "nvidia.com/gpu"))
    for no_sign in (claim, claim | {"tolerations": on_gpus}, {"tolerations": on_tpus}):
        assert variables(admitted(helper, **no_sign)) == [{}]
    for sign in (
        claim | {"tolerations": [{"operator": "Exists"}, *on_tpus]},
        {"nodeSelector": {"cloud.google.com/gke-tpu-accelerator": "tpu-v6e-slice"}},
    ):
        assert variables(admitted(helper, **sign)) == [SAFE]
    sidecar = helper | {"restartPolicy": "Always"}
    assert variables(admitted(job, initContainers=[sidecar]), "initContainers") == [SAFE]

    # A name may be there twice, and a value may be empty or come from elsewhere.
    own = [{"name": "VBAR_CONTROL_SERVICE_URL", "value": f"10.0.0.{n}:8353"} for n in (1, 2)]
    field = {"valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}}
    for value in ({"value": "/lib/libtpu.so"}, {}, field):
        env = [*own, {"name": "WANDB_LIBTPU_PATH"} | value]
        (found,) = admitted(job | {"env": env})["containers"]
        assert found["env"] == [*env, {"name": "MLRUN_SKIP_LIBTPU", "value": "true"}]


def test_no_job_gets_several_masters_of_ml_diagnostics():
    install("admission.collectors.enabled=true", "admission.collectors.namespaces={default}")
    job, with_env_from = (
        container("job", **TPUS),
        container("other", envFrom=[{"secretRef": {"name": "own"}}]),
    )
    until(lambda: variables(admitted(job)) == [SAFE])
    for labels, expected in (
        ({"batch.kubernetes.io/job-name": "train"}, SAFE),
        (JOBSET | {JOBS_IN_SET: "1"}, SAFE),
        (JOBSET | {JOBS_IN_SET: "2"}, WANDB),
        (JOBSET, WANDB),
        ({"statefulset.kubernetes.io/pod-name": "serve-0-1"}, WANDB),
        ({"ray.io/cluster": "train"}, WANDB),
    ):
        spec = admitted(job, with_env_from, labels=labels)
        source = spec["containers"][1]["envFrom"][0]["configMapRef"]["name"]
        assert variables(spec)[0] == get("configmap", source)["data"] == expected, labels
    for slices, expected in (("1", SAFE), ("2", WANDB)):
        own = job | {"env": [{"name": "MEGASCALE_NUM_SLICES", "value": slices}]}
        assert variables(admitted(own)) == [{"MEGASCALE_NUM_SLICES": slices} | expected]


@pytest.fixture
def make_namespace():
    made = []

    def make(name):
        kubectl("create", "namespace", name)
        made.append(name)
        until(lambda: get("serviceaccounts", f"--namespace={name}")["items"])
        return name

    yield make
    for name in made:
        kubectl("delete", "namespace", name, "--wait=false")


@pytest.mark.parametrize("listed", [False, True])
def test_all_namespaces_covers_a_new_team_but_not_the_system_or_an_exception(make_namespace, listed):
    team, exempt, managed = (f"{name}-{listed:d}" for name in ("team", "exempt", "gke-managed"))
    settings = ["enabled=true", "allNamespaces=true", f"exceptNamespaces={{{exempt}}}"]
    settings += ["namespaces={default,kube-system}"] * listed
    install(*(f"admission.collectors.{each}" for each in settings))
    job, with_env_from = (
        container("job", **TPUS),
        container("other", envFrom=[{"secretRef": {"name": "own"}}]),
    )
    make_namespace(team)
    until(lambda: variables(admitted(job, namespace=team)) == [SAFE])
    for namespace in (make_namespace(exempt), make_namespace(managed), "kube-system", "kube-public"):
        assert variables(admitted(job, namespace=namespace)) == [{}], namespace

    for namespace, sources in ((team, 1), ("default", 1 + listed)):
        spec = admitted(job, with_env_from, namespace=namespace)
        assert (variables(spec), len(spec["containers"][1]["envFrom"])) == ([SAFE, {}], sources)


@pytest.fixture
def own_settings():
    data = {"MLRUN_SKIP_LIBTPU": "false"}
    create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own"}, "data": data})
    yield {"envFrom": [{"configMapRef": {"name": "own"}}]}
    kubectl("delete", "pod/with-env-from", "configmap/own", "--ignore-not-found")


def test_a_value_from_env_from_is_kept_and_a_pod_starts_once_the_chart_is_gone(own_settings):
    install("admission.collectors.enabled=true", "admission.collectors.namespaces={default}")
    job = container("job", "sleep", "infinity", **TPUS, **own_settings)
    (changed,) = until(lambda: len((cs := admitted(job)["containers"])[0]["envFrom"]) == 2 and cs)
    assert admitted(changed)["containers"] == [changed]

    def environment(spec):
        pod = Pod("with-env-from").create({"containers": [spec], "terminationGracePeriodSeconds": 0})
        found = pod.shell("echo $WANDB_LIBTPU_PATH,$MLRUN_SKIP_LIBTPU")
        pod.delete()
        return found.strip()

    assert environment(job) == "/proc/version,false"
    release.uninstall()
    assert environment(changed) == ",false"


def limited(name, memory):
    return container(name, resources={"limits": {"memory": memory}})


def in_system(*containers, **spec):
    return admitted(*containers, namespace="kube-system", **spec)


def test_a_new_vbar_agent_gets_the_limit_and_nothing_else_changes():
    def limit(spec, field="containers"):
        return spec[field][0]["resources"].get("limits", {}).get("memory")

    plugin, vbar = limited("tpu-device-plugin", "100Mi"), limited(VBAR, "150Mi")
    before = in_system(plugin, vbar)
    install("admission.headroom.enabled=true")
    expected = copy.deepcopy(before)
    expected["containers"][1]["resources"] = {"limits": {"memory": "512Mi"}, "requests": {"memory": "150Mi"}}
    assert until(lambda: (spec := in_system(plugin, vbar)) != before and spec) == expected

    sidecar = vbar | {"restartPolicy": "Always"}
    assert limit(in_system(plugin, initContainers=[sidecar]), "initContainers") == "512Mi"
    assert limit(in_system(limited(VBAR, "1G"))) == "1G"
    assert limit(in_system(container(VBAR))) is None
    assert limit(in_system(plugin)) == "100Mi"
    assert limit(in_system(vbar, resources={"limits": {"memory": "200Mi"}})) == "150Mi"
    assert limit(admitted(vbar)) == "150Mi"


def test_named_containers_are_raised_too_but_only_beside_the_vbar_agent():
    def limits(*containers, **spec):
        found = in_system(*containers, **spec)
        every = found["containers"] + found.get("initContainers", [])
        return [each["resources"].get("limits", {}).get("memory") for each in every]

    vbar, plugin, logs = limited(VBAR, "150Mi"), limited("plugin", "80Mi"), limited("logs", "20Mi")
    named = (f"containers.{each}" for each in ("plugin=256Mi", "logs=128Mi", "absent=1Gi"))
    install(*(f"admission.headroom.{each}" for each in ("enabled=true", *named)))
    until(lambda: limits(plugin, vbar) == ["256Mi", "512Mi"])
    assert limits(logs, limited("other", "10Mi"), vbar, plugin) == ["128Mi", "10Mi", "512Mi", "256Mi"]
    assert limits(vbar, initContainers=[logs | {"restartPolicy": "Always"}]) == ["512Mi", "128Mi"]
    assert limits(vbar, limited("plugin", "1G"), container("logs")) == ["512Mi", "1G", None]
    assert limits(plugin, logs) == ["80Mi", "20Mi"]
