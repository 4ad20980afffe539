"""The agent's latest answer. A call asks again only when that has expired."""

import time

from tpuguard_job.addresses import agent_url
from tpuguard_job.client import Client, Metrics, NoAnswerError

MAX_AGE_SECONDS = 1.0
# The rest of the promised 50 ms is for getting a core and the GIL back.
MAX_WAIT_SECONDS = 0.03
# Each failure in a row is kept for twice as long, up to this. A hung agent so costs a job 0.3% of its time.
LONGEST_PAUSE_SECONDS = 10.0


class Latest:
    """`_answer` is replaced whole: when it expires, the metrics, and why there are none."""

    def __init__(self) -> None:
        self._client = Client()
        self._answer: tuple[float, Metrics, str | None] = (float("-inf"), {}, None)
        self._pause = 0.0

    def rows_and_reason(self, name: str) -> tuple[list[str], str | None]:
        expires_at, metrics, reason = self._answer
        if (now := time.monotonic()) >= expires_at:
            url = agent_url()
            try:
                metrics, reason = self._client.ask(url, MAX_WAIT_SECONDS)
                self._pause = 0.0
            except NoAnswerError as error:
                metrics, reason = {}, f"{url}: {error}"
                self._pause = min(2 * self._pause or MAX_AGE_SECONDS, LONGEST_PAUSE_SECONDS)
            self._answer = now + (self._pause or MAX_AGE_SECONDS), metrics, reason
        return metrics.get(name, []), reason


LATEST = Latest()
