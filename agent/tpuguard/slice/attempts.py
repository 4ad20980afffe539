"""A job's facts, split at each restart. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tpuguard.slice import causes
from tpuguard.slice.causes import Part
from tpuguard.slice.fact import ALWAYS, NEVER, Fact
from tpuguard.slice.names import stem
from tpuguard.slice.survey import Host

# Each of these shows that a pod has come to a host.
ARRIVALS = (causes.STARTED, causes.OPENED, causes.PENDING, causes.BLOCKED, causes.INIT_FAILED, causes.REFUSED)
# The last host to leave one attempt may do so this long after the next has begun.
_LATE_LEAVER = timedelta(seconds=60)


@dataclass
class Attempt:
    start: datetime = ALWAYS
    end: datetime = NEVER
    # Those that began in it, oldest first.
    facts: list[Fact] = field(default_factory=list)
    # The nodes on which a pod has arrived, and those that have been left since, with their pods' stems.
    came: set[str] = field(default_factory=set)
    left: dict[str, str] = field(default_factory=dict)


def is_an_end(fact: Fact) -> bool:
    """Whether a pod, or a process that had chips, stopped running."""
    if fact.sign in (causes.ENDED, causes.COMPLETED) or fact.sign.part is Part.ERROR:
        return bool(fact.node)
    return (
        bool(fact.node and fact.pod)
        and (fact.sign.hurts or fact.sign is causes.REBOOTED)
        and fact.sign is not causes.REFUSED
    )


def _most_have_left(attempt: Attempt, size: int) -> bool:
    left = len(attempt.left)
    # If its start is older than what we know, all of the hosts are taken to have been part of it.
    if not attempt.came:
        return left > size / 2
    # The first test only spares the second, which would take a pass over every host for each arrival.
    return left > len(attempt.came) / 2 and left > len(attempt.came - attempt.left.keys())


def _begins_anew(arrival: Fact, attempt: Attempt, pools: Mapping[str, str], size: int) -> bool:
    if not _most_have_left(attempt, size):
        return False
    has_moved = pools[arrival.node] not in {pools[node] for node in attempt.left}
    replaces_a_pod = bool(arrival.pod) and stem(arrival.pod) in attempt.left.values()
    return has_moved or replaces_a_pod or arrival.node in attempt.left


def _is_a_late_end(fact: Fact, attempt: Attempt) -> bool:
    """Whether it is the last of the attempt before this one."""
    is_early = fact.time - attempt.start <= _LATE_LEAVER and fact.node not in attempt.came
    # A suspension comes before the stops that it causes, so it is never late.
    is_of_an_end = is_an_end(fact) or fact.sign.part in (Part.ECHO, Part.STOP)
    return is_early and is_of_an_end and fact.sign is not causes.SUSPENDED


def attempts_of(facts: Sequence[Fact], hosts: Sequence[Host]) -> list[Attempt]:
    """A new one begins when a pod arrives in the place of an earlier one, after most hosts have been left."""
    pools, found = {host.node: host.pool for host in hosts}, [Attempt()]
    size = sum(host.has_chips for host in hosts)
    for fact in sorted((each for each in facts if each.onset), key=lambda each: each.time):
        now, arrives = found[-1], fact.sign in ARRIVALS and bool(fact.node)
        if arrives and _begins_anew(fact, now, pools, size):
            now.end = fact.time
            found.append(now := Attempt(fact.time))
        elif len(found) > 1 and _is_a_late_end(fact, now):
            now = found[-2]
        now.facts.append(fact)
        if arrives:
            now.came.add(fact.node)
            now.left.pop(fact.node, None)
        elif is_an_end(fact):
            now.left[fact.node] = stem(fact.pod)
    return found
