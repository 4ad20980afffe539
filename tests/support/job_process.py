"""A job's Python process that a test drives, and a server that stands where the agent would."""

import contextlib
import json
import os
import socketserver
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support import libtpu_stand_in
from tests.support.job_python import make_python
from tests.support.needs import need_program, need_sdk
from tests.support.process import eventually
from tpuguard.sim import replies
from tpuguard.sim.server import SimServer
from tpuguard.wire import GET_HOST_METRICS

IMPORT = "from libtpu.sdk import tpumonitoring"
TENSORCORE = ["79.16", "78.16", "77.16", "76.16"]
# It imports neither json nor socket, so that tests can see who does.
DRIVER = """
import sys
for line in sys.stdin:
    statements, expression = eval(line)
    exec(statements)
    print("RESULT", repr(eval(expression)), flush=True)
"""


class JobProcess:
    def __init__(self, command, env, errors):
        self._errors = errors
        with errors.open("w") as stderr:
            self.process = subprocess.Popen(
                command, env=env, cwd=errors.parent, stdin=-1, stdout=-1, stderr=stderr, text=True
            )

    def run(self, statements, expression="None"):
        print(repr((statements, expression)), file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("RESULT "):
                return eval(line.removeprefix("RESULT "))
        pytest.fail(f"the job ended with {self.process.wait()}: {self.errors}")

    def value(self, expression):
        return self.run("", expression)

    def data(self, name="tensorcore_util"):
        return self.run(IMPORT, f"tpumonitoring.get_metric({name!r}).data()")

    def description(self):
        return self.run(IMPORT, "tpumonitoring.get_metric('hbm_util').description()")

    def wait_for_reason(self, text):
        eventually(lambda: text in self.description())
        assert self.data() == []

    def finish(self):
        """Let it exit by itself, and return what it wrote to standard error."""
        self.process.stdin.close()
        assert self.process.wait(60) == 0, self.errors
        return self.errors

    @property
    def errors(self):
        return self._errors.read_text()

    @property
    def threads(self):
        return len(os.listdir(f"/proc/{self.process.pid}/task"))

    @property
    def markers(self):
        links = []
        for descriptor in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                links.append(os.readlink(descriptor))
        return links.count("/memfd:tpuguard-job (deleted)")

    def close(self):
        with self.process:
            self.process.kill()


def page(rows=TENSORCORE, **changes):
    body = {"version": 1, "metrics": {"tensorcore_util": rows}, "reason": None} | changes
    return b"HTTP/1.1 200 OK\r\n\r\n" + json.dumps(body).encode()


class FakeAgent(socketserver.ThreadingTCPServer):
    """Answers with `reply`, which is bytes or a function of the connection, and keeps each request."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.reply, self.requests, self.closed = page(), [], threading.Event()
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, connection, _):
        with contextlib.suppress(OSError):
            # A test may change the reply as soon as it sees the request.
            request, reply = connection.recv(4096), self.reply
            self.requests.append(request)
            reply(connection) if callable(reply) else connection.sendall(reply)

    def hang(self, _connection):
        self.closed.wait()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class JobVbar:
    """The vBAR agent at the job's own address. The agent reads another, so every read here is a job's."""

    def __init__(self, root):
        self.reply, self.reads = replies.host_metrics(4).SerializeToString(), 0
        self.address = f"unix://{root}/job-vbar.sock"
        self.close = SimServer(self.address, {GET_HOST_METRICS: self._read}).close

    def _read(self, _request):
        self.reads += 1
        return self.reply


@pytest.fixture
def job_vbar(root):
    with contextlib.closing(JobVbar(root)) as server:
        yield server


@pytest.fixture
def fake_agent():
    with contextlib.closing(FakeAgent()) as server:
        yield server


@pytest.fixture(scope="session")
def pythons(tmp_path_factory):
    return {
        guarded: make_python(tmp_path_factory.mktemp("venv"), guarded=guarded) for guarded in (True, False)
    }


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    need_program("cc")
    return libtpu_stand_in.build(tmp_path_factory.mktemp("stand_in"))


@pytest.fixture(scope="session")
def resolver(tmp_path_factory):
    """For LD_PRELOAD, so that no test asks a real resolver."""
    need_program("cc")
    library, source = (
        tmp_path_factory.mktemp("resolver") / "resolver.so",
        Path(__file__).with_name("resolver.c"),
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-Werror", source, "-o", library], check=True)
    return str(library)


@pytest.fixture(params=["stand-in", "real SDK"])
def either_sdk(request):
    """The folders to put on the job's path."""
    if request.param == "stand-in":
        return [request.getfixturevalue("stand_in")]
    need_sdk()
    return []


@pytest.fixture
def start_job(pythons, stand_in, job_vbar, root, tmp_path):
    """Starts jobs whose every address is the test's own. A variable that is None is left out."""
    with contextlib.ExitStack() as stack:
        jobs = []

        def start(
            agent_url, *, guarded=True, path=(stand_in,), prefix=(), arguments=("-c", DRIVER), **variables
        ):
            env = {
                "PATH": os.environ["PATH"],
                "HOME": str(tmp_path),
                "PYTHONPATH": os.pathsep.join(map(str, path)),
                "TPU_SKIP_MDS_QUERY": "1",
                "TPU_LOG_DIR": "disabled",
                "VBAR_CONTROL_SERVICE_URL": job_vbar.address,
                "TPUGUARD_AGENT_URL": agent_url,
                "TPUGUARD_GATEWAY_ADDRESS": f"unix://{root}/gateway.sock",
            } | variables
            env = {name: value for name, value in env.items() if value is not None}
            jobs.append(
                JobProcess([*prefix, pythons[guarded], *arguments], env, tmp_path / f"job{len(jobs)}.log")
            )
            stack.callback(jobs[-1].close)
            return jobs[-1]

        yield start
