"""The released interface keeps working. Names may be added, and none may go or change.

Each folder in tests/released is a release. A .txt file there lists what that release showed, one name a line,
and the other files are as it wrote them. They never change: a failure here is mended in the product. The
tests look from outside, so modules are free to move.

tests/released/record.sh makes such a folder, by running these same tests in the release's own source.
"""

import contextlib
import functools
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.support.api_server import pod
from tests.support.chart import CHART, ROOT, parse
from tests.support.job_process import IMPORT
from tests.support.needs import need_program
from tests.support.process import TPUGUARD, eventually, tpuguard
from tests.support.resizing_cluster import ResizingCluster, vbar_pod
from tests.support.simulated_slice import SimulatedSlice
from tests.support.slice_cluster import SliceCluster
from tpuguard.sim import replies
from tpuguard.sim.host import SimHost
from tpuguard.sim.node import play

# The folder that record.sh is filling.
RECORDING = os.environ.get("RECORD_RELEASE_IN")
FOLDERS = [Path(RECORDING)] if RECORDING else sorted(ROOT.glob("tests/released/*.*.*"))
# The labels whose values are a fixed list, which users' queries spell out.
ENUMERATED = ("reason", "outcome", "state", "kind", "signal", "backend", "mode")


class Release:
    def __init__(self, folder):
        self.folder = folder

    def names(self, subject):
        names = (self.folder / f"{subject}.txt").read_text().splitlines()
        assert names
        return names

    def assert_kept(self, subject, names):
        names = set(names)
        if RECORDING:
            (self.folder / f"{subject}.txt").write_text("".join(f"{name}\n" for name in sorted(names)))
        gone = sorted(set(self.names(subject)) - names)
        assert not gone, f"released in {self.folder.name}, and now gone: {gone}"

    def file(self, name, todays):
        """The release's own version of a file that today's code has just written."""
        if RECORDING:
            shutil.copy(todays, self.folder / name)
        return self.folder / name


def since(*version):
    """Runs a test for that release and for each later one."""
    folders = [each for each in FOLDERS if tuple(map(int, each.name.split("."))) >= version]
    assert folders
    return pytest.mark.parametrize("release", [pytest.param(Release(each), id=each.name) for each in folders])


def keys(value, path=""):
    """The path of every key, as in .gate.holds[].reason."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from keys(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from keys(inner, f"{path}[]")


def run_program(program, *arguments):
    """One of the programs that the wheel installs."""
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = scripts[program].split(":")
    command = [sys.executable, "-c", f"from {module} import {function}; {function}()", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@functools.cache
def names_in_help(command):
    result = run_program(*command.split(), "--help")
    assert result.returncode == 0, result.stderr
    usage, options = result.stdout.splitlines()[0], result.stdout.partition("\nOptions:\n")[2]
    arguments = re.findall(r"[A-Z]+", usage.partition("[OPTIONS]")[2])[:1]
    # That of `slice` was JOBSET, and now takes any job. The test of its JSON gives it in each released form.
    names = [f"argument {name}" for name in arguments if " slice " not in usage]
    for entry in re.split(r"\n(?=  -)", options):
        flags, value = re.match(r"  (-[\w-]+(?:, -[\w-]+)*)(?: (\S+))?", entry).groups("")
        for flag in flags.split(", "):
            names.append(f"{flag} VALUE" if value else flag)
            names += [f"{flag}={choice}" for choice in value.strip("[]").split("|") if "|" in value]
            names += [f"{flag} ${name}" for name in re.findall(r"env\s+var:\s+(\w+)", entry)]
    return [f"{command} {name}" for name in names]


@since(0, 1)
def test_commands_flags_choices_and_variables(release):
    if RECORDING:
        listed = re.findall(r"^  ([a-z]+)  ", tpuguard("--help").stdout, re.MULTILINE)
        # Any other word is the name of a job.
        plugin = (f"kubectl-tpuguard {word}" for word in ("slice", "headroom", "llama"))
        commands = {"tpuguard", *(f"tpuguard {each}" for each in listed), *plugin}
    else:
        commands = {re.split(" -| argument ", name)[0] for name in release.names("commands")}
    with ThreadPoolExecutor(4) as pool:
        release.assert_kept(
            "commands", [name for names in pool.map(names_in_help, commands) for name in names]
        )


def names_on_page(page):
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)$", page.text, re.MULTILINE):
        yield f"{name} {kind}"
    for sample in page.samples:
        for label, value in sample.labels.items():
            yield f"{sample.name} {label}={value}" if label in ENUMERATED else f"{sample.name} {label}"


@since(0, 1)
def test_routes_metrics_status_and_log_of_a_running_agent(release, root, make_node, api, run_agent):
    # The node has one of everything, so that optional labels and keys show. A 7x chip has two cores.
    node = make_node(generation="7x")
    node.runtime_replies.update(replies.runtime_metrics(8))
    (node.job.process.folder / "cgroup").write_text("0::/poduid-train/c0train")
    collector = node.host.spawn("tpu-info")
    (collector.folder / "cmdline").write_text("tpu-info\0")
    (collector.folder / "environ").touch()
    (collector.folder / "maps").touch()
    api.objects["pods"] = [pod(labels={"team": "a", "jobset.sigs.k8s.io/jobset-name": "run"})]
    gateway = f"unix://{root}/run/gateway.sock"
    agent = run_agent(*api.flags, "--pod-label", "team", "--gateway-address", gateway)
    awaited = ("tpu_tensorcore_utilization_ratio", "tpu_duty_cycle_ratio", "tpu_workload_info")
    # A kind of collector that is absent is counted as 0 only once the job too has been examined.
    page = agent.page_when(
        lambda page: all(map(page.values, awaited)) and len(page.values("tpu_foreign_collectors")) > 1
    )
    release.assert_kept("metrics", names_on_page(page))
    routes = ["/", *re.findall(r"/\w+", agent.get("/").read().decode())]
    release.assert_kept("routes", [route for route in routes if agent.get(route).status == 200])

    reading = eventually(lambda: (status := agent.status)["samples"] and status["alerts"] and status)
    node.vbar_server.close()
    failing = eventually(lambda: (s := agent.status)["last_failure"] and s["gate"]["holds"] and s)
    assert reading["version"] == 1
    release.assert_kept("status", [*keys(reading), *keys(failing)])

    agent.process.terminate()
    assert agent.process.wait(30) == 0
    events = [f"event={line['event']}" for line in agent.log if "event" in line]
    release.assert_kept("log", [*events, *keys(agent.log)])


@since(0, 1)
def test_documented_metrics_hold_reasons_and_alerts(release):
    """The reference is generated from the code, and also has the names that one healthy node never shows."""
    reference = (ROOT / "docs/reference.md").read_text()
    names = re.findall(r"^\| `(\w+)` \|", reference, re.MULTILINE)
    for metric, cells in re.findall(r"^\| `(tpu\w+)` \|(.*)\|[^|]*\|$", reference, re.MULTILINE):
        names += [f"{metric} {word}" for word in re.findall(r"\w+", cells)]
    states = re.search(r"^\| `tpu_device_state` .*\|([^|]*)\|$", reference, re.MULTILINE)[1]
    names += [f"tpu_device_state state={word}" for word in re.findall(r"\w+", states)]
    release.assert_kept("reference", names)


@since(0, 1)
def test_doctor_json(release, root, node):
    address = node.vbar_server.address
    result = tpuguard(
        "doctor", "-o", "json", "--host-root", root, "--vbar-address", address, "--no-kubernetes"
    )
    report = json.loads(result.stdout)
    assert report["version"] == 1
    release.assert_kept("doctor", [*keys(report), *(f"check={each['check']}" for each in report["checks"])])


@since(0, 1)
def test_diagnose_json(release):
    logs = [ROOT / "docs/samples" / name for name in ("serial-console.log", "device-plugin.log")]
    window = ("--from", "2000-01-01T00:00Z", "--to", "2100-01-01T00:00Z")
    result = tpuguard("diagnose", *logs, *window, "--collector", "yes", "-o", "json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["version"]) == (1, 1)
    kinds = [f"kind={event['kind']}" for event in report["timeline"]]
    release.assert_kept("diagnose", [*keys(report), *kinds, f"verdict={report['verdict']}"])


def record_a_jobs_life(root, path):
    root.mkdir()
    host = SimHost(root)
    host.start_vbar_agent()
    flags = ("--host-root", root, "--no-kubernetes", f"--vbar-address=unix://{root}/none.sock")
    with path.open("w") as file, subprocess.Popen([*TPUGUARD, "doctor", *flags, "--record=4s"], stdout=file):
        eventually(lambda: path.read_text().count("\n") > 1)
        play(host.open(job := host.new_job()))
        time.sleep(0.2)
        play(host.close(job))


@since(0, 1)
def test_a_version_1_recording_replays(release, root):
    recording = release.folder / "recording.jsonl"
    if RECORDING:
        record_a_jobs_life(root / "recorded", recording)
    result = tpuguard("sim", "--root", root, "--replay", recording)
    assert result.returncode == 0, result.stderr
    frames = len(recording.read_text().splitlines()) - 1
    assert f"Replayed {frames} frames: 8 resets" in result.stdout


@since(0, 1)
def test_every_chart_value_still_exists(release):
    paths = (release.folder / "values.yaml", CHART / "values.yaml")
    released, now = (yaml.safe_load(path.read_text()) for path in paths)
    assert set(keys(released)) - set(keys(now)) == set()


def upgrade_reusing_values(release, folder, *settings):
    """`helm upgrade --reuse-values` puts the old chart's values in place of the new chart's defaults."""
    need_program("helm")
    chart = shutil.copytree(CHART, folder / "tpuguard")
    shutil.copy(release.folder / "values.yaml", chart)
    command = [
        "helm",
        "template",
        "tpuguard",
        chart,
        "--namespace=tpuguard",
        "--kube-version",
        "1.36.0-gke.1",
    ]
    command += ["--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"]
    command += [f"--set={each}" for each in ("image.repository=tpuguard", *settings)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return parse(result.stdout)


MONITORS = ("podMonitoring", "podMonitor", "serviceMonitor", "prometheusRule", "clusterRules", "dashboards")
SWITCHES = {
    "defaults": (),
    "minimal": ("profile=minimal", "backend=device-plugin", "observeOnly=true"),
    "no API": ("kubernetes.enabled=false", "backend=libtpu"),
    "features": (
        *(f"{name}.enabled=true" for name in ("gateway", "tls", "networkPolicy")),
        *(f"monitoring.{name}.enabled=true" for name in MONITORS),
        "tls.secretName=certificate",
        "kubernetes.nodeCondition=true",
    ),
}


@since(0, 1)
@pytest.mark.parametrize("settings", SWITCHES.values(), ids=SWITCHES)
def test_the_chart_renders_from_the_released_values_alone(release, tmp_path, settings):
    assert upgrade_reusing_values(release, tmp_path, *settings).pod["containers"][0]["name"] == "agent"


@since(0, 2)
def test_the_charts_objects_keep_their_names_ports_and_selector(release, tmp_path):
    """Jobs find the Service by name and port, and an upgrade fails if the DaemonSet's selector changes."""
    objects = upgrade_reusing_values(
        release,
        tmp_path,
        *(each for each in SWITCHES["features"] if not each.startswith("tls.")),
        *(
            f"{name}.enabled=true"
            for name in ("gateway.service", "admission.collectors", "admission.headroom")
        ),
        "admission.collectors.namespaces={ml}",
        "sliceRole.create=true",
    ).installed
    names = [f"{each['kind']} {each['metadata']['name']}" for each in objects]
    for service in objects.all("Service"):
        names += [f"Service {service['metadata']['name']} port={p['port']}" for p in service["spec"]["ports"]]
    names += [f"container {each['name']}" for each in objects.pod["containers"]]
    names.append(f"selector {json.dumps(objects.one('DaemonSet')['spec']['selector'], sort_keys=True)}")
    release.assert_kept("objects", names)


@since(0, 1)
def test_rule_names(release, tmp_path):
    grant = ("type=v2-8", "count=1", "zone=us-central1-f", "preemptible=true")
    alerts = yaml.safe_load((release.folder / "values.yaml").read_text())["monitoring"]["alerts"]
    objects = upgrade_reusing_values(
        release,
        tmp_path,
        "monitoring.prometheusRule.enabled=true",
        *(f"monitoring.alerts.{name}.enabled=true" for name in alerts),
        *(f"monitoring.grants[0].{each}" for each in grant),
    )
    rules = [rule for group in objects.one("PrometheusRule")["spec"]["groups"] for rule in group["rules"]]
    release.assert_kept(
        "rules", [f"{key} {rule[key]}" for rule in rules for key in ("alert", "record") if key in rule]
    )


@since(0, 1)
def test_the_links_in_its_alerts_messages_and_notes_lead_somewhere(release):
    """Each alert links to the runbook's section of its name. links.txt has the pages that are named."""
    alerts = [name.split()[1] for name in release.names("rules") if name.startswith("alert ")]
    links = {*release.names("links"), *(f"docs/runbook.md#{alert.lower()}" for alert in alerts)}
    found = set()
    for page in ROOT.glob("docs/*.md"):
        text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
        headings = re.findall(r"^#+ (.*)$", text, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        anchors += re.findall(r'<a (?:id|name)="([^"]+)"', text)
        found |= {f"docs/{page.name}", *(f"docs/{page.name}#{anchor}" for anchor in anchors)}
    assert sorted(links - found) == []


def names_in_history(history):
    assert history["version"] == 1
    return [*keys(history), *(f"kind={event['kind']}" for event in history["events"])]


@since(0, 2)
def test_the_halves_serve_the_released_json_and_open_the_released_state(release, root, node, run_half):
    sensor, exporter = run_half("sensor"), run_half("exporter", "--no-kubernetes")
    answer = eventually(lambda: (found := json.load(exporter.get("/sdk")))["reason"] is None and found)
    assert answer["version"] == 1
    # The SDK's formats are the job's to parse, so the rows count too.
    rows = [f"{name} {row}" for name, rows in answer["metrics"].items() for row in rows]
    release.assert_kept("sdk", [*keys(answer), *rows])
    eventually(lambda: "job_start" in exporter.get("/history?since=3600").read().decode())
    saved = root / "state/exporter/history.json"
    eventually(lambda: saved.exists() and "job_start" in saved.read_text())
    sensor.stop()
    exporter.stop()

    # Under systemd these files outlast an upgrade. Only this boot's count, and only the last day's events.
    stored = {}
    for name in ("sensor/state.json", "exporter/directions.json", "exporter/history.json"):
        path = root / "state" / name
        stored[path] = json.loads(release.file(path.name, path).read_text())
        stored[path]["boot"] = json.loads(path.read_text())["boot"]
    events = stored[saved]["body"]["events"]
    shift = time.time() - 600 - events[-1]["time"]
    for event in events:
        event["time"] += shift

    def restore():
        for path, content in stored.items():
            path.write_text(json.dumps(content))

    restore()
    exporter = run_half("exporter", "--no-kubernetes")
    history = json.load(exporter.get("/history"))
    served = [(each["kind"], each["subject"], each["message"]) for each in history["events"]]
    assert served[: len(events)] == [(each["kind"], each["subject"], each["message"]) for each in events]
    assert [each for each in served if "damaged" in each[2]] == []
    # The sensor's settings can have come from its file alone.
    eventually(lambda: exporter.status["agent"]["interval_seconds"] == 0.2)
    exporter.stop()

    restore()
    state = root / "state/sensor/state.json"
    restored = state.read_text()
    run_half("sensor")
    # Each report says what the sensor made of the exporter's file. It may be stale, but must be readable.
    report = json.loads(eventually(lambda: (text := state.read_text()) != restored and text))
    assert "directions.json" not in str(report["body"]["exporter_problem"])


@contextlib.contextmanager
def slice_with(fault, root):
    """Four hosts with the real agent, of which the second has the fault."""
    names = [f"gke-tpu-a-{number:02}" for number in range(4)]
    with (
        contextlib.closing(SliceCluster(root)) as cluster,
        SimulatedSlice(root, cluster, names, random.Random(1)) as hosts,
    ):
        getattr(hosts, fault)(names[1])
        hosts.publish()
        yield cluster


def names_in_slice(result):
    assert result.returncode == 1, result.stderr
    report = json.loads(result.stdout)
    assert report["version"] == 1
    first = report["suspects"][0]
    blamed = f"{first['node']} order={first['order']} weight={first['weight']} {first['findings'][0]['kind']}"
    return [*keys(report), *(f"kind={line['kind']}" for line in report["timeline"]), blamed]


@since(0, 2)
def test_history_slice_and_bundles(release, root):
    with slice_with("vbar_agent_crash", root) as cluster:
        histories = [host.history for host in cluster.hosts.values()]
        release.assert_kept("history", [name for each in histories for name in names_in_history(each)])
        flags = ("--kubeconfig", cluster.kubeconfig, "--output=json")
        bundle = root / "bundle.json"
        for command in (
            ("kubectl-tpuguard", "jobset.jobset.x-k8s.io/llama", "-n", "ml"),
            ("tpuguard", "slice", "llama", "--bundle", bundle),
        ):
            release.assert_kept("slice", names_in_slice(run_program(*command, *flags)))
    release.assert_kept("bundle", keys(json.loads(bundle.read_text())))
    opened = tpuguard("slice", "--from-bundle", release.file("bundle.json", bundle), "--output=json")
    release.assert_kept("slice", names_in_slice(opened))


@since(0, 2)
@pytest.mark.slow
def test_the_kinds_of_finding(release, root):
    names = []
    faults = (
        "missing_vbar_agent",
        "leftover_holder",
        "stopped_job",
        "bad_link",
        "idlest_straggler",
        "silent_node",
    )
    for number, fault in enumerate(faults):
        (folder := root / str(number)).mkdir()
        with slice_with(fault, folder) as cluster:
            result = tpuguard("slice", "llama", "--kubeconfig", cluster.kubeconfig, "--output=json")
        names.append(f"{fault} {names_in_slice(result)[-1]}")
    release.assert_kept("findings", names)


@since(0, 2)
def test_headroom_json(release, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ResizingCluster(tmp_path, ["n1", "n2"]) as cluster:
        cluster.pods["n2"] = vbar_pod("n2", "1Gi")
        cluster.statuses["n1"] = {"version": 1, "vbar_agent_peak_memory_bytes": 148 << 20}
        flags = ("--pool=a", "--apply", "--watch-first=0.01s", "--output=json")
        result = run_program("kubectl-tpuguard", "headroom", "--kubeconfig", cluster.kubeconfig, *flags)
        cluster.shutdown()
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["version"] == 1
    fields = ("plan", "outcome", "limit_bytes", "peak_bytes")
    values = [f"{each['node']} {field}={each[field]}" for each in report["nodes"] for field in fields]
    release.assert_kept("headroom", [*keys(report), *values])


PUBLIC_FUNCTIONS = """
import inspect, tpuguard_job
def functions(owner):
    for name, function in inspect.getmembers(owner, inspect.isroutine):
        if not name.startswith("_"):
            parameters = inspect.signature(function).parameters.values()
            yield f"{name}({', '.join(each.name for each in parameters if each.default is each.empty)})"
            yield from (f"{name} takes {each.name}" for each in parameters)
"""


@since(0, 2)
def test_the_job_packages_functions_and_variables(
    release, root, node, run_agent, start_job, pythons, stand_in, tmp_path
):
    # At this pace a value outlasts a stall of the machine.
    agent = run_agent("--no-kubernetes", "--interval=3s")
    eventually(lambda: json.load(agent.get("/sdk"))["reason"] is None)
    # W&B is hooked by this module's name, and its program is known by its own.
    (service := tmp_path / "packages/wandb/sdk/lib/service").mkdir(parents=True)
    (service / "service_process.py").write_text("import subprocess")
    (core := tmp_path / "wandb-core").write_text("#!/bin/sh\nenv")
    core.chmod(0o755)

    job = start_job(
        agent.url, path=(stand_in, tmp_path / "packages"), TPUGUARD_GATEWAY_ADDRESS="unix:///given"
    )
    names = [f"tpuguard_job.{each}" for each in job.run(PUBLIC_FUNCTIONS, "list(functions(tpuguard_job))")]
    methods = job.run(IMPORT, "list(functions(tpumonitoring.get_metric('hbm_util')))")
    names += [f"get_metric().{each}" for each in methods]
    for metric in json.load(agent.get("/sdk"))["metrics"]:
        rows = eventually(functools.partial(job.data, metric))
        names.append(f"get_metric({metric!r}).data() starts with {rows[0]}")
    names.append(f"markers named tpuguard-job: {min(job.markers, 1)}")

    start_core = f"service_process.subprocess.Popen([{str(core)!r}], stdout=-1, text=True).communicate()[0]"
    given = job.run("from wandb.sdk.lib.service import service_process", start_core).splitlines()
    ours = ("VBAR_CONTROL_SERVICE_URL=", "TPUGUARD_JOB", "TPU_SDK_")
    names += [f"wandb-core gets {line}" for line in given if line.startswith(ours)]

    # The defaults are only named here. Nothing is asked of them.
    for place, variables in (("a pod", {"KUBERNETES_SERVICE_HOST": "set"}), ("a VM", {})):
        bare = start_job(None, TPUGUARD_GATEWAY_ADDRESS=None, **variables)
        defaults = bare.run("from tpuguard_job.addresses import *", "[agent_url(), gateway_address()]")
        names += [f"default in {place}: {each}" for each in defaults]

    for switch in ("", "off"):
        variables = {"TPUGUARD_AGENT_URL": agent.url, "TPUGUARD_JOB": switch}
        command = [pythons[True], "-I", "-m", "tpuguard_job"]
        result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
        guard = re.search(r"^Guard: \w+", result.stdout, re.MULTILINE)[0]
        names.append(f"TPUGUARD_JOB={switch} python -m tpuguard_job: {guard}, exit {result.returncode}")
    release.assert_kept("job", names)
