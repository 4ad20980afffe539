"""Raising the limits: one node first, each one checked, and none begun after a failure."""

import threading
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from http import HTTPStatus

from tenacity import retry, retry_if_exception, stop_after_attempt

from tpuguard.agents.access import Access, ClusterError
from tpuguard.agents.fan_out import fan_out
from tpuguard.headroom.plan import Action, Step, Targets, VbarPod, parse_pod, plan_pod, size
from tpuguard.kube import Json

_POLL_PERIOD = 0.5


class Outcome(StrEnum):
    RAISED = auto()
    # Between the plan and its turn, it was given enough by someone else.
    UNCHANGED = auto()
    SKIPPED = auto()
    FAILED = auto()
    NOT_TRIED = auto()


@dataclass(frozen=True)
class Result:
    # The node's plan as it was last judged.
    step: Step
    outcome: Outcome
    detail: str = ""


# What becomes of a node whose plan needs no resize.
SETTLED = {Action.NONE: Outcome.UNCHANGED, Action.SKIP: Outcome.SKIPPED}


class _ResizeError(Exception):
    pass


def _is_conflict(error: BaseException) -> bool:
    return isinstance(error, ClusterError) and error.status == HTTPStatus.CONFLICT


class Rollout:
    """One run of --apply.

    `_failed` is set by the first failure: no further resize begins, and those under way are still checked.
    `_abandoned` is set when the caller stops listening, as on an interrupt, and ends those checks too.
    """

    def __init__(self, access: Access, targets: Targets, *, timeout: float, watch_first: float) -> None:
        self._access = access
        self._targets = targets
        self._timeout = timeout
        self._watch_first = watch_first
        self._failed = threading.Event()
        self._abandoned = threading.Event()

    def run(self, steps: Sequence[Step], at_once: int) -> Generator[Result, None, None]:
        # A resize that an earlier run left unfinished has to succeed before another node is touched.
        unfinished = [step for step in steps if step.action is Action.WAIT]
        waiting = [step for step in steps if step.action is Action.RAISE]
        try:
            yield from fan_out(self._try, unfinished, at_once=at_once)
            while waiting:
                yield (first := self._try(waiting.pop(0), self._watch_first))
                if first.outcome is Outcome.RAISED:
                    break
            yield from fan_out(self._try, waiting, at_once=at_once)
        finally:
            self._abandoned.set()

    def _try(self, step: Step, watch: float = 0.0) -> Result:
        if self._failed.is_set() or self._abandoned.is_set():
            return Result(step, Outcome.NOT_TRIED)
        try:
            fresh = self._request(step)
            if fresh.action in SETTLED:
                return Result(fresh, SETTLED[fresh.action], fresh.reason)
            self._confirm(fresh, watch)
        except (ClusterError, _ResizeError) as error:
            self._failed.set()
            return Result(step, Outcome.FAILED, str(error))
        limits = " and ".join(f"{name} to {size(target)}" for name, target in fresh.short)
        return Result(fresh, Outcome.RAISED, f"{limits}, with no restart")

    @retry(retry=retry_if_exception(_is_conflict), stop=stop_after_attempt(5), reraise=True)
    def _request(self, step: Step) -> Step:
        """Judges the pod again, since the plan may be minutes old, and asks for the resize if it is due."""
        assert step.pod
        pod = self._look(step.pod)
        if pod is None:
            return Step(step.node, Action.SKIP, "its pod has been replaced")
        fresh = plan_pod(step.node, pod, self._targets)
        if fresh.action is Action.RAISE:
            spec: dict[str, list[Json]] = {}
            for name, target in fresh.short:
                change = {"name": name, "resources": {"limits": {"memory": size(target)}}}
                spec.setdefault(pod.containers[name].field, []).append(change)
            # With the version, the patch is refused if the pod has changed, and so can never lower a limit.
            patch = {"metadata": {"resourceVersion": pod.resource_version}, "spec": spec}
            action = f"patch pods/resize in the namespace {pod.namespace}"
            self._access.call(action, "PATCH", f"{_path(pod)}/resize", body=patch)
        return fresh

    def _confirm(self, step: Step, watch: float) -> None:
        """Returns once every new limit is in force, and has been for `watch` seconds with no restart."""
        assert step.pod
        before, targets = step.pod, dict(step.short)
        deadline, in_force_at = time.monotonic() + self._timeout, None
        while True:
            pod, now = self._look(before), time.monotonic()
            if pod is None:
                raise _ResizeError(f"the pod {before.namespace}/{before.name} went away during the resize.")
            if restarted := sorted(name for name, *_ in before.runs - pod.runs):
                raise _ResizeError(f"{' and '.join(restarted)} restarted. Check the node's job.")
            if obstacle := pod.obstacle_to(targets):
                raise _ResizeError(f"after the resize was asked for, {obstacle}. Check the node's job.")
            if pod.infeasible:
                raise _ResizeError(f"the kubelet refused the resize: {pod.resizing}.")
            in_force = all((pod.containers[name].limit or 0) >= target for name, target in targets.items())
            if in_force and not pod.resizing:
                in_force_at = in_force_at or now
                if now - in_force_at >= watch:
                    return
            elif now >= deadline:
                raise _ResizeError(
                    f"the resize has not taken effect after {self._timeout:g}s"
                    f"{f' ({pod.resizing})' if pod.resizing else ''}. It still may: run this again to check."
                )
            if self._abandoned.wait(_POLL_PERIOD):
                raise _ResizeError("interrupted.")

    def _look(self, known: VbarPod) -> VbarPod | None:
        """That same pod now, if it is still there."""
        try:
            item = self._access.call(f"get pods in the namespace {known.namespace}", "GET", _path(known))
        except ClusterError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        return parse_pod(item) if item["metadata"]["uid"] == known.uid else None


def _path(pod: VbarPod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
