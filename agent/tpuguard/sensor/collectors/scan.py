"""The background search for other collectors.

A process is examined when it is new, and again only if it has a new name or more code, as on loading a
library. One that has a chip open is left alone until it is a settled holder, and is examined ever more rarely
after that: a reader inside its `maps` slows it, and inherits its teardown if it dies.
"""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from tpuguard.model.collectors import (
    ADDRESS_VARIABLE,
    MARKER_LINK,
    MARKER_VARIABLE,
    MAX_COLLECTORS,
    NO_LIBRARY,
    SKIP_VARIABLE,
    SKIP_VARIABLE_SINCE,
    WANDB_LIBRARY_VARIABLE,
    Collector,
    Guard,
    Kind,
    Scan,
    inline_address,
    known_poller,
    programs,
)
from tpuguard.model.look import Holder
from tpuguard.model.settings import VBAR_PORT
from tpuguard.model.signatures import SYSTEM_NAMES
from tpuguard.sensor.host import process_memory
from tpuguard.sensor.host.census import Census
from tpuguard.sensor.host.openers import device_descriptors
from tpuguard.sensor.host.procfs import PF_FORKNOEXEC, PF_KTHREAD, VANISHED, Process, Procfs

_OUR_CHILD = "libtpu_child.py"
_ONLY_TALK = {"--help", "--version"}
_DATADOG_NAMES = ("agent", "datadog-agent")
_ML_DIAGNOSTICS = "google_cloud_mldiagnostics"
_ML_DIAGNOSTICS_RECORD = re.compile(rf"{_ML_DIAGNOSTICS}-(\d{{1,4}})\.(\d{{1,4}})\.(\d{{1,4}})\D.*dist-info")
# The process chooses the folder that is listed. No real site-packages has this many entries.
_MOST_PACKAGES = 10_000
_VARIABLES = (ADDRESS_VARIABLE, SKIP_VARIABLE, MARKER_VARIABLE, WANDB_LIBRARY_VARIABLE)
# Far less than the SDK, and more than a program that compiles as it runs adds at a time.
_LIBRARY_BYTES = 256 * 1024
_LONGEST_PAUSE_INTERVALS = 20
# A Python may import the SDK at any time, so this many are checked at every scan.
_WATCHED_PYTHONS = 256

_LONGEST_ADDRESS = 300
# Enough for the first few controllers of cgroup v1, each of which names the pod.
_LONGEST_CGROUP = 1024


@dataclass(frozen=True, slots=True)
class _Verdict:
    process: Process
    collector: Collector | None
    # Its code's size when it was examined, if procfs said.
    code: int | None = None
    # As a holder: how often it has been examined, and when it may be again.
    examinations: int = 0
    not_before: float = 0.0


class CollectorScan:
    """It keeps a verdict for each process examined, and the pids that it was not allowed to examine."""

    def __init__(self, procfs: Procfs, interval: float) -> None:
        self._procfs = procfs
        self._interval = interval
        self._census = Census(procfs, interval)
        self._verdicts: dict[int, _Verdict] = {}
        self._denied: set[int] = set()

    def scan(self, now: float, settled: tuple[Holder, ...]) -> Scan:
        census, holders = self._census, {holder.identity for holder in settled}
        pids = census.everyone(now) if census.everyone_due(now) else census.newcomers(now)
        pids |= {pid for pid, verdict in self._verdicts.items() if verdict.collector}
        pids |= {pid for pid, _ in holders}
        pythons = (
            pid for pid, verdict in self._verdicts.items() if verdict.process.name.startswith("python")
        )
        pids.update(sorted(pythons)[-_WATCHED_PYTHONS:])
        self._verdicts = {pid: verdict for pid, verdict in self._verdicts.items() if pid in census}
        self._denied = {pid for pid in self._denied - pids if pid in census}
        for pid in pids:
            before = self._verdicts.pop(pid, None)
            try:
                if verdict := self._judge(pid, before, holders, now):
                    self._verdicts[pid] = verdict
            except VANISHED:
                continue
            except OSError:
                self._denied.add(pid)
        _pass_guards_to_watch(self._verdicts)
        found = tuple(_without_copies(self._verdicts))
        return Scan(found[:MAX_COLLECTORS], len(census), len(self._denied), len(found) > MAX_COLLECTORS)

    def _judge(
        self, pid: int, before: _Verdict | None, holders: set[tuple[int, int]], now: float
    ) -> _Verdict | None:
        process = self._procfs.process(pid)
        # GKE's own programs cannot be moved or switched off, so naming them would only be noise.
        if not process or process.dying or process.flags & PF_KTHREAD or process.name in SYSTEM_NAMES:
            return None
        if before and before.process.start_time != process.start_time:
            before = None
        holds = (pid, process.start_time) in holders
        known = before.collector if before else None
        if before and not (holds or known or _changed(before.process, process)):
            return before
        # A poller that a job starts may inherit its descriptors, and is still no job.
        job_like = holds or (not known_poller(process.name, ()) and device_descriptors(self._procfs, pid))
        if job_like and before and known:
            return replace(before, collector=self._with_marker(replace(known, holds_chips=True)))
        if job_like and not holds:
            return None
        if before and holds and now < before.not_before:
            return before
        code = self._procfs.code_size(pid)
        if before and not _needs_examining(before, process, code, holds=holds):
            return replace(before, process=process, collector=known and self._with_marker(known))
        collector = self._examine(process)
        collector = collector and self._with_marker(replace(collector, holds_chips=holds))
        earlier = before.examinations if before else 0
        pause = min(2 ** min(earlier, 8), _LONGEST_PAUSE_INTERVALS) * self._interval
        return _Verdict(process, collector, code, earlier + holds, now + pause * holds)

    def _with_marker(self, collector: Collector) -> Collector:
        if collector.guard or collector.kind in (Kind.WANDB, Kind.DATADOG):
            return collector
        marked = any(link == MARKER_LINK for _, link in self._procfs.links(collector.pid))
        return replace(collector, guard=Guard.PACKAGE) if marked else collector

    def _examine(self, process: Process) -> Collector | None:
        procfs, pid = self._procfs, process.pid
        arguments = process_memory.arguments(procfs, pid)
        poller = known_poller(process.name, arguments)
        # Any other program may mean something else by these words, as in: train.py --version 2.
        if _OUR_CHILD in programs(arguments) or (poller and _ONLY_TALK & set(" ".join(arguments).split())):
            return None
        # Read only if some question needs it, and then once for them all.
        environment = functools.cache(lambda: process_memory.variables(procfs, pid, _VARIABLES))
        program = poller or self._datadog(process)
        kind, release = (program, ()) if program else self._sdk(pid, environment)
        if kind is None:
            return None
        address = inline_address(arguments) or environment()[ADDRESS_VARIABLE]
        # The process chooses this text. No real address is this long.
        if len(address) > _LONGEST_ADDRESS:
            address = ""
        guard = _wandb_guard(environment()) if kind is Kind.WANDB else None
        cgroup = procfs.cgroup(pid)[:_LONGEST_CGROUP]
        return Collector(kind, pid, process.name, cgroup, address, guard=guard, release=release)

    def _datadog(self, process: Process) -> Kind | None:
        """Its TPU check reads vBAR only outside GKE, and then keeps a connection open."""
        if process.name not in _DATADOG_NAMES or "datadog" not in self._procfs.executable(process.pid):
            return None
        return Kind.DATADOG if self._procfs.connected_to(process.pid, VBAR_PORT) else None

    def _sdk(
        self, pid: int, environment: Callable[[], Mapping[str, str]]
    ) -> tuple[Kind | None, tuple[int, ...]]:
        """Who has probably loaded the SDK, if it is loaded, and the release if that is ML Diagnostics."""
        folder = process_memory.sdk_folder(self._procfs, pid)
        if folder is None:
            return None, ()
        packages = f"{self._procfs.folder}/{pid}/root{folder}"
        if not os.path.isdir(f"{packages}/{_ML_DIAGNOSTICS}"):
            return Kind.SDK, ()
        release = _ml_diagnostics_release(packages)
        if release >= SKIP_VARIABLE_SINCE and environment()[SKIP_VARIABLE].lower() == "true":
            return Kind.SDK, ()
        return Kind.ML_DIAGNOSTICS, release


def _ml_diagnostics_release(packages: str) -> tuple[int, ...]:
    """The installer's record names it. With two records, as `pip --target` can leave, it is unknown."""
    try:
        with os.scandir(packages) as entries:
            names = [entry.name for entry in itertools.islice(entries, _MOST_PACKAGES)]
    except OSError:
        return ()
    records = [match for name in names if (match := _ML_DIAGNOSTICS_RECORD.fullmatch(name))]
    return tuple(map(int, records[0].groups())) if len(records) == 1 else ()


def _wandb_guard(environment: Mapping[str, str]) -> Guard | None:
    if environment[MARKER_VARIABLE]:
        return Guard.PACKAGE
    return Guard.VARIABLE if environment[WANDB_LIBRARY_VARIABLE] == NO_LIBRARY else None


def _needs_examining(before: _Verdict, process: Process, code: int | None, *, holds: bool) -> bool:
    if code is not None and before.code is not None and abs(code - before.code) >= _LIBRARY_BYTES:
        return True
    return not holds and (process.name != before.process.name or process.name in _DATADOG_NAMES)


def _changed(before: Process, after: Process) -> bool:
    return (before.name, before.size) != (after.name, after.size) or after.name in _DATADOG_NAMES


def _without_copies(verdicts: Mapping[int, _Verdict]) -> Iterator[Collector]:
    """A forked worker has what its parent had loaded, but not its threads. watch stands for its child."""
    for _, verdict in sorted(verdicts.items()):
        parent = verdicts.get(verdict.process.parent)
        forked = verdict.process.flags & PF_FORKNOEXEC
        copy = forked and parent and parent.collector
        if verdict.collector and not copy and not _watch_above(verdict, verdicts):
            yield verdict.collector


def _watch_above(verdict: _Verdict, verdicts: Mapping[int, _Verdict]) -> _Verdict | None:
    """The watch that runs it, which does so through a fork of itself and then a shell."""
    found = None
    for _ in range(3):
        if (parent := verdicts.get(verdict.process.parent)) is None:
            break
        verdict = parent
        if parent.collector and parent.process.name == "watch":
            found = parent
    return found


def _pass_guards_to_watch(verdicts: dict[int, _Verdict]) -> None:
    """watch is no Python, and has no marker. It keeps that of a run, since most scans fall between runs."""
    for verdict in tuple(verdicts.values()):
        guard = verdict.collector and verdict.collector.guard
        if guard and (watch := _watch_above(verdict, verdicts)) and watch.collector:
            verdicts[watch.process.pid] = replace(watch, collector=replace(watch.collector, guard=guard))
