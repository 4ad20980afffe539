"""Live queries, against a local server that is Cloud Logging, the token service and the only proxy."""

import json
import re
import shlex
import subprocess

import pytest

from tests.support.cloud_logging import CONTEXT
from tests.support.logs import CHECKSUM, KILL, QUIET, counts, diagnose, record, report
from tests.support.process import assert_refused, tpuguard


@pytest.mark.parametrize("node", ["node-a", "111"])
def test_pages_and_empty_pages_are_followed(cloud, node):
    cloud.entries += [("serial", record(KILL)), ("serial", record(KILL, node="node-b"))]
    cloud.entries += [("tpu-device-plugin", record(CHECKSUM, f"09:3{n}:00", container="x")) for n in range(3)]
    alert = {"container": "agent", "alert": "UnguardedCollector", "state": "firing", "day": "2026-03-01"}
    cloud.entries.append(("UnguardedCollector", record("Process 9 (tpu-top)", **alert)))
    result = report(*cloud.flags, "--node", node)
    assert (result["verdict"], counts(result), result["not_searched"]) == ("race", (1, 0, 3), [])
    assert not any(".*" in query for query in cloud.filters)


def test_a_workloads_nodes_are_found_and_each_gets_a_verdict(cloud):
    cloud.entries += [
        ("jobset", record(QUIET, node=node)) for node in ("node-a", "node-a", "node-b", "node-c")
    ]
    cloud.entries.append(("serial", record(KILL, node="node-b")))
    result = report(*cloud.flags, "--workload=llama", "--namespace=ml", "--collector=yes")
    verdicts = {node["node"]: node["verdict"] for node in result["nodes"]}
    assert verdicts == {"node-a": "no-evidence", "node-b": "race", "node-c": "inconclusive"}
    assert (result["verdict"], result["exit"]) == ("race", 1)
    assert "3 nodes" in diagnose(*cloud.flags, "--workload=llama")[1]


def test_a_workload_with_no_logs_is_inconclusive(cloud):
    assert "Check the names" in report(*cloud.flags, "--workload=typo")["not_searched"][0]


def test_serial_logging_that_is_off_is_not_clean(cloud):
    cloud.entries = cloud.entries[2:]
    result = report(*cloud.flags, "--node=node-a")
    assert (result["exit"], "logging may be off" in result["not_searched"][0]) == (3, True)


def test_a_passing_quota_error_and_an_expired_token_are_outlived(cloud):
    cloud.failures = iter([429, 429, 503, None, 401])
    assert (report(*cloud.flags, "--node=node-a")["verdict"], cloud.tokens) == ("no-evidence", 2)


@pytest.mark.parametrize(
    ("status", "words"), [(403, "roles/logging.viewer"), (429, "quota"), (401, "gcloud auth")]
)
def test_a_lasting_refusal_is_inconclusive_with_its_cause(cloud, status, words):
    cloud.failures = iter([status] * 100)
    result = report(*cloud.flags, "--node=node-a")
    assert (result["exit"], words in result["not_searched"][0], result["searched"]) == (3, True, [])


def test_revoked_and_missing_credentials(cloud, tmp_path):
    cloud.revoked = True
    assert "expired or were revoked" in report(*cloud.flags, "--node=node-a")["not_searched"][0]
    (tmp_path / "key.json").write_text("{}")
    assert "no usable credentials" in report(*cloud.flags, "--node=node-a")["not_searched"][0]


def test_all_that_is_missing_is_named_at_once_and_nothing_is_queried(cloud):
    result = tpuguard("diagnose", "--project=p", *cloud.flags[-2:])
    assert_refused(result, "--cluster", "--node or --workload", "--at")
    assert cloud.paths == set()


@pytest.mark.parametrize("flag", ["--node", "--workload"])
def test_what_the_user_typed_cannot_change_a_filter_or_a_command(tmp_path, flag):
    typed = 'a\\" OR b:"\'; touch hacked; $(touch hacked) `touch hacked`'
    code, script = diagnose(*CONTEXT, flag, typed, "--print-queries")
    stand_in = 'gcloud() { printf "%s\\n" "$3" >>filters; }\n'
    subprocess.run(["sh", "-ec", stand_in + script], cwd=tmp_path, check=True)
    filters = (tmp_path / "filters").read_text().splitlines()
    assert (code, (tmp_path / "hacked").exists(), len(filters)) == (0, False, script.count("\ngcloud "))
    strings = r'"(?:[^"\\]|\\.)*"'
    assert typed in map(json.loads, re.findall(strings, filters[0]))
    assert not any("hacked" in re.sub(strings, "", query) for query in filters)
    assert shlex.split(script, comments=True)[:3] == ["gcloud", "logging", "read"]


def test_printed_queries_that_fail_do_not_look_clean(tmp_path):
    script = diagnose(*CONTEXT, "--node=node-a", "--print-queries")[1]
    (tmp_path / "line").write_text(json.dumps([record(QUIET)]) + "\n")
    stand_in = 'gcloud() { case "$3" in *vbar_control*) return 1;; esac; cat line; }\n'
    subprocess.run(["sh", "-c", stand_in + script], cwd=tmp_path, check=True)
    assert report(tmp_path / "serial-sample.json", tmp_path / "evidence.json")["verdict"] == "inconclusive"
