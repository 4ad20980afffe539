"""The real JAX on the CPU, holding a stand-in for a chip, beside a real agent that reads every 20 ms."""

import contextlib
import time

import pytest

from tests.real_collectors.releases import PINNED
from tests.support.process import eventually
from tests.support.real_chip import real_chip
from tpuguard.sim import replies
from tpuguard.sim.node import gke_socket
from tpuguard.sim.server import SimServer
from tpuguard.wire import GET_HOST_METRICS

# The weak reference is leaked, so that it is still there when a client is destroyed late in the exit.
JOB = """
import ctypes, gc, os, signal, time, weakref
IMPORTS
import jax.extend
signal.signal(signal.SIGINT, signal.default_int_handler)
os.open(NODE, os.O_RDONLY)
assert float(jax.numpy.ones(8).sum()) == 8
def destroyed(_, write=os.write, now=time.monotonic, sleep=time.sleep):
    write(2, b'\\ndestroyed at %f\\n' % now())
    sleep(CLOSE_SECONDS)
watch = weakref.ref(jax.extend.backend.get_backend(), destroyed)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(watch))
"""
ENDINGS = {
    "a normal end": "pass",
    "sys.exit": "sys.exit(3)",
    "an exception": "1 / 0",
    "KeyboardInterrupt": "signal.raise_signal(signal.SIGINT)",
    "clear_backends": "jax.extend.backend.clear_backends(); gc.collect(); os._exit(0)",
}


@pytest.fixture
def reads(root):
    """When each request reached the vBAR agent."""
    times, reply = [], replies.host_metrics(1).SerializeToString()

    def read(_request):
        times.append(time.monotonic())
        return reply

    with contextlib.closing(SimServer(gke_socket(root), {GET_HOST_METRICS: read})):
        yield times


@pytest.fixture
def end_a_job(root, reads, run_agent, start_job, either_sdk):
    """The function that it gives returns the time at which the job's client began to be destroyed."""

    def run(ending, imports="import jax", *, guarded=True, close_seconds=0):
        device, node = real_chip(root)
        job = start_job("127.0.0.1:1", guarded=guarded, path=[*either_sdk, PINNED], JAX_PLATFORMS="cpu")
        code = JOB.replace("IMPORTS", imports).replace("NODE", repr(str(node)))
        job.run(code.replace("CLOSE_SECONDS", str(close_seconds)))
        device.set_enable(1)
        agent = run_agent("--interval", "0.02s", "--settle", "0.02s")
        eventually(lambda: len(reads) > 10)
        assert agent.status["jobs"][0]["announces_close"] is guarded
        print(repr((ENDINGS[ending], "None")), file=job.process.stdin)
        job.process.stdin.close()
        if not close_seconds:
            job.process.wait(60)
        return float(eventually(lambda: job.errors.partition("destroyed at ")[2], 60).split()[0])

    return run


@pytest.fixture
def reads_before_the_close(end_a_job, reads):
    def count(*arguments):
        destroyed = end_a_job(*arguments)
        return sum(destroyed - 0.1 <= each <= destroyed for each in reads)

    return count


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_read_comes_just_before_the_client_is_destroyed(reads_before_the_close, ending):
    assert reads_before_the_close(ending) == 0


@pytest.mark.parametrize("imports", ["import libtpu.sdk, jax", "import jax, libtpu.sdk"])
def test_nor_beside_the_sdk(reads_before_the_close, imports):
    assert reads_before_the_close("a normal end", imports) == 0


@pytest.mark.parametrize("ending", ["a normal end", "clear_backends"])
def test_without_the_package_reads_go_on_into_the_close(end_a_job, reads, ending):
    """The close is drawn out, because a busy machine may make no read in any given tenth of a second."""
    destroyed = end_a_job(ending, guarded=False, close_seconds=600)
    # The first of them could have been on its way already.
    eventually(lambda: sum(each > destroyed for each in reads) > 1)
