"""The next step for a fact, as advice and a command that works as pasted. Pure.

What has been deleted cannot be described, so the command for it reads its Events or Cloud Logging.
"""

import json
import shlex
from datetime import timedelta

from tpuguard.model.settings import USUAL_NAMESPACE
from tpuguard.process.log import timestamp
from tpuguard.slice.causes import Step
from tpuguard.slice.fact import Fact
from tpuguard.slice.survey import Event, Host, Pod, Survey


class Steps:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._hosts = {host.node: host for host in survey.hosts}
        self._pods = {pod.name: pod for pod in survey.pods or ()}

    def after(self, fact: Fact) -> str:
        return f"{fact.sign.advice}: {shlex.join(self._command(fact))}"

    def _command(self, fact: Fact) -> list[str]:
        step, host = fact.sign.step, self._hosts.get(fact.node)
        if step is Step.PACKAGE:
            return ["pip", "install", "./job"]
        if step is Step.HEADROOM and host and not host.gone:
            return self._in_context("tpuguard", "headroom", "--node", host.node)
        if step in (Step.LOGS, Step.POD) and (named := fact if fact.pod else self._pod_beside(fact, host)):
            return self._of_a_pod(step, fact, named.namespace, named.pod)
        if (job := self._survey.job) and (step is Step.JOB or not host):
            return self._events(fact, job.name, job.namespace)
        if not host or host.gone or self._survey.from_logs:
            return self._events(fact, fact.node, "default")
        if step in (Step.STATUS, Step.DOCTOR) and host.status:
            has_doctor = step is Step.DOCTOR and any(alert.command for alert in host.status.alerts)
            words = ["kubectl", "tpuguard", "doctor" if has_doctor else "status", host.node]
            # Somebody who may not list pods everywhere would not find an agent in any other namespace.
            if (namespace := host.agent_pod.partition("/")[0]) not in ("", USUAL_NAMESPACE):
                words += ["--agent-namespace", namespace]
            return self._in_context(*words)
        return self._in_context("kubectl", "describe", "node", host.node)

    def _pod_beside(self, fact: Fact, host: Host | None) -> Event | None:
        """An alert does not name the pod that it came from."""
        job = self._survey.job
        events = (e for e in reversed(host.events if host else ()) if e.pod and (not job or e.job == job))
        return next((each for each in events if not fact.onset or each.time <= fact.onset), None)

    def _of_a_pod(self, step: Step, fact: Fact, namespace: str, name: str) -> list[str]:
        pod = self._pods.get(name) or self._unlisted(fact, name)
        host = self._hosts.get(fact.node)
        if step is Step.LOGS and (not pod or (host and host.gone)):
            return self._logging(
                fact, {"resource.labels.namespace_name": namespace, "resource.labels.pod_name": name}
            )
        if not pod:
            return self._events(fact, name, namespace)
        if step is Step.POD:
            return self._in_context("kubectl", "describe", "pod", "--namespace", namespace, name)
        container = ["--container", fact.container] if pod.containers > 1 and fact.container else []
        previous = ["--previous"] * (fact.container in pod.restarted)
        return self._in_context("kubectl", "logs", *container, *previous, "--namespace", namespace, name)

    def _unlisted(self, fact: Fact, name: str) -> Pod | None:
        """Without a job's name no pods are listed, and only one that has chips now is known to exist."""
        host, survey = self._hosts.get(fact.node), self._survey
        has_chips = host and host.status and any(each.workload_pod == name for each in host.status.workloads)
        return Pod(name) if survey.pods is None and (survey.job or has_chips) else None

    def _events(self, fact: Fact, name: str, namespace: str) -> list[str]:
        # Kubernetes keeps an Event for an hour, and GKE also sends it to Cloud Logging.
        if self._survey.from_logs or (fact.onset and self._survey.time - fact.onset > timedelta(minutes=50)):
            return self._logging(fact, {"jsonPayload.involvedObject.name": name})
        selector = f"involvedObject.name={name}"
        return self._in_context(
            "kubectl", "get", "events", "--namespace", namespace, "--field-selector", selector
        )

    def _logging(self, fact: Fact, fields: dict[str, str]) -> list[str]:
        time, around = fact.onset or self._survey.time, timedelta(minutes=10)
        terms = [f"{key}={json.dumps(value)}" for key, value in fields.items()]
        terms += [f'timestamp>="{timestamp(time - around)}"', f'timestamp<="{timestamp(time + around)}"']
        shown = "--format=value(timestamp,textPayload,jsonPayload.message)"
        return ["gcloud", "logging", "read", " ".join(terms), "--order=asc", shown]

    def _in_context(self, *words: str) -> list[str]:
        return [*words, *self._survey.cluster_flags]
