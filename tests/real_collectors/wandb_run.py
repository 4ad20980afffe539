"""An offline run of the real W&B client in a job, and what its processes were started with."""

import contextlib
from pathlib import Path

from tests.support.process import eventually

HELPERS = ("wandb-xpu", "wandb-symon")
TENSORCORE = "tpu.0.tensorcoreUtilization"
START = """
import os, libtpu, wandb
os.environ["TPU_LIBRARY_PATH"] = libtpu.get_library_path()
own, changed = dict(os.environ), set()
sys.addaudithook(lambda event, what: event in ("os.putenv", "os.unsetenv") and changed.add(what[0].decode()))
settings = wandb.Settings(
    mode="offline",
    x_disable_stats=not stats,
    x_stats_sampling_interval=1,
    x_stats_buffer_size=100,
    x_stats_coreweave_metadata_base_url="http://127.0.0.1:1",
)
run = wandb.init(settings=settings)
"""


class WandbRun:
    def __init__(self, job, stats):
        self.job = job
        job.run(f"stats = {stats}{START}")

    @property
    def metrics(self):
        return self.job.value(
            "{name: [v for _, v in points] for name, points in run._system_metrics.items()}"
        )

    def samples(self, name, count=1):
        return eventually(lambda: len(found := self.metrics.get(name, [])) >= count and found, 90, 0.3)

    @property
    def environments(self):
        """By program, for the job's descendants down to W&B's helper, which is "helper" in every release."""
        return dict(_environments_below(self.job.process.pid))

    def finish(self):
        self.job.run("run.finish()")
        assert "Traceback" not in self.job.finish()


def _environments_below(pid):
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for child in (thread / "children").read_text().split():
                name = Path(f"/proc/{child}/comm").read_text().strip()
                entries = Path(f"/proc/{child}/environ").read_text().split("\0")[:-1]
                yield "helper" if name in HELPERS else name, dict(entry.split("=", 1) for entry in entries)
                # The stand-in's library starts a process for each read. The real one starts none.
                if name not in HELPERS:
                    yield from _environments_below(child)
