"""From the real chart and image of the release before, to the files of this one, and back."""

import ast
import contextlib
import itertools
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.e2e.kubectl import get, kubectl, run, until
from tests.e2e.release import GATEWAY_SOCKET, REPOSITORY, SDK, TAG, AgentPod, helm, install
from tests.support.process import DIRECT, LISTEN
from tests.support.rig import BUSY

RELEASE = Path(os.environ["RELEASE"])
PREVIOUS_SOURCE = Path(os.environ["PREVIOUS_SOURCE"])
PREVIOUS = os.environ["PREVIOUS_IMAGE"].rpartition(":")[2]
COMMAND = RELEASE / "command/bin/tpuguard"
PREVIOUS_COMMAND = (
    "env",
    f"PYTHONPATH={PREVIOUS_SOURCE}/agent",
    RELEASE / "command/bin/python",
    "-Pm",
    "tpuguard",
)
PREVIOUS_CHART = PREVIOUS_SOURCE / "deploy/helm/tpuguard"
INTERVAL = 2
SETTINGS = (
    f"image.tag={PREVIOUS}",
    f"interval={INTERVAL}s",
    "gateway.enabled=true",
    "gateway.service.enabled=true",
    "kubernetes.nodeCondition=true",
    "sliceRole.create=true",
)
POLL = """
import time, tpuguard_job
tpuguard_job.install()
from libtpu.sdk import tpumonitoring
while True:
    print(tpumonitoring.get_metric("tensorcore_util").data(), flush=True)
    time.sleep(0.5)
"""


@pytest.fixture
def follow_logs(tmp_path):
    """A pod's log goes with the pod, so this keeps it, with the lines that it writes as it stops."""
    with contextlib.ExitStack() as stack:

        def follow(agent):
            paths = [tmp_path / f"{agent.name}-{half}.log" for half in ("agent", "sensor")]
            for path, half in zip(paths, ("agent", "sensor"), strict=True):
                command = ["kubectl", "logs", "--follow", *agent.where, f"--container={half}"]
                process = subprocess.Popen(command, stdout=stack.enter_context(path.open("w")))
                stack.callback(process.wait)
                stack.callback(process.terminate)
            until(lambda: all(path.stat().st_size for path in paths))
            return lambda: [json.loads(line) for path in paths for line in path.read_text().split("\n")[:-1]]

        yield follow


def rules_of_both_releases(path):
    """Rules that were imported by hand stay as they were, so the earlier release's alerts are loaded too."""

    def groups(source):
        often = ("--set=monitoring.interval=1s", "--set=monitoring.rules.interval=1s")
        return yaml.safe_load(run(source / "tools/rules.sh", *often).stdout)["groups"]

    earlier = [
        rule | {"labels": rule["labels"] | {"rules": PREVIOUS}}
        for group in groups(PREVIOUS_SOURCE)
        for rule in group["rules"]
        if "alert" in rule
    ]
    both = [*groups(RELEASE / f"tpuguard-{TAG}"), {"name": "earlier", "interval": "1s", "rules": earlier}]
    path.write_text(yaml.safe_dump({"groups": both}))
    return path


def start_polling(job):
    """Jobs' images lag, so it has the earlier release's package. Returns a function that gives its lines."""
    files = {f"tpuguard_job/{p.name}": p.read_text() for p in PREVIOUS_SOURCE.glob("job/tpuguard_job/*.py")}
    for name, text in (files | {"libtpu/sdk.py": SDK, "poll.py": POLL}).items():
        kubectl(
            "exec", "--stdin", *job.where, "--", "install", "-D", "/dev/stdin", f"/tmp/{name}", stdin=text
        )
    job.shell("/usr/local/bin/python /tmp/poll.py </dev/null >/tmp/polled 2>&1 &")
    return lambda: job.shell("cat /tmp/polled").split("\n")[:-1]


def containers(pod):
    statuses = get("pod", *pod.where)["status"]["containerStatuses"]
    return [(each["containerID"], each["restartCount"], each["state"]) for each in statuses]


def test_an_upgrade_and_a_rollback_disturb_no_job_and_page_nobody(
    node, start_prometheus, follow_logs, tmp_path
):
    job = node.start_job()
    before = containers(job), containers(node.plugin), node.resets
    first_read = len(node.reads)
    polled = start_polling(job)
    prometheus = start_prometheus(rules_of_both_releases(tmp_path / "rules.yaml"))
    logs = []

    def agent_at_work(version):
        agent = AgentPod()
        logs.append(follow_logs(agent))
        images = {each["image"] for each in get("pod", *agent.where)["spec"]["containers"]}
        assert (images, agent.status["agent"]["version"]) == ({f"{REPOSITORY}:{version}"}, version)
        page = agent.after_more_reads()
        assert page.tensorcore == BUSY
        assert page.series("tpu_workload_info", workload_pod="train-0")
        assert agent.call_gateway(GATEWAY_SOCKET)
        so_far = len(polled())
        until(lambda: any("79.16" in line for line in polled()[so_far:]))
        until(lambda: prometheus.query(f'tpuguard_build_info{{version="{version}"}}'))
        # A warning may be pending while an agent starts. One that stayed so would fire in the end.
        until(lambda: not prometheus.query("ALERTS"))
        helm("test", "tpuguard")
        # An operator's command is seldom upgraded at the same moment as the agents.
        for command in ((COMMAND,), PREVIOUS_COMMAND):
            report = json.loads(run(*command, "slice", "llama", "--output=json").stdout)
            assert (report["answered"], report["suspects"]) == (1, [])
        assert [restarts for _, restarts, _ in containers(agent)] == [0, 0]
        assert (containers(job), containers(node.plugin), node.resets) == before
        return agent

    def alerts(selector):
        return [labels for labels, _ in prometheus.query(f"count_over_time(ALERTS{{{selector}}}[1h])")]

    install(*SETTINGS, chart=PREVIOUS_CHART)
    agent_at_work(PREVIOUS)

    new_image = ("--set-string", f"image.tag={TAG}", "--set", "image.digest=")
    helm("upgrade", "tpuguard", RELEASE / f"tpuguard-{TAG}.tgz", "--reuse-values", "--wait", *new_image)
    agent_at_work(TAG)

    helm("rollback", "tpuguard", "--wait")
    agent = agent_at_work(PREVIOUS)

    # Between two agents, a call gives no values. It never gives other ones, or an error.
    assert {len(ast.literal_eval(line)) for line in polled()} == {0, 4}
    assert len(set(polled())) == 2

    # The job's own end is the first reset, and the agent that came back must keep out of it.
    node.stop_jobs()
    agent.page_when(lambda page: page.series("tpu_device_state", state="idle"))
    reads = node.reads[first_read:]
    assert node.resets > before[2]
    assert [read for read in reads if read["started_in_reset"] or read["met_reset"]] == []
    assert min(b["started"] - a["ended"] for a, b in itertools.pairwise(reads)) >= INTERVAL

    for log in logs[:2]:
        assert "Stopped" in [line.get("event") for line in log()]
    assert [line for log in logs for line in log() if line["severity"] == "CRITICAL"] == []
    crashes = prometheus.query("max_over_time(tpuguard_vbar_agent_crashes_total[1h])")
    assert {count for _, count in crashes} == {0}
    assert node.events("VbarAgentCrashed") == []
    # This is over sooner than some alerts wait, so a critical one must not even have been pending.
    assert alerts('severity="critical"') + alerts('alertstate="firing"') == []

    # The silence means something only if a real crash would have broken it.
    node.plugin.kill("vbar_control_ag")
    until(lambda: len(alerts('alertname="VbarAgentCrashed",severity="critical",alertstate="firing"')) >= 2)
    until(lambda: [line for line in logs[-1]() if line["severity"] == "CRITICAL"])


def history_served_from(content, folder):
    """A pod's state goes with the pod. Under systemd it stays, and a new exporter finds it like this."""
    (folder / "exporter").mkdir()
    (folder / "exporter/history.json").write_text(content)
    alone = ("--no-kubernetes", f"--runtime-address=unix://{folder}/none.sock")
    command = [COMMAND, "exporter", "--state-dir", folder, *LISTEN, *alone]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as exporter:
        try:
            address = re.search(r"serves (\S+:\d+)\. ", exporter.stdout.readline())[1]
            return json.load(DIRECT.open(f"http://{address}/history", timeout=20))
        finally:
            exporter.terminate()


def test_a_bundle_and_a_history_of_the_earlier_release_open(node, tmp_path):
    def events(history):
        return [(each["time"], each["kind"], each["subject"], each["message"]) for each in history["events"]]

    agent = install(f"image.tag={PREVIOUS}", chart=PREVIOUS_CHART)
    node.start_job()
    agent.after_more_reads()
    node.plugin.kill("vbar_control_ag")
    until(lambda: "vbar_agent_crash" in agent.get("/history"))

    bundle = tmp_path / "case.json"
    then = run(*PREVIOUS_COMMAND, "slice", "llama", "--output=json", "--bundle", bundle, check=False)
    assert json.loads(bundle.read_text())["tpuguard_version"] == PREVIOUS
    now = run(COMMAND, "slice", "--from-bundle", bundle, "--output=json", check=False)
    for result in (then, now):
        (suspect,) = json.loads(result.stdout)["suspects"]
        assert (result.returncode, suspect["node"]) == (1, node.name)
        assert "VbarAgentCrashed" in [each["kind"] for each in suspect["findings"]]

    served = json.loads(agent.get("/history"))
    saved = "cat $TPUGUARD_STATE_DIR/exporter/history.json"
    content = until(lambda: (text := agent.shell(saved)).count('"kind"') >= len(served["events"]) and text)
    history = history_served_from(content, tmp_path)
    assert set(events(served)) <= set(events(history))
    assert [each for each in history["events"] if "damaged" in each["message"]] == []
