"""A run of Google's real ML Diagnostics SDK in a job, on JAX for the CPU. Its cloud services are mocks."""

from tests.support.process import eventually

PREPARE = """
def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError(f"this test may not look up {arguments[0]}")
sys.addaudithook(refuse_other_hosts)

import inspect
from unittest import mock
import google_cloud_mldiagnostics as diagnostics
from google_cloud_mldiagnostics.clients import control_plane_client, logging_client
from google_cloud_mldiagnostics.core.metrics import MetricsRecorderThread as Sampler
from google_cloud_mldiagnostics.core.metrics import metrics_recorder as recorder
from google_cloud_mldiagnostics.utils import gcp, host_utils, orchestrator_utils

control_plane_client.ControlPlaneClient = mock.MagicMock()
control_plane_client.ControlPlaneClient().create_ml_run.return_value = {"name": "test"}
logging_client.LoggingClient = mock.MagicMock()
gcp.get_instance_region = lambda: "us-central1"
gcp.get_instance_metadata = gcp.get_project_id = host_utils.get_instance_id = lambda *_: "test"
orchestrator_utils.detect_orchestrator = lambda: "GCE"

recorded, record = {}, recorder.record
def note(metric_name, value, **options):
    recorded.setdefault(metric_name, []).append(value)
    record(metric_name, value, **options)
recorder.record = note

sample = Sampler._collect_and_record
kinds = diagnostics.metric_types.MetricType
arguments = set(inspect.signature(diagnostics.machinelearning_run).parameters)
"""


class DiagnosticsRun:
    def __init__(self, job):
        self.job = job
        job.run(PREPARE)

    @property
    def has_switch(self):
        return self.job.value("'log_system_metrics' in arguments")

    def start(self, system_metrics=True):
        """With None, the release's own default applies, as it does in a release that has no such argument."""
        options = (
            {"log_system_metrics": system_metrics} if self.has_switch and system_metrics is not None else {}
        )
        options |= {"name": "test", "run_group": "test", "metrics_record_interval_sec": 0.2}
        self.job.run(f"diagnostics.machinelearning_run(**{options})")
        return self

    def samples(self, enough=any):
        name = "kinds.TPU_TENSORCORE_UTILIZATION.value"
        return eventually(lambda: enough(found := self.job.value(f"recorded.get({name}, [])")) and found)

    def wait_for_rounds(self, count=3):
        """Its thread makes rounds whether or not it has anything to sample."""
        self.job.run(
            "rounds = Sampler._collect_and_record = mock.create_autospec(sample, side_effect=sample)"
        )
        eventually(lambda: self.job.value("rounds.call_count") >= count)
