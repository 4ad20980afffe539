"""What Python and libraries would print goes to the log. Each case needs a process of its own."""

import json
import os
import subprocess
import sys

import pytest

from tpuguard.process.stray_output import StrayOutput

START = """
import asyncio, logging, sys, threading, traceback, warnings
from tpuguard.process.log import Log
log = Log(1, "json")
log.catch_stray_output()
def fail(*_): raise ValueError("the cause" + "\\n" * 3 + "x" * 100_000)
def on_a_thread(work): (thread := threading.Thread(target=work)).start(); thread.join()
def print_traceback():
    try: fail()
    except ValueError: traceback.print_exc()
"""
SOURCES = {
    "thread": "on_a_thread(fail)",
    "finaliser": "type('Object', (), {'__del__': fail})()",
    "asyncio": "loop = asyncio.new_event_loop(); loop.call_soon(fail); loop.stop(); loop.run_forever()",
    "logging": "logging.getLogger('urllib3.connectionpool').warning('the %s', 'cause')",
    "bad logging": "logging.getLogger('grpc').error('the cause %d', 'text')",
    "warning": "warnings.warn('the cause')",
    "print": "on_a_thread(print_traceback)",
    "main thread": "fail()",
}


def run(script, stderr=subprocess.PIPE):
    command = [sys.executable, "-c", f"{START}\n{script}\nlog.close()"]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, text=True, timeout=30)
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


@pytest.mark.parametrize("script", SOURCES.values(), ids=SOURCES)
def test_it_becomes_short_lines_of_the_log(script):
    lines, stderr = run(script)
    assert (stderr, {line["event"] for line in lines}) == ("", {"StrayOutput"})
    assert any("the cause" in line["message"] for line in lines)
    assert max(len(line["message"]) for line in lines) <= 1000


def test_a_flood_is_a_few_lines_and_waits_for_no_standard_error():
    unread, blocked = os.pipe()
    lines, _ = run("for n in range(20_000): logging.error('fault %d', n)", blocked)
    os.close(unread)
    os.close(blocked)
    assert len(lines) == 10


def test_the_commands_own_error_stays_on_standard_error():
    assert run("import click; click.echo('Error: no', err=True)") == ([], "Error: no\n")


def test_one_fault_hides_no_other_and_what_is_left_out_is_counted():
    lines, now = [], [0.0]
    stray = StrayOutput(lambda *line: lines.append(line), lambda: now[0])
    for text in ["first"] * 50 + ["second", "first"]:
        stray.say(text)
    now[0] = 60
    stray.say("first")
    assert lines == [("first", 0), ("second", 49), ("first", 1)]
