"""One list-and-watch, kept up for ever."""

import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Generic

from tpuguard.kube import Json
from tpuguard.kube.api import Api, ApiError
from tpuguard.model.latest import Clock, Latest, T

# Bookmarks come about once a minute, so a connection that is silent for this long is probably dead. They also
# stop if nothing of that kind changes in the whole cluster, and only reconnecting tells the two apart.
SILENCE = 150.0
WATCH_SECONDS = (900, 1800)
# A watch that has lasted this long shows that the server is well again.
HEALTHY_AFTER = 30.0
KEPT_DELETED = 32

# The first wait is short, since a lone cut is the usual case. If the server is really away, every agent is
# waiting for it, and the width of the next ones decides how hard the fleet hits it when it is back.
_LONGEST_WAITS = (5, 30, 30, 30, 60)
_FORBIDDEN = 403
_GONE = 410
# What the server answers when our version is from a store that it no longer has.
_TOO_NEW = 504


def _wait(failures: int) -> float:
    return random.uniform(0.5, _LONGEST_WAITS[min(failures, len(_LONGEST_WAITS)) - 1])


def _failure(action: str, status: Json) -> ApiError:
    """A watch that has begun can send no more headers, so its Retry-After is in the event."""
    asked = (status.get("details") or {}).get("retryAfterSeconds") or 0
    message = status.get("message", "the watch failed")
    return ApiError(action, status.get("code", 0), message, retry_after=asked)


class Watch(Generic[T]):
    """Its thread calls `run` again and again. Others read its public values, which are replaced whole."""

    def __init__(
        self,
        api: Api,
        resource: str,
        selector: str,
        parse: Callable[[Json, T | None], T],
        clock: Clock,
        grace: Callable[[], float],
        on_news: Callable[[], None],
    ) -> None:
        """`parse` also gets its own last result for that object. Data outlives contact by `grace`."""
        self._api = api
        self._resource = resource
        self._selector = selector
        self._parse = parse
        self._clock = clock
        self._grace = grace
        self._on_news = on_news
        # Where the next watch resumes. None means that a list must come first.
        self._version: str | None = None
        # Connections in a row that ended early.
        self._failures = 0
        # Once a watch has worked, a refusal is believed only if it lasts.
        self._has_watched = False
        self._forbidden_since: float | None = None
        self.latest: Latest[Mapping[str, T]] | None = None
        self.error: ApiError | None = None
        # The latest objects to be deleted, as they last were. A pod can be gone a moment after its end.
        self.deleted: tuple[T, ...] = ()

    def run(self) -> float:
        """Follow until the connection ends. Returns how long to wait before the next run."""
        began, resuming, asked = self._clock(), self._version is not None, 0.0
        try:
            if self._version is None:
                self.list()
            seconds = random.randint(*WATCH_SECONDS)
            self._watch(seconds)
            if self._clock() - began >= seconds - 1:
                self._failures = 0
                return 0.0
        except ApiError as error:
            # Our own wait comes on top, or every agent that was told the same would return at once.
            asked = error.retry_after
            if error.status in (_GONE, _TOO_NEW):
                self._version = None
            if error.status != _GONE:
                self.error = self._believed(error)
                self._start_expiry()
            elif resuming:
                # This is how a restarted server answers. The fleet needs one wide wait before it lists, and
                # has had none if the server was back in time for the first retry.
                return asked + _wait(2 if self._failures == 1 else 1)
        self._failures = 1 if self._clock() - began >= HEALTHY_AFTER else self._failures + 1
        return asked + _wait(self._failures)

    def _believed(self, error: ApiError) -> ApiError:
        """A server that is starting forbids everything until it has loaded its roles."""
        if error.status != _FORBIDDEN or not self._has_watched:
            return error
        if self._forbidden_since is None:
            self._forbidden_since = self._clock()
        lasting = self._clock() - self._forbidden_since >= HEALTHY_AFTER
        return error if lasting else ApiError(error.action, 0, str(error))

    @property
    def _objects(self) -> Mapping[str, T]:
        return self.latest.value if self.latest else {}

    def list(self) -> None:
        # Version 0 is served from the API server's cache, and costs etcd nothing.
        query = {"fieldSelector": self._selector, "resourceVersion": "0"}
        answer = self._api.request(f"list {self._resource}", "GET", f"/api/v1/{self._resource}", query)
        items = {item["metadata"]["uid"]: item for item in answer["items"]}
        self._publish({uid: self._parse(item, self._objects.get(uid)) for uid, item in items.items()})
        self._version = answer["metadata"]["resourceVersion"]

    def _watch(self, seconds: int) -> None:
        action = f"watch {self._resource}"
        query = {
            "fieldSelector": self._selector,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(self._version),
            "timeoutSeconds": str(seconds),
        }
        with self._api.stream(action, f"/api/v1/{self._resource}", query, SILENCE) as events:
            self.error, self._forbidden_since, self._has_watched = None, None, True
            before = self.latest
            self._publish(self._objects)
            for position, event in enumerate(events):
                item = event["object"]
                if event["type"] == "ERROR":
                    # A watch that opens counts as news, so one that only ever fails must not be resumed.
                    self._version = None
                    if position == 0:
                        self.latest = before
                    raise _failure(action, item)
                objects = dict(self._objects)
                if event["type"] == "DELETED":
                    last = self._parse(item, objects.pop(item["metadata"]["uid"], None))
                    self.deleted = (*self.deleted, last)[-KEPT_DELETED:]
                elif event["type"] != "BOOKMARK":
                    uid = item["metadata"]["uid"]
                    objects[uid] = self._parse(item, objects.get(uid))
                self._publish(objects)
                self._version = item["metadata"]["resourceVersion"]

    def _publish(self, objects: Mapping[str, T]) -> None:
        self.latest = Latest(objects, self._clock(), SILENCE + self._grace())
        self._on_news()

    def _start_expiry(self) -> None:
        if latest := self.latest:
            remaining = self._clock() - latest.time + self._grace()
            self.latest = replace(latest, lifetime=min(latest.lifetime, remaining))
