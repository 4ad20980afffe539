"""`kubectl tpuguard` through the real API server, as a user who has only the chart's role."""

import json

from tests.e2e import release
from tests.e2e.kubectl import until
from tests.e2e.oncall import User


def test_an_operator_with_only_the_role_finds_the_host(node, tmp_path):
    oncall, stranger = (User(name, tmp_path) for name in ("oncall", "stranger"))
    agent = release.install(*oncall.slice_role)
    job = node.start_job()
    agent.after_more_reads()

    healthy = oncall.tpuguard("llama")
    assert (healthy.returncode, healthy.stderr) == (0, "")
    assert "JobSet default/llama: 1 of 1 host answered" in healthy.stdout
    assert "No suspect." in healthy.stdout

    refused = stranger.tpuguard("llama")
    assert (refused.returncode, "you lack the permission to list nodes" in refused.stderr) == (3, True)

    job.shell(
        "kill -STOP $(ls -l /proc/[0-9]*/fd/* -d | grep -m1 vfio | grep -o '/proc/[0-9]*' | cut -d/ -f3)"
    )
    until(lambda: agent.alerts("JobStopped"))
    found = oncall.tpuguard("--pool=pool-a", "--output=json", "--bundle", tmp_path / "case.json")
    (suspect,) = json.loads(found.stdout)["suspects"]
    assert (found.returncode, suspect["node"], suspect["findings"][0]["kind"]) == (1, node.name, "JobStopped")
    assert stranger.tpuguard("--from-bundle", tmp_path / "case.json", "--output=json").stdout == found.stdout
