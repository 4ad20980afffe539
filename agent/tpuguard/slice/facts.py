"""What each host's events and status show, as facts. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from tpuguard.model.alerts import ALERTS, UNGUARDED_COLLECTOR, VBAR_AGENT_CRASHED, Role, has_role
from tpuguard.model.events import Kind
from tpuguard.model.job import JobId
from tpuguard.model.old_words import collector_in, is_unguarded
from tpuguard.model.state import Hold
from tpuguard.slice import causes
from tpuguard.slice.causes import Part, Sign
from tpuguard.slice.fact import Fact
from tpuguard.slice.names import stem
from tpuguard.slice.pod_facts import of_pods
from tpuguard.slice.survey import OF_JOB, OF_NODE, Event, Host, Survey
from tpuguard.slice.tenure import given_up_at

# A collector that ended this shortly before a crash was seen may have died of it.
_WITH_THE_CRASH = timedelta(seconds=15)
# A kubelet that restarts is back within this, and its pods run on.
_BRIEF = timedelta(seconds=30)
# Only this form counts. An error may also name the coordinator, which is merely who did not answer.
_NAMED_WORKER = re.compile(r"\bworker '?((?:\d+\.){3}\d+|[a-z0-9][a-z0-9-]*)", re.IGNORECASE)


def facts_of(hosts: Sequence[Host], survey: Survey) -> list[Fact]:
    given_up = given_up_at(hosts, survey.job) if survey.job else {}
    found = [fact for host in hosts for fact in _of_a_host(host, survey, given_up.get(host.node))]
    found += [*of_pods("", survey.events), *_of_the_job(survey.events, found)]
    return [*found, *_named_by_peers(found, survey)]


def _of_a_host(host: Host, survey: Survey, taken_at: datetime | None) -> Iterator[Fact]:
    job = survey.job
    for fact in (
        *_of_the_node(host),
        *_crashes(host, survey),
        *_alerts(host, survey),
        *_silence(host, survey),
    ):
        if not taken_at or (fact.onset and fact.onset < taken_at):
            yield fact
    yield from of_pods(host.node, [event for event in host.events if not job or event.job == job])


def _of_the_job(events: Sequence[Event], others: Sequence[Fact]) -> Iterator[Fact]:
    starts = sorted(f.time for f in others if f.onset and f.sign in (causes.STARTED, causes.OPENED))
    marks = [fact.time for fact in others if fact.pod and fact.onset]
    stopped = not starts and any(fact.sign.part is Part.STOP for fact in others)
    for event in (each for each in events if each.kind == OF_JOB):
        sign = causes.OF_JOBS.get(event.reason, causes.JOB_FAILED)
        # Having no pods now says nothing of a job that has had some.
        if event.reason == causes.NO_PODS and marks:
            continue
        resumed = next((time for time in starts if time >= event.time), None)
        # A queue suspends every job at first.
        had_run = event.already_running or stopped or (marks and min(marks) < event.time)
        if sign is causes.SUSPENDED and not had_run:
            sign = causes.QUEUED
        yield Fact(sign, "", event.message, event.time, resumed, detail=event.reason)


def _of_the_node(host: Host) -> Iterator[Fact]:
    if since := host.not_ready_since:
        text = "Its Node is not ready" + (
            ", and its agent does not answer." if host.agent_pod and not host.status else "."
        )
        yield Fact(causes.NOT_READY, host.node, text, since)
    for trouble in (each for each in host.troubles if each.reason in causes.OF_NODES):
        yield Fact(
            causes.OF_NODES[trouble.reason], host.node, trouble.message, trouble.since, detail=trouble.reason
        )
    events = [event for event in host.events if event.kind == OF_NODE]
    for event in events:
        sign = causes.OF_NODES.get(event.reason)
        if sign is causes.NOT_READY and not since:
            back = next(
                (e.time for e in events if e.reason == causes.NODE_IS_BACK and e.time >= event.time), None
            )
            if back and back - event.time <= _BRIEF:
                sign = causes.BRIEFLY_NOT_READY
            # Every node is not ready for a moment when it is new.
            if sign is causes.NOT_READY or host.events[0].time < event.time:
                yield Fact(sign, host.node, event.message, event.time - causes.LOST_AFTER, back or event.time)
        elif (
            sign
            and sign is not causes.NOT_READY
            and not (sign is causes.CRASH and host.status and not host.gap)
        ):
            yield Fact(sign, host.node, event.message, event.time, event.time)
    holds = [event for event in host.events if event.kind == Kind.HOLD]
    if during := [event.time for event in holds if Hold.MAINTENANCE in event.subject.split()]:
        text = "Google announced maintenance or the termination of this node."
        yield Fact(
            causes.MAINTENANCE,
            host.node,
            text,
            during[0],
            next((e.time for e in holds if e.time > during[-1]), None),
        )


def _silence(host: Host, survey: Survey) -> Iterator[Fact]:
    if host.gone:
        yield Fact(
            causes.NODE_GONE, host.node, "It was one of the job's hosts, and its Node has been deleted."
        )
    elif not (host.status or host.not_ready_since or survey.from_logs) and host.has_chips:
        sign = causes.SILENT if host.agent_pod else causes.NO_AGENT
        yield Fact(sign, host.node, f"Nothing is known of it: {host.problem}")


def _fired_at(age: float | None, now: datetime) -> datetime | None:
    return None if age is None else now - timedelta(seconds=age)


def _crashes(host: Host, survey: Survey) -> Iterator[Fact]:
    crashes = [event for event in host.events if event.kind == Kind.VBAR_AGENT_CRASH]
    for event in crashes:
        used, limit = event.memory_bytes or 0, event.memory_limit_bytes
        starved = event.reason == "OOMKilled" or bool(limit and used > 0.8 * limit)
        sign = causes.CRASH_FOR_MEMORY if starved else causes.CRASH
        fact = Fact(sign, host.node, event.message, event.earliest or event.time, event.time)
        if words := event.detail or _unguarded_at(host, event.time):
            more = f" It may also need more memory: tpuguard headroom --node {host.node}" * starved
            fact = replace(
                fact, sign=causes.RACE, text=f"{event.message} {words}{more}", detail=collector_in(words)
            )
        yield fact
    for alert in host.status.alerts if host.status and not crashes else ():
        if alert.alert == VBAR_AGENT_CRASHED.name and alert.active:
            yield Fact(causes.CRASH, host.node, alert.message, _fired_at(alert.age_seconds, survey.time))


def _unguarded_at(host: Host, time: datetime) -> str:
    """An agent of 0.2 does not say so with the crash."""
    words = ""
    for event in (each for each in host.events if each.time <= time + _WITH_THE_CRASH):
        is_about_one = event.subject == UNGUARDED_COLLECTOR.name
        if event.kind == Kind.ALERT and is_about_one:
            words = event.message
        elif event.kind == Kind.COLLECTOR and is_unguarded(event.message):
            words = words or event.message
        elif is_about_one and event.time < time - _WITH_THE_CRASH:
            words = ""
    later = any(e.kind == Kind.COLLECTOR and e.time > time + _WITH_THE_CRASH for e in host.events)
    running = (each for each in (host.status and host.status.collectors) or () if not (each.guarded or later))
    return words or next((f"The collector ({each.name}) is not guarded." for each in running), "")


def _alerts(host: Host, survey: Survey) -> Iterator[Fact]:
    interval = host.status.agent.interval_seconds if host.status else 30.0

    def fact(
        sign: Sign, text: str, fired: datetime | None, until: datetime | None, job: JobId | None
    ) -> Iterator[Fact]:
        # An alert about a job is no sign for its neighbour. One about the host is.
        if not (survey.job and job and job != survey.job and sign.cause is not causes.HOST):
            delay = timedelta(seconds=min(ALERTS[sign.kind].delay_intervals * interval, 86400))
            yield Fact(sign, host.node, text, fired and fired - delay, until)

    # Each alert of the history that has not resolved yet.
    fired: dict[str, Event] = {}
    met: set[str] = set()
    for event in (
        e for e in host.events if e.subject in causes.OF_ALERTS and not has_role(e.subject, Role.UNSEEING)
    ):
        sign = causes.OF_ALERTS[event.subject]
        if event.kind == Kind.ALERT:
            fired.setdefault(event.subject, event)
        elif began := fired.pop(event.subject, None):
            yield from fact(sign, began.message, began.time, event.time, began.job)
        elif event.subject not in met:
            yield from fact(
                sign, f"It began before --since, and is over: {event.message}", survey.start, event.time, None
            )
        met.add(event.subject)
    for alert in host.status.alerts if host.status else ():
        if has_role(alert.alert, Role.UNSEEING) and alert.active:
            yield Fact(causes.OF_ALERTS[alert.alert], host.node, alert.message)
        # The history outlives an exporter's restart, and an alert's age does not.
        elif (began := fired.pop(alert.alert, None)) or (
            alert.alert in causes.OF_ALERTS and not has_role(alert.alert, Role.UNSEEING)
        ):
            when = began.time if began else _fired_at(alert.age_seconds, survey.time)
            until = None if alert.active else survey.time
            yield from fact(causes.OF_ALERTS[alert.alert], alert.message, when, until, alert.job)
    for began in fired.values():
        until = began.time if host.status else None
        yield from fact(causes.OF_ALERTS[began.subject], began.message, began.time, until, began.job)


def _time(fact: Fact) -> datetime:
    return fact.time


def _named_by_peers(facts: Sequence[Fact], survey: Survey) -> Iterator[Fact]:
    """A worker's error may say which other worker it lost."""
    reports = [f for f in facts if (f.sign.part in (Part.ECHO, Part.ERROR) and f.onset and "orker" in f.text)]
    places: dict[str, list[Fact]] = defaultdict(list)
    for fact in (each for each in facts if reports and each.pod and each.node):
        places[stem(fact.pod)].append(fact)
    nodes = {host.node for host in survey.hosts}
    live = {
        name: pod
        for pod in survey.pods or ()
        for name in (pod.name, stem(pod.name), *pod.aliases)
        if pod.node in nodes
    }
    for report in reports:
        for name in _NAMED_WORKER.findall(report.text)[:1]:
            # A pod of the same name may have run elsewhere in another attempt.
            known = [each for each in places[name] or places[stem(name)] if each.onset]
            before = [each for each in known if each.time <= report.time]
            # Its start may be older than what we know, and then its end says where it ran.
            place = max(before, key=_time) if before else min(known, key=_time, default=None)
            if not place and name in live and survey.job:
                place = Fact(
                    causes.NAMED, live[name].node, "", pod=live[name].name, namespace=survey.job.namespace
                )
            if place and place.node != report.node:
                text = f"The host {report.node} reported: {report.text}"
                yield Fact(
                    causes.NAMED, place.node, text, report.onset, report.onset, place.namespace, place.pod
                )
