"""`tpuguard slice` on what real agents recorded and logged, after the job's pods have gone."""

import contextlib
import csv
import gzip
import io
import json
import random
import shlex
from datetime import UTC, datetime

import pytest
import yaml

from tests.support.api_server import pod
from tests.support.cluster import tell
from tests.support.rig import NOON
from tests.support.simulated_slice import SimulatedSlice
from tests.support.slice_cluster import JOBSET, SliceCluster
from tpuguard import commands
from tpuguard.exporter.history import logged
from tpuguard.process import log

NODES = [f"gke-tpu-a-{n:02}" for n in range(4)]
BAD = NODES[2]


@pytest.fixture
def cluster(root):
    with contextlib.closing(SliceCluster(root)) as cluster:
        yield cluster


@pytest.fixture
def world(root, cluster):
    with SimulatedSlice(root, cluster, NODES, random.Random(1)) as world:
        yield world


@pytest.fixture
def failed(world):
    world.out_of_memory(BAD)
    world.publish()
    return world


def lines_of(world, nodes=NODES):
    """Each agent's log. A line is written when its event is seen, and any other at the end."""
    for name in nodes:
        for notice in world.hosts[name].rig.log:
            when = notice.facts.get("history", {}).get("time")
            time = datetime.fromisoformat(when) if when else datetime.fromtimestamp(NOON + world.now, UTC)
            yield name, log.as_json(notice, time)


def as_entries(world):
    for name, line in lines_of(world):
        payload = json.loads(line, parse_int=float)
        yield {
            "insertId": str(hash(line)),
            "jsonPayload": {key: value for key, value in payload.items() if key not in ("time", "severity")},
            "labels": {"compute.googleapis.com/resource_name": name},
            "resource": {"labels": {"container_name": "agent", "namespace_name": "tpuguard"}},
            "severity": payload["severity"],
            "timestamp": payload["time"],
        }


def as_csv(world):
    def flat(record, prefix=""):
        for key, value in record.items():
            yield from flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]

    rows, text = [dict(flat(entry)) for entry in as_entries(world)], io.StringIO()
    writer = csv.DictWriter(text, sorted({key for row in rows for key in row}))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def plain(world, nodes=NODES):
    return "".join(f"{line}\n" for _, line in lines_of(world, nodes))


FORMS = {
    "kubectl logs": lambda world: plain(world).encode(),
    "--prefix --timestamps": lambda world: "".join(
        f"[pod/tpuguard-{name}/agent] {json.loads(line)['time']} {line}\n" for name, line in lines_of(world)
    ).encode(),
    "PowerShell": lambda world: plain(world).replace("\n", "\r\n").encode("utf-16"),
    "twice, packed": lambda world: gzip.compress(plain(world).encode() * 2),
    "gcloud JSON, newest first": lambda world: json.dumps(list(as_entries(world))[::-1], indent=2).encode(),
    "gcloud YAML": lambda world: yaml.dump_all(as_entries(world), explicit_start=True).encode(),
    "the console's CSV": lambda world: as_csv(world).encode(),
}


def assert_blames_the_pod(report):
    (suspect,) = report["suspects"]
    assert (report["verdict"]["cause"], suspect["node"], suspect["physical_host"]) == (
        "pod",
        BAD,
        "9f3c41d07be202",
    )
    assert f"pod llama-02 on host {BAD} ran out of memory" in report["verdict"]["summary"]
    command = shlex.split(report["verdict"]["next_step"].partition(": ")[2])
    assert (command[:3], 'pod_name="llama-02"' in command[3]) == (["gcloud", "logging", "read"], True)


def test_an_oom_kill_outlives_its_pod(failed, ask):
    assert_blames_the_pod(ask("llama"))
    assert_blames_the_pod(ask("--pool=pool-a"))
    assert "private" not in json.dumps(failed.hosts[BAD].rig.history()) + plain(failed)


def test_it_outlives_the_pool_in_every_form_of_log(failed, ask, root):
    failed.cluster.forbidden = [""]
    for form, write in FORMS.items():
        (path := root / "log").write_bytes(write(failed))
        report = ask("llama", "--from-logs", path)
        assert (report["notes"], report["hosts"]) == ([], 4), form
        assert_blames_the_pod(report)


def test_logs_may_be_one_file_for_each_host_and_go_into_a_bundle(failed, run, root):
    for name in NODES:
        (root / f"{name}.log").write_text(plain(failed, [name]))
    flags = [f"--from-logs={root / name}.log" for name in NODES]
    code, output, _ = run("jobset/llama", *flags, "--bundle", root / "case.json")
    assert run("--from-bundle", root / "case.json")[:2] == (1, output) == (code, output)


def test_no_host_is_blamed_for_a_plain_error_while_anothers_log_is_missing(world, ask, root):
    world.start(*NODES)
    world.run(20)
    world.exit(NODES[:1], 1)
    world.run(20)
    world.exit(NODES[1:], 1)
    world.run(6)
    (path := root / "log").write_text(plain(world, NODES[:3]))
    report = ask("llama", "--from-logs", path)
    assert (report["verdict"]["cause"], report["suspects"]) == ("unknown", [])
    assert "has 3 of the 4 nodes" in report["notes"][0]


@pytest.mark.parametrize("flags", [("llama",), ("--pool=pool-a",)])
def test_a_host_that_logged_only_alerts_is_judged_with_its_pool(world, ask, root, flags):
    world.missing_vbar_agent(BAD)
    assert '"History"' not in plain(world, [BAD])
    (path := root / "log").write_text(plain(world))
    report = ask(*flags, "--from-logs", path)
    assert (report["hosts"], report["suspects"][0]["node"], report["notes"][1:]) == (4, BAD, [])

    path.write_text(plain(world).replace(BAD, "gke-tpu-b-02"))
    report = ask(*flags, "--from-logs", path)
    assert report["suspects"] == []
    assert any("gke-tpu-b-02 name no pool or job" in note for note in report["notes"])


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [("", "llama", "it is empty"), ("loss 0.3\n", "llama", "have no line"), (None, "lama", "jobset/llama")],
)
def test_logs_that_cannot_answer_are_refused(failed, run, root, text, name, words):
    (path := root / "log").write_text(plain(failed) if text is None else text)
    code, _, errors = run(name, "--from-logs", path)
    assert (code, words in errors) == (2, True), errors


def test_a_log_that_is_cut_off_is_a_note(failed, ask, root):
    (path := root / "log").write_text(plain(failed) + '{"severity": "INFO", "ti')
    assert "Not all was read" in ask("llama", "--from-logs", path)["notes"][0]


def test_the_race_names_a_collector_that_died_with_the_job(world, ask, root):
    world.start(*NODES)
    rig = world.hosts[BAD].rig
    collector = rig.host.spawn("wandb-symon")
    world.run(20)
    rig.agent.sensor.collectors.refresh()
    world.run(5)
    rig.host.kill_vbar_agent()
    world.run(1)
    collector.remove()
    rig.agent.sensor.collectors.refresh()
    world.exit([BAD], 134)
    world.run(3)
    world.exit(world.others(BAD), 143, deleted=True)
    rig.host.start_vbar_agent()
    world.run(400)
    world.publish()
    (path := root / "log").write_text(
        "\n".join(line for line in plain(world).splitlines() if "History" in line)
    )
    for report in (ask("llama"), ask("llama", "--from-logs", path)):
        verdict = report["verdict"]
        assert (verdict["cause"], report["suspects"][0]["node"]) == ("host", BAD)
        assert "unguarded collector wandb-symon" in verdict["summary"]
        assert verdict["next_step"].endswith(": pip install ./job")


def test_a_run_takes_few_lines_and_a_crash_loop_is_limited(world):
    def written():
        return [notice for notice in rig.log if notice.name == "History"]

    rig = world.hosts[BAD].rig
    world.out_of_memory(NODES[0])
    size = sum(len(line) for _, line in lines_of(world, [BAD]) if '"History"' in line)
    assert (len(written()), size < 2500) == (5, True)
    for _ in range(60):
        job = rig.start_job()
        rig.run(2)
        rig.time.play(rig.host.close(job))
        rig.run(2)
    ends = [notice for notice in written() if notice.facts["history"]["kind"] == "job_end"]
    assert logged.LINES_AT_ONCE < len(ends) <= logged.LINES_AT_ONCE + 6
    assert any(notice.repeats for notice in ends)


def test_a_missing_image_is_recorded_once(world):
    item = pod("llama-02", labels={JOBSET: "llama"})
    for reason in ("ErrImagePull", "ImagePullBackOff") * 3:
        item["status"]["containerStatuses"][0]["state"] = {"waiting": {"reason": reason}}
        tell(world.hosts[BAD].rig, item)
        world.run(2)
    assert [event["kind"] for event in world.hosts[BAD].rig.history()["events"]].count("pod_blocked") == 1


def test_history_lines_are_no_evidence_to_diagnose(failed, run, root):
    (path := root / "log").write_text(plain(failed))
    report = json.loads(run(path, "--output=json", first=("diagnose",))[1])
    assert report["verdict"] in ("no-evidence", "inconclusive")


@pytest.mark.parametrize("entry", [commands.main, commands.kubectl_main])
def test_status_and_doctor_ask_a_nodes_agent(world, run, entry):
    world.start(*NODES)
    world.run(12)
    world.publish()
    code, output, _ = run("status", BAD, entry=entry, first=())
    assert (code or 0, "ml/llama-02" in output) == (0, True)
    code, output, _ = run("doctor", "-o", "json", f"node/{BAD}", entry=entry, first=())
    assert (code, json.loads(output)) == (int(not json.loads(output)["ok"]), world.cluster.hosts[BAD].doctor)
    assert "In use by" in run("doctor", BAD, entry=entry, first=())[1]

    world.cluster.hosts[BAD].doctor, world.cluster.hosts[NODES[0]].agent_pod = None, None
    for node, words in (
        (BAD, "too old to serve /doctor"),
        (NODES[0], "no tpuguard pod runs"),
        ("x", "no node x"),
    ):
        code, _, errors = run("doctor", node, entry=entry, first=())
        assert (code > 0, words in errors) == (True, True), errors


def test_the_plugin_takes_flags_before_the_command(world, run):
    world.run(2)
    world.publish()
    code, output, _ = run("--context", "test", "status", BAD, entry=commands.kubectl_main, first=())
    assert (code or 0, "4 chips" in output) == (0, True)


def test_a_status_that_lacks_its_keys_is_an_error_and_no_traceback(world, run):
    world.cluster.hosts[BAD].status = {"version": 1, "gate": None}
    code, _, errors = run("status", BAD, first=())
    assert (code, "not one that we understand" in errors) == (1, True)


@pytest.mark.parametrize("arguments", ["status", "doctor -n ml --output json"])
def test_one_word_alone_is_still_a_jobs_name(failed, run, arguments):
    errors = run(*arguments.split(), entry=commands.kubectl_main, first=())[2]
    assert f"a job named {arguments.split()[0]}" in errors
