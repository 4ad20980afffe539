"""Settings -> the exporter's parts, its servers and its threads."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from tpuguard import __version__
from tpuguard.exporter import checks, prometheus
from tpuguard.exporter.alerts.announcer import describe_sensor
from tpuguard.exporter.cluster import events
from tpuguard.exporter.directions import directions
from tpuguard.exporter.gateway.sdk import sdk_answer
from tpuguard.exporter.gateway.server import Gateway
from tpuguard.exporter.history.keeper import History
from tpuguard.exporter.http import HttpServer, listen
from tpuguard.exporter.jobs.grouping import group
from tpuguard.exporter.jobs.runtime_source import WORKERS, RuntimeSource
from tpuguard.exporter.judge import Judge
from tpuguard.exporter.routes import Document, Routes, seconds_in
from tpuguard.exporter.sensor_link import SensorLink, SensorView
from tpuguard.exporter.shares import Budgets
from tpuguard.exporter.snapshot import Snapshot, Sources, assemble
from tpuguard.exporter.tls import Certificate
from tpuguard.kube.cluster import Cluster
from tpuguard.model.alerts import INTERNAL_ERROR
from tpuguard.model.latest import Clock
from tpuguard.model.settings import Endpoint, Settings
from tpuguard.model.state import Directions, Hold, Missing, Report
from tpuguard.process.background import STUCK_AFTER, Threads, Work, boot_time
from tpuguard.process.log import Notice, Severity

if TYPE_CHECKING:
    from tpuguard.exporter.cluster.connection import Connection

QUIET_LOOKS = 5
JUDGING = "judging"
JOB_REQUESTS_PER_SECOND = 100


class Exporter:
    """Whoever owns it calls `step` about once a second, and passes `directions` on to the sensor."""

    def __init__(
        self,
        settings: Settings,
        emit: Callable[[Notice], None],
        hear: Callable[[], Report | Missing],
        *,
        clock: Clock = boot_time,
        cluster: Callable[[], Cluster] | None = None,
        on_cluster_news: Callable[[], None] = lambda: None,
        history: History | None = None,
    ) -> None:
        self._settings = settings
        self._emit = emit
        self._clock = clock
        self.threads = Threads()
        self._node_name = settings.node_name or socket.gethostname()
        self._judge = judge = Judge(emit, history or History(clock=clock), clock)
        self.sensor = SensorLink(hear, settings.policy, clock)
        self.kubernetes = self._connect(on_cluster_news)
        self._cluster = cluster or (self.kubernetes.cluster if self.kubernetes else Cluster)
        self.runtime = RuntimeSource(clock, histograms=settings.runtime_histograms)
        has_gateway = settings.gateway_address or settings.gateway_listen
        self.gateway = Gateway(settings, self.snapshot, clock) if has_gateway else None
        documents: dict[str, Document] = {
            "/status": lambda _: self.status(),
            "/history": lambda query: judge.history.document(self._node_name, seconds_in(query, "since")),
            "/doctor": lambda _: checks.of_a_running_agent(self.snapshot()),
            "/sdk": lambda _: sdk_answer(self.snapshot()),
        }
        registry = prometheus.registry(lambda: judge.for_a_scrape(self.snapshot()), self.threads.faults)
        self.routes = Routes(registry, documents, self._not_live, self._not_ready, self.threads.faults)
        self._stepped_at = clock()
        # What the last judgement was made from, and when.
        self._judged: object = None
        self._judged_at = 0.0

    @property
    def stuck(self) -> bool:
        return self._clock() - self._stepped_at > STUCK_AFTER

    def directions(self) -> Directions:
        observe_only = self._settings.observe_only
        return directions(self._cluster(), self._judge.serving, self._clock(), observe_only=observe_only)

    def snapshot(self) -> Snapshot:
        sensor = self.sensor.view()
        return assemble(sensor, self._sources(sensor), self._clock())

    def status(self) -> dict[str, Any]:
        return self._judge.status(self.snapshot())

    def step(self, *, alive: bool = True) -> bool:
        """Returns whether it judged. With `alive` false, the step does not count for the liveness probe."""
        if alive:
            self._stepped_at = self._clock()
        faults = self.threads.faults
        before = faults.current.get(JUDGING)
        with faults.catching(JUDGING):
            return self._judge_any_news()
        self._judged = None
        if not before:
            # It is the judgement that logs alerts, so it cannot log this one.
            alert, message = INTERNAL_ERROR, f"{JUDGING}: {faults.current[JUDGING]}"
            self._emit(
                Notice(alert.name, alert.severity, message, "firing", alert.action, node=self._node_name)
            )
        return True

    def _judge_any_news(self) -> bool:
        sensor, now = self.sensor.view(), self._clock()
        report = sensor.report
        # A judgement costs as much as a look. On a steady host only time can change it.
        news = (
            (sensor.problem, sensor.lasting, report.started_at, report.faults, self.threads.faults.current),
            (report.epoch, report.holds, report.readings.tally.reads, report.details, self.runtime.heard),
            (
                report.scan,
                report.plugin_checksum_errors,
                self._cluster(),
                self.gateway and self.gateway.state,
            ),
        )
        due = any(self._judged_at < each.due <= now for each in self.runtime.heard.values())
        due = due or bool(self._judge.history.record.ledger.waiting)
        if (
            not due
            and news == self._judged
            and now - self._judged_at < QUIET_LOOKS * report.policy.look_period
        ):
            return False
        self._judged, self._judged_at = news, now
        sources = self._sources(sensor)
        asking = not (report.backend.made_up or Hold.PAUSED in report.holds)
        self.runtime.schedule(sources.jobs if asking else (), report.policy)
        self._judge.update(assemble(sensor, sources, now))
        return True

    @contextlib.contextmanager
    def running(self) -> Iterator[Endpoint]:
        """Yields the address that it serves."""
        settings = self._settings
        with contextlib.ExitStack() as stack:
            listener = listen(settings.listen)
            endpoint = Endpoint(*listener.getsockname()[:2])
            stack.callback(HttpServer(listener, self.routes, self._certificate()).close)
            job_endpoint = self._serve_jobs(settings.job_listen, stack) if settings.job_listen else None
            if self.gateway:
                self.gateway.start()
                stack.callback(self.gateway.close)
            stack.callback(self.runtime.close)
            stack.callback(self.threads.stop)
            self._announce(endpoint, job_endpoint)
            self.threads.start(self._works())
            yield endpoint

    def _serve_jobs(self, endpoint: Endpoint, stack: contextlib.ExitStack) -> Endpoint:
        listener = listen(endpoint, "--job-listen")
        budgets = Budgets(JOB_REQUESTS_PER_SECOND, JOB_REQUESTS_PER_SECOND, self._clock)
        stack.callback(HttpServer(listener, self.routes.for_jobs, None, budgets).close)
        return Endpoint(*listener.getsockname()[:2])

    def _connect(self, on_news: Callable[[], None]) -> "Connection | None":
        settings = self._settings
        if settings.no_kubernetes or not settings.node_name:
            return None
        # Its client takes 20 MiB, which an agent outside a cluster need not pay.
        from tpuguard.exporter.cluster.connection import Connection

        return Connection(settings, settings.node_name, self._clock, lambda: self.sensor.policy, on_news)

    def _certificate(self) -> Certificate | None:
        certificate, key = self._settings.tls_cert_file, self._settings.tls_key_file
        return Certificate(certificate, key) if certificate and key else None

    def _sources(self, sensor: SensorView) -> Sources:
        cluster = self._cluster()
        return Sources(
            jobs=() if sensor.problem else group(sensor.report, cluster, self._settings),
            heard=self.runtime.heard,
            cluster=cluster,
            node_name=self._node_name,
            bad_link_score=self._settings.bad_link_score,
            faults=self.threads.faults.current,
            observe_only=self._settings.observe_only,
            gateway=self.gateway.state if self.gateway else None,
            zone=self._settings.zone,
            capacity_type=self._settings.capacity_type,
        )

    def _not_live(self) -> str | None:
        return "the loop is stuck" if self.stuck else None

    def _not_ready(self) -> str | None:
        problem = self.sensor.view().problem
        return self._not_live() or (problem and f"the sensor is down: {problem}")

    def _works(self) -> dict[str, Work]:
        works: dict[str, Work] = {f"runtime-{n}": self.runtime.work for n in range(WORKERS)}
        if kubernetes := self.kubernetes:
            works |= {"pods": kubernetes.pods.run, "node": kubernetes.nodes.run}
            works["events"] = lambda: self._write_to_node(kubernetes)
        return works

    def _write_to_node(self, kubernetes: "Connection") -> float:
        if judged := self._judge.latest:
            events.publish(kubernetes.writer, self._settings, *judged)
        return self.sensor.policy.interval / 5

    def _announce(self, endpoint: Endpoint, job_endpoint: Endpoint | None) -> None:
        snapshot = self.snapshot()
        gateway = " and ".join(snapshot.gateway.addresses if snapshot.gateway else ())
        sensor = (
            "Waiting for the sensor" if snapshot.sensor.problem else describe_sensor(snapshot.sensor.report)
        )
        message = (
            f"tpuguard {__version__} serves {endpoint}. {sensor}"
            f"{f', gateway at {gateway}' if gateway else ''}"
            f"{f', /sdk for jobs at {job_endpoint}' if job_endpoint else ''}"
            f"{', observe-only' if snapshot.policy.observe_only else ''}."
        )
        self._judge.announcer.introduced(snapshot.sensor)
        self._emit(Notice("Started", Severity.INFO, message, facts={"half": "exporter"}))
