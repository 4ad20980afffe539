"""Arbitrary histories of looks and reads, checked against the rules restated in plain terms."""

import math
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tpuguard.exporter.sensor_link import SensorView
from tpuguard.exporter.snapshot import Sources, assemble
from tpuguard.model.look import Device, Generation, Holder, Lock, Look, Memory, Sign, VbarAgent
from tpuguard.model.samples import Outcome, ReadError
from tpuguard.model.state import Directions, Policy, Readings, Report
from tpuguard.sensor import gate, readings
from tpuguard.sensor.backends.vbar import VbarBackend, parse_reply
from tpuguard.sim import replies

HELD = Device("", Generation("v6e"), driver="vfio-pci", enable=1, holder=Holder(10, 1, "job", (3,)))
DEVICES = {
    "held": HELD,
    "held by another": replace(HELD, holder=Holder(11, 2, "job", (3,))),
    "reopened": replace(HELD, holder=Holder(10, 1, "job", (4,))),
    "exiting": replace(HELD, holder=Holder(10, 1, "job", (3,), exiting=True)),
    "idle": replace(HELD, enable=0, holder=None, vacant=True),
    "unseen": replace(HELD, holder=None),
    "unbound": replace(HELD, enable=0, holder=None, driver=None),
    "missing": Device("", Generation("v6e"), present=False),
}
TROUBLES = ["blind", "memory", "paused", "silent exporter"]
GOOD = parse_reply(replies.host_metrics(2).SerializeToString())
FAILURES = [Outcome.CHECKSUM, Outcome.INVALID, Outcome.TIMEOUT, Outcome.UNAVAILABLE, Outcome.ERROR]


class GateMachine(RuleBasedStateMachine):
    @initialize(interval=st.sampled_from([10, 30]), settle=st.sampled_from([10, 45]), idle=st.booleans())
    def start(self, interval, settle, idle):
        self.policy = Policy(interval, settle, allow_idle_reads=idle)
        self.now, self.chips, self.trouble, self.vbar_pid = 0.0, ["held", "held"], None, 1
        self.lock, self.sign, self.announced_until = Lock.OURS, None, 0.0
        self.quiet_until = max(interval, settle)
        self.last_end, self.failures, self.good_at, self.corrupt_at = -math.inf, 0, None, None
        self.gate = gate.start(self.host(), self.heard(), self.policy, touches_vbar=True)
        self.readings = Readings()

    def host(self):
        first, second = (replace(DEVICES[kind], address=str(n)) for n, kind in enumerate(self.chips))
        if self.chips[0] == "held by another":
            first = replace(first, holder=replace(first.holder, sign=self.sign))
        if self.chips[1] == "held by another":
            second = replace(second, holder=replace(second.holder, sign=self.sign))
        agent = VbarAgent(self.vbar_pid, 1, Memory(0, 95 if self.trouble == "memory" else 50, 100))
        blindness = "denied" if self.trouble == "blind" else None
        return Look(self.now, (first, second), blindness, agent, self.lock, self.corrupt_at)

    def heard(self):
        age = 3.1 * self.policy.interval if self.trouble == "silent exporter" else 0
        return Directions(time=self.now - age, paused=self.trouble == "paused")

    @property
    def may_read(self):
        return not gate.reasons(self.gate, self.now)

    def look(self, changed=False, wait=0):
        if changed:
            self.quiet_until = max(self.quiet_until, self.now + max(self.policy.settle, wait))
            self.good_at = None
        before, self.gate = self.gate, gate.observe(self.gate, self.host(), self.heard())
        self.readings = readings.after_look(self.readings, before, self.gate)
        report = Report(
            started_at=0,
            policy=self.policy,
            backend=VbarBackend.traits,
            look=self.gate.look,
            readings=self.readings,
        )
        assert self.may_read == self.safe_and_due()
        shown = any(
            sample.number for sample in assemble(SensorView(report, None), Sources(), self.now).samples
        )
        assert shown == (self.good_at is not None and self.now - self.good_at <= 3 * self.policy.interval)

    def safe_and_due(self):
        fine = {"held", "held by another", "reopened"}
        fine |= {"idle", "unseen"} if self.policy.allow_idle_reads else set()
        return (
            set(self.chips) <= fine
            and self.trouble is None
            and self.lock is Lock.OURS
            and not ("held by another" in self.chips and self.sign and self.sign.exiting)
            and self.now >= self.announced_until
            and self.now >= self.quiet_until
            and (self.corrupt_at is None or self.now - self.corrupt_at >= self.policy.settle)
            and self.now - self.last_end >= self.policy.interval * min(2**self.failures, 20)
        )

    @rule(chip=st.integers(0, 1), kind=st.sampled_from(list(DEVICES)))
    def a_chip_changes(self, chip, kind):
        changed, self.chips[chip] = self.chips[chip] != kind, kind
        self.look(changed)

    @rule(trouble=st.sampled_from(TROUBLES))
    def trouble_comes(self, trouble):
        before, self.trouble = self.trouble, trouble
        self.look((before == "blind") != (trouble == "blind"))

    @rule(lock=st.sampled_from(Lock))
    def the_lock_changes_hands(self, lock):
        took_over, self.lock = lock is Lock.OURS and self.lock is not Lock.OURS, lock
        self.look(took_over, self.policy.interval)

    @rule(exiting=st.booleans())
    def a_job_announces(self, exiting):
        self.sign = Sign(exiting, 0 if exiting else 1 + (self.sign.close if self.sign else 0))
        if "held by another" in self.chips and not exiting:
            self.announced_until = self.now + self.policy.settle
        self.look()

    @rule()
    def all_is_mended(self):
        if self.trouble:
            self.trouble_comes(None)
        self.the_lock_changes_hands(Lock.OURS)
        for chip in (0, 1):
            self.a_chip_changes(chip, "held")

    @rule()
    def the_vbar_agent_restarts(self):
        self.vbar_pid += 1
        self.look(changed=True)

    @rule()
    def we_are_stopped_for_a_while(self):
        self.now += 11
        self.look(changed=True)

    @rule(looks=st.integers(1, 40), result=st.sampled_from([None] * 5 + FAILURES), raced=st.booleans())
    def time_passes(self, looks, result, raced):
        for _ in range(looks):
            self.now += 5
            self.look()
            if self.may_read:
                self.read(result, raced)

    def read(self, failure, raced):
        epoch, started = self.gate.epoch, self.now
        self.now += 1
        self.the_vbar_agent_restarts() if raced else self.look()
        attempt = readings.Attempt(epoch, started, self.now, ReadError(failure, "") if failure else GOOD)
        self.readings, outcome = readings.after_read(self.readings, attempt, self.gate, VbarBackend.traits)
        self.gate = gate.after_read(self.gate, outcome, self.now, mended=not self.readings.failure, jitter=0)
        self.last_end = self.now
        if failure:
            self.failures += 1
            self.good_at = None if failure in (Outcome.CHECKSUM, Outcome.INVALID) else self.good_at
        elif not raced:
            self.failures, self.good_at = 0, self.now
        self.look()


TestGateMachine = GateMachine.TestCase
TestGateMachine.settings = settings(max_examples=150, stateful_step_count=30)
