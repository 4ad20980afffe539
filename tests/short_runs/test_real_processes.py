"""Trials of the benchmarks that start real agents. They show that each can measure, and judge no figure."""

import contextlib
import subprocess
import sys

import pytest

from benchmarks import flood, footprint
from benchmarks.memory import proportional_mib, resident_mib
from benchmarks.processes import isolated, result_of, start
from tests.support.needs import need_namespaces, need_program, need_root

SHARE_64_MIB = """
import os
shared = b"x" * (64 << 20)
if child := os.fork():
    print(child, flush=True)
os.read(0, 1)
"""


@pytest.fixture(autouse=True)
def _namespaces():
    need_root()
    need_program("ip")
    need_namespaces("--pid", "--fork", "--net")


def test_the_flood_reaches_both_forms_and_their_reads_are_timed_under_each_load():
    result = flood.measure(rounds=1, seconds=1.5)
    reads = {(form, load): count for form, load, count, *_ in result["delays"]}
    assert len(reads) == 8
    assert all(reads.values())
    assert [form for form, *rates in result["rates"] if any(rates)] == [flood.SPLIT, flood.RUN]


def test_the_footprint_is_taken_of_run_and_of_both_halves_while_they_serve_values():
    costs = result_of(isolated(footprint.__name__, 10, "busy", "trial"), 90)
    assert {"sensor: look", "exporter: alerts"} <= set(costs.pop("threads"))
    assert set(costs) == {"run", "sensor", "exporter"}
    assert all(cpu > 0 and mib > 0 for cpu, mib in costs.values())


def test_memory_is_divided_only_among_the_processes_that_are_named():
    with contextlib.ExitStack() as stack:
        parent = start(
            stack, sys.executable, "-c", SHARE_64_MIB, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        stack.enter_context(parent.stdin)
        child = int(stack.enter_context(parent.stdout).readline())
        (alone,) = proportional_mib([parent.pid])
        assert alone == pytest.approx(resident_mib(parent.pid), abs=2)
        assert sum(proportional_mib([parent.pid, child])) == pytest.approx(alone, abs=4)
