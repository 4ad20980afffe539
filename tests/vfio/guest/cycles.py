"""Jobs' lives. Their timing comes from a seed, and takes no notice of the readers."""

import contextlib
import os
import select
import signal
import time
from pathlib import Path

from . import job
from .readers import SETTLE
from .view import view

DRIVER = Path("/sys/bus/pci/drivers/vfio-pci")
RUNNING_SECONDS = (1.1, 1.7)
WATCH_PERIOD = 0.015
LONGEST_STEP = 30


def play(address, count, chance):
    """Yields the record of each job."""
    lives = [LIVES[number % len(LIVES)] for number in range(count)]
    chance.shuffle(lives)
    for life in lives:
        # Half of the jobs follow at once, as in a crash loop. After the rest the host may settle.
        time.sleep(chance.choice((0, chance.uniform(0, 2 * SETTLE))))
        cycle = Cycle(address, chance)
        life(cycle)
        cycle.finish()
        yield {"life": life.__name__, "steps": cycle.steps, "errors": cycle.errors}


class Cycle:
    """One job, from its start to its end."""

    def __init__(self, address, chance):
        self._address, self._chance = address, chance
        self.pid, self._socket = job.start(address)
        self.steps, self.errors = [], []
        self._views = None

    def close(self):
        self._open_and_run()
        self._order_step("close")

    def reopen(self):
        self.close()
        self.close()

    def rebind(self):
        self.close()
        self.finish()
        with self._step("rebind"):
            (DRIVER / "unbind").write_text(self._address)
            self._watch_for(0.2)
            (DRIVER / "bind").write_text(self._address)

    def unbind_while_held(self):
        self._open_and_run()
        with self._step("unbind while held"):
            # The write blocks until the job lets go.
            if not (unbinder := os.fork()):
                try:
                    (DRIVER / "unbind").write_text(self._address)
                finally:
                    os._exit(0)
            self._watch_for(0.5)
        self._order_step("close", "close while unbinding")
        self.finish()
        os.waitpid(unbinder, 0)
        (DRIVER / "bind").write_text(self._address)

    def ask_for_reset(self):
        self._open_and_run()
        self._order_step("reset", "requested reset")
        self._order_step("close")

    def kill(self):
        self._open_and_run()
        self._kill_step("kill")

    def kill_large(self):
        self.order("grow")
        self._open_and_run()
        self._kill_step("kill, large")

    def kill_threaded(self):
        self.order("grow")
        self.order("thread")
        self._open_and_run()
        self._kill_step("kill, large with threads")

    def dump_core(self):
        self.order("allow_core")
        self._open_and_run()
        self._kill_step("core dump", signal.SIGSEGV)
        os.unlink("/tmp/core")

    def fork(self):
        """One worker comes and goes, and another dies with the job."""
        self._order_step("open")
        passing, staying = int(self.order("fork")), int(self.order("fork"))
        self._run()
        with self._step("worker leaves"):
            os.kill(passing, signal.SIGKILL)
            self.order("reap")
        with self._step("kill with workers"):
            os.killpg(self.pid, signal.SIGKILL)
            self._watch_until(lambda: _gone(self.pid) and _gone(staying))

    def orphan(self):
        """A worker outlives the job, and becomes the holder."""
        self._order_step("open")
        worker = int(self.order("fork"))
        self._run()
        self._kill_step("parent leaves")
        self.pid = worker
        self._run()
        self._kill_step("kill")

    def finish(self):
        self._socket.close()
        self._watch_until(lambda: _gone(self.pid))

    def order(self, method):
        self._socket.send(method.encode())
        self._watch_until(lambda: select.select([self._socket], [], [], 0)[0])
        answer = self._socket.recv(64).decode()
        assert answer, "the job died"
        if answer.startswith("E"):
            self.errors.append(answer)
        return answer

    def _open_and_run(self):
        self._order_step("open")
        self._run()

    def _run(self):
        time.sleep(self._chance.uniform(*RUNNING_SECONDS))

    def _order_step(self, method, kind=None):
        with self._step(kind or method):
            self.order(method)

    def _kill_step(self, kind, number=signal.SIGKILL):
        with self._step(kind):
            os.kill(self.pid, number)
            self._watch_until(lambda: _gone(self.pid))

    @contextlib.contextmanager
    def _step(self, kind):
        self._views = []
        step = {"kind": kind, "pid": self.pid, "start": time.monotonic(), "views": self._views}
        yield
        self._views = None
        self.steps.append({**step, "end": time.monotonic()})

    def _watch_for(self, seconds):
        end = time.monotonic() + seconds
        self._watch_until(lambda: time.monotonic() > end)

    def _watch_until(self, done):
        deadline = time.monotonic() + LONGEST_STEP
        while not done():
            began = time.monotonic()
            assert began < deadline, "a step is stuck"
            if self._views is not None:
                shown = view(Path("/"), self._address, self.pid)
                self._views.append((began, time.monotonic(), shown))
            time.sleep(WATCH_PERIOD)


def _gone(pid):
    # An orphan is init's to reap.
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, os.WNOHANG)
    return not os.path.exists(f"/proc/{pid}")


LIVES = (
    Cycle.close,
    Cycle.reopen,
    Cycle.rebind,
    Cycle.unbind_while_held,
    Cycle.ask_for_reset,
    Cycle.kill,
    Cycle.kill_large,
    Cycle.kill_threaded,
    Cycle.dump_core,
    Cycle.fork,
    Cycle.orphan,
)
