"""A job with no variable of ours finds the agent. The two have their own network, /run and /etc/hosts."""

import pytest

from tests.real_collectors.releases import WANDB, pinned_release
from tests.real_collectors.wandb_run import TENSORCORE
from tests.support.process import PATIENT, eventually

ISOLATE = """ip link set lo up && mount --bind "$0" /etc/hosts &&
mount -t tmpfs tmpfs /run && mkdir /run/tpuguard && exec "$@"
"""
ON_A_HOST = ["--listen=127.0.0.1:10431", "--gateway-address=unix:///run/tpuguard/gateway.sock"], {}
# Nothing listens at the proxy's address, so values arrive only if they go around it.
IN_A_POD = (
    ["--job-listen=127.0.0.2:10433", "--gateway-listen=127.0.0.2:10432"],
    {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "http_proxy": "http://127.0.0.1:1"},
)


@pinned_release(WANDB)
@pytest.mark.parametrize(("flags", "variables"), [ON_A_HOST, IN_A_POD], ids=["host", "pod"])
def test_the_sdk_and_wandb_get_values(
    quiet_node, run_agent, start_wandb, job_vbar, tmp_path, flags, variables
):
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 localhost\n127.0.0.2 tpuguard-gateway.tpuguard.svc\n")
    agent = run_agent(*flags, prefix=["unshare", "--net", "--mount", "sh", "-c", ISOLATE, hosts, *PATIENT])
    beside_it = ["nsenter", f"--target={agent.process.pid}", "--net", "--mount"]
    run = start_wandb(None, beside_it, TPUGUARD_GATEWAY_ADDRESS=None, **variables)
    assert eventually(run.job.data) == ["25.00"] * 4
    assert run.samples(TENSORCORE)[0] == 25
    run.finish()
    assert job_vbar.reads == 0
