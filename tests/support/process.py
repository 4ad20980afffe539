import json
import os
import re
import subprocess
import sys
import time
import urllib.request

from tests.support.page import Page

TPUGUARD = [sys.executable, "-m", "tpuguard"]
FAST = ["--interval", "0.2s", "--settle", "0.2s", "--allow-fast-polling"]
LISTEN = ["--listen", "127.0.0.1:0"]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def patched(code):
    """A prefix for an agent's command, which runs this code in its process first."""
    main = "import sys; del sys.argv[:3]; from tpuguard.commands import main; main()"
    return [sys.executable, "-c", f"{code}\n{main}"]


# At the fast pace a value lasts 0.6 s and a read may take 1 s, and a busy machine stalls for longer. This is
# for a test that goes on to use a value that it has waited for, or that needs a read to stay in flight.
PATIENT = patched("from tpuguard.model.state import Policy; Policy.lifetime = Policy.read_timeout = 60.0")


def eventually(check, timeout=30, pause=0.05):
    """The first true result. The time-out only bounds a failure, and measures nothing."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return result


def tpuguard(*arguments, env=None, **options):
    command = [*TPUGUARD, *map(str, arguments)]
    environment = os.environ | (env or {})
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, **options)


class AgentProcess:
    """`tpuguard run`, or one of its halves, as a user starts it."""

    def __init__(self, log_path, arguments, env=None, prefix=(), command="run"):
        has_sensor = command != "exporter" and "TPUGUARD_STATE_DIR" not in (env or {})
        usual = [*(LISTEN if command != "sensor" else ()), *(FAST if has_sensor else ())]
        self._log_path = log_path
        with log_path.open("w") as log:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *prefix, *TPUGUARD, command, *usual, *map(str, arguments)],
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | (env or {}),
                # The kernel would continue a stopped agent in pytest's group if pytest's own parent ended.
                # A signal to that group now misses it, which is why it asks to die with pytest.
                process_group=0,
            )

    def wait_until_started(self):
        started = eventually(lambda: self.log or self.process.poll() is not None)
        if "sensor started" not in started[0]["message"]:
            self.port = int(re.search(r"serves \S+:(\d+)\. ", started[0]["message"])[1])
            self.url = f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return [json.loads(line) for line in self._log_path.read_text().split("\n")[:-1]]

    def alerts(self, name):
        return [line["state"] for line in self.log if line.get("alert") == name]

    def message(self, name):
        return next(line["message"] for line in self.log if line.get("alert") == name)

    def get(self, path, **headers):
        return DIRECT.open(urllib.request.Request(self.url + path, headers=headers), timeout=20)

    @property
    def status(self):
        return json.load(self.get("/status"))

    @property
    def page(self):
        return Page(self.get("/metrics").read().decode())

    def page_when(self, check):
        return eventually(lambda: check(page := self.page) and page)

    def stop(self):
        self.process.kill()
        self.process.wait()


def assert_refused(result, *words):
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert [word for word in words if word not in line] == []
