"""Who gets which environment when W&B starts a program. tests/real_collectors runs the real W&B."""

import pytest

GATEWAY = "gateway.invalid:10432"
GUARDED = {"VBAR_CONTROL_SERVICE_URL": GATEWAY, "TPUGUARD_JOB_GUARDED": "1", "TPU_SDK_GRPC_TIMEOUT_SEC": "2"}
STARTER = """
import os, subprocess

def environment_of(program, **options):
    output = subprocess.Popen([program], stdout=subprocess.PIPE, text=True, **options).communicate()[0]
    return dict(line.split("=", 1) for line in output.splitlines())
"""


@pytest.fixture
def start(start_job, fake_agent, tmp_path):
    folder = tmp_path / "wandb/sdk/lib/service"
    folder.mkdir(parents=True)
    (folder / "service_process.py").write_text(STARTER)
    (tmp_path / "wandb/cli").mkdir()
    for name in ("leet", "beta_leet"):
        (tmp_path / f"wandb/cli/{name}.py").write_text(STARTER)
    (tmp_path / "wandb-core").symlink_to("/usr/bin/env")

    def start(**variables):
        job = start_job(
            fake_agent.url, path=[tmp_path], **({"TPUGUARD_GATEWAY_ADDRESS": GATEWAY} | variables)
        )
        job.run("import os; own = dict(os.environ); changes = []")
        job.run("sys.addaudithook(lambda e, _: e in ('os.putenv', 'os.unsetenv') and changes.append(e))")
        job.run("from wandb.sdk.lib.service.service_process import environment_of")
        return job

    return start


def test_only_wandb_core_gets_the_gateway(start):
    job = start()
    own = job.value("own")
    assert job.value("environment_of('./wandb-core', env=os.environ)") == own | GUARDED
    assert job.value("environment_of('./wandb-core')") == own | GUARDED
    assert job.value("environment_of('./wandb-core', env={})") == GUARDED
    assert job.value("environment_of('env')") == own
    assert job.run("import subprocess", "subprocess.Popen.__module__") == "subprocess"
    assert (job.value("changes"), job.markers, job.threads) == ([], 0, 1)


@pytest.mark.parametrize("module", ["leet", "beta_leet"])
def test_the_live_monitors_wandb_core_gets_it_too(start, module):
    core = start().run(
        f"from wandb.cli import {module}", f"{module}.environment_of('./wandb-core', env={{}})"
    )
    assert core == GUARDED


@pytest.mark.parametrize(("value", "kept"), [("/proc/version", None), ("/my/libtpu.so", "/my/libtpu.so")])
def test_the_policys_variable_is_undone_and_a_users_is_kept(start, value, kept):
    job = start(WANDB_LIBTPU_PATH=value)
    assert job.value("environment_of('./wandb-core')").get("WANDB_LIBTPU_PATH") == kept
    assert job.value("environment_of('env')")["WANDB_LIBTPU_PATH"] == value


def test_a_users_own_deadline_is_kept(start):
    core = start(TPU_SDK_GRPC_TIMEOUT_SEC="9").value("environment_of('./wandb-core')")
    assert core["TPU_SDK_GRPC_TIMEOUT_SEC"] == "9"


def test_the_gateway_is_exempt_from_a_proxy_that_wandb_keeps(start):
    core = start(https_proxy="http://proxy.invalid", no_proxy="mine").value("environment_of('./wandb-core')")
    assert (core["https_proxy"], core["no_proxy"]) == ("http://proxy.invalid", "mine")
    assert core["no_grpc_proxy"] == "mine,gateway.invalid"


@pytest.mark.parametrize(
    ("kubernetes", "agent", "gateway"),
    [
        ("api.invalid", "http://tpuguard-gateway.tpuguard.svc:10433", "tpuguard-gateway.tpuguard.svc:10432"),
        (None, "http://127.0.0.1:10431", "unix:///run/tpuguard/gateway.sock"),
    ],
)
def test_the_default_addresses(start, kubernetes, agent, gateway):
    """Nothing here connects to them."""
    job = start(KUBERNETES_SERVICE_HOST=kubernetes, TPUGUARD_GATEWAY_ADDRESS=None)
    assert job.value("environment_of('./wandb-core')")["VBAR_CONTROL_SERVICE_URL"] == gateway
    job.run("from tpuguard_job.addresses import agent_url; os.environ['TPUGUARD_AGENT_URL'] = ''")
    assert job.value("agent_url()") == agent


def test_when_it_is_off_wandb_core_is_left_alone(start):
    job = start(TPUGUARD_JOB="off", WANDB_LIBTPU_PATH="/proc/version")
    assert job.value("environment_of('./wandb-core')") == job.value("own")
