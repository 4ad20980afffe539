"""The agent's latest answer, which the job's own calls keep fresh. It has no thread, and takes no lock.

A call moves on the request that is in flight, or starts one once the answer is a second old. It waits only if
the answer has expired. A failure counts as an answer, so a hung agent costs a frequent caller one wait.
"""

import os
from typing import NamedTuple

from tpuguard_job import _now, _sleep
from tpuguard_job.addresses import agent_url
from tpuguard_job.client import Metrics, NoAnswerError, Request

REFRESH_SECONDS = 1.0
TIMEOUT_SECONDS = 1.0
MAX_AGE_SECONDS = 3.0
# If the wait for a newer one fails, an answer this old still serves. ML Diagnostics calls every 10 s.
LAST_RESORT_SECONDS = 15.0
# The rest of the promised 50 ms is for getting a core and the GIL back.
MAX_WAIT_SECONDS = 0.03


class Answer(NamedTuple):
    asked_at: float
    metrics: Metrics
    reason: str | None

    def older_than(self, seconds: float) -> bool:
        return _now() - self.asked_at > seconds


class Latest:
    """A call takes a request out of `_in_flight` while it works on it, so no two threads ever share one."""

    def __init__(self) -> None:
        self._answer = Answer(float("-inf"), {}, None)
        self._in_flight: list[Request] = []

    def rows_and_reason(self, name: str) -> tuple[list[str], str | None]:
        began = _now()
        try:
            request = self._in_flight.pop()
        except IndexError:
            pass
        else:
            self._follow(request)
        if self._answer.older_than(REFRESH_SECONDS) and not self._in_flight:
            url = agent_url()
            try:
                self._follow(Request(url))
            except NoAnswerError as error:
                self._answer = Answer(began, {}, f"{url}: {error}")
        if (answer := self._answer).asked_at < began - LAST_RESORT_SECONDS:
            return [], "the agent has not answered yet"
        return answer.metrics.get(name, []), answer.reason

    def _follow(self, request: Request) -> None:
        unfinished = False
        try:
            # In a forked child, the reply is the parent's to read.
            if request.pid == os.getpid():
                answer = self._answer_to(request)
                unfinished = answer is None
                if answer and answer.asked_at >= self._answer.asked_at:
                    self._answer = answer
        finally:
            if unfinished:
                self._in_flight.append(request)
            else:
                request.close()

    def _answer_to(self, request: Request) -> Answer | None:
        try:
            while (reply := request.step()) is None:
                if (age := _now() - request.started) < MAX_WAIT_SECONDS and self._answer.older_than(
                    MAX_AGE_SECONDS
                ):
                    _sleep(0.001)
                elif age < TIMEOUT_SECONDS:
                    return None
                else:
                    raise request.give_up()
        except NoAnswerError as error:
            reply = {}, f"{request.url}: {error}"
        return Answer(request.started, *reply)


LATEST = Latest()
