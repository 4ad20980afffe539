"""Each part of the gate switched off in turn, against resets that are aimed at the agent's next read."""

import contextlib
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

from benchmarks.readers import CONNECT_SECONDS, Halves, Score, new_life, run_agent
from benchmarks.schedule import EACH_ONCE, Cause
from tpuguard.model.state import Hold
from tpuguard.sensor import gate
from tpuguard.sensor.host import claims
from tpuguard.sensor.host.procfs import Process
from tpuguard.sensor.loop import Loop

Patch = Callable[[], contextlib.AbstractContextManager[Any]]


def _without(*dropped: Hold) -> Patch:
    return lambda: mock.patch.dict(gate.RULES, dict.fromkeys(dropped, lambda _gate, _now: False))


def _without_descriptors() -> contextlib.AbstractContextManager[Any]:
    recheck = claims._rechecked

    def trusting(claim: claims.Claim, device: Any, dropped: bool, seen: claims.Evidence) -> Any:
        return recheck(claim, device, dropped, replace(seen, targets=claim.descriptors))

    return mock.patch.object(claims, "_rechecked", trusting)


def _without_last_look() -> contextlib.AbstractContextManager[Any]:
    attempt = Loop._attempt

    def blindly(loop: Loop) -> Any:
        with mock.patch.object(loop, "_look", return_value=loop.state[0]):
            return attempt(loop)

    return mock.patch.object(Loop, "_attempt", blindly)


def _without_corruption() -> contextlib.AbstractContextManager[Any]:
    observe = gate.observe
    return mock.patch.object(
        gate, "observe", lambda state, look, heard: observe(state, replace(look, corruption_at=None), heard)
    )


MINIMAL = "procfs and the plugin's log: the minimal profile"
PARTS: dict[str, Patch] = {
    "Nothing": contextlib.nullcontext,
    "`settling`": _without(Hold.SETTLING),
    "`idle` and `partly_held`": _without(Hold.IDLE, Hold.PARTLY_HELD),
    "`holder_exiting`": _without(Hold.HOLDER_EXITING),
    "`close_announced`": _without(Hold.CLOSE_ANNOUNCED),
    "`unbound`": _without(Hold.UNBOUND),
    "`pod_changing`": _without(Hold.POD_CHANGING),
    "`maintenance`": _without(Hold.MAINTENANCE),
    "`backoff`": lambda: mock.patch.object(gate, "LONGEST_BACKOFF_INTERVALS", 1),
    "The plugin's log": _without_corruption,
    "The holder's exit flags": lambda: mock.patch.object(Process, "dying", False),
    "The holder's descriptors": _without_descriptors,
    "The look right before the read": _without_last_look,
    MINIMAL: contextlib.nullcontext,
    "The whole gate": _without(*Hold),
}


def aimed(patch: Patch, resets: int, holders: str = "procfs", deck: Sequence[Cause] = EACH_ONCE) -> Score:
    with new_life(seed=2) as life, patch():
        chance = random.Random(3)

        def take_aim(halves: Halves) -> None:
            def aim(lead: float) -> float:
                # Half while the request is in flight, and half from 1 ms to 0.3 s before it leaves.
                leaves = halves.sensor.loop.state[0].not_before + CONNECT_SECONDS
                early = 10 ** chance.uniform(-3, -0.5) if chance.random() < 0.5 else -chance.uniform(0, 0.003)
                return max(0.0, leaves - early - lead - life.time.now())

            life.aim = aim

        script = life.mixed(resets, run_seconds=(65, 70), deck=deck)
        return run_agent(life, script, holders=holders, ask_jobs=False, prepare=take_aim)
