import importlib.util
import shutil
import signal
from pathlib import Path

import pytest

from tests.real_collectors.diagnostics_run import DiagnosticsRun
from tests.real_collectors.releases import PINNED
from tests.real_collectors.wandb_run import WandbRun
from tests.support.needs import need
from tests.support.process import PATIENT
from tpuguard.sim import replies


@pytest.fixture(autouse=True)
def _no_network(either_sdk):
    """It asks for the SDK, so that a test without one skips before it starts an agent."""
    routes = Path("/proc/self/net/route").read_text().splitlines()[1:]
    need(not routes and PINNED.is_dir(), "needs a network of its own: run `make test-collectors`")


@pytest.fixture
def path(either_sdk, release):
    return [*either_sdk, release.folder, PINNED]


@pytest.fixture
def quiet_node(node):
    """The agent reads 25% for its TensorCores. A read at the job's own address gives 79.16% for the first."""
    reply = replies.host_metrics(4)
    for chip in reply.chips:
        chip.metrics[-1].utilization = 25
    node.vbar.reply = reply.SerializeToString()


@pytest.fixture
def agent(quiet_node, run_agent, root):
    agent = run_agent("--gateway-address", f"unix://{root}/gateway.sock", prefix=PATIENT)
    agent.page_when(lambda page: page.tensorcore)
    return agent


@pytest.fixture
def start_on_tpu(start_job, path, root):
    """W&B looks for a TPU in /sys, so it gets the simulated host's."""
    mount = 'mount --bind "$0/sys/bus" /sys/bus && cd "$HOME" && exec "$@"'

    def start(agent_url, prefix=(), **options):
        prefix = [*prefix, "unshare", "--mount", "sh", "-c", mount, root]
        return start_job(agent_url, path=path, prefix=prefix, WANDB_ERROR_REPORTING="false", **options)

    return start


@pytest.fixture
def start_wandb(start_on_tpu):
    return lambda *arguments, stats=True, **options: WandbRun(start_on_tpu(*arguments, **options), stats)


@pytest.fixture
def prepare_diagnostics(start_job, either_sdk, release, path, tmp_path):
    """The release and libtpu share one folder, as in a job's site-packages, since the agent looks there."""
    packages = tmp_path / "site-packages"
    libtpu = (
        either_sdk[0] / "libtpu" if either_sdk else Path(importlib.util.find_spec("libtpu").origin).parent
    )
    shutil.copytree(libtpu, packages / "libtpu", copy_function=_link_or_copy)
    for each in release.folder.glob(f"{release.package}*"):
        (packages / each.name).symlink_to(each)
    # Later releases take libtpu's version from this record. Without one, they load the SDK to look for it.
    (packages / "libtpu-0.dist-info").mkdir()
    (packages / "libtpu-0.dist-info/METADATA").write_text("Name: libtpu\nVersion: 0\n")
    variables = {"JAX_PLATFORMS": "cpu", "TPU_ACCELERATOR_TYPE": "v6e-4"}
    return lambda agent_url, **options: DiagnosticsRun(
        start_job(agent_url, path=[packages, *path], **variables, **options)
    )


def _link_or_copy(source, target):
    """The agent sees through a symbolic link, and the real libtpu is 500 MB."""
    try:
        Path(target).hardlink_to(source)
    except OSError:
        shutil.copy(source, target)


@pytest.fixture(params=[signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def lost_agent(request, agent):
    agent.process.send_signal(request.param)
    return agent
