"""tpuguard-job beside odd agents and in odd jobs. benchmarks/job.py measures how long a call takes."""

import os
import signal
import threading

import pytest

from tests.support.job_process import IMPORT, TENSORCORE, page
from tests.support.process import eventually

OK = b"HTTP/1.1 200 OK\r\n\r\n"
# Every call asks. On a loaded test machine an answer can take longer than a call usually waits.
QUICK = """
import tpuguard_job.latest as latest, tpuguard_job.client as client
latest.REFRESH_SECONDS = latest.MAX_AGE_SECONDS = 0
latest.TIMEOUT_SECONDS = latest.MAX_WAIT_SECONDS = 0.3
"""
# For a test that counts requests or lookups, to which a request that was given up would add.
PATIENT = "latest.MAX_WAIT_SECONDS = 30"
GET = "tpumonitoring.get_metric('tensorcore_util').data()"


@pytest.fixture
def job(fake_agent, start_job):
    job = start_job(fake_agent.url)
    job.run(f"{IMPORT}\n{QUICK}")
    return job


@pytest.fixture
def named_job(fake_agent, start_job, resolver, tmp_path):
    """Its agent has a name, which resolves to what `hosts` holds. `lookups` has a byte for each."""
    hosts, lookups = tmp_path / "hosts", tmp_path / "lookups"
    hosts.write_text("127.0.0.1")
    lookups.touch()
    variables = {"LD_PRELOAD": resolver, "RESOLVER_FILE": str(hosts), "RESOLVER_LOG": str(lookups)}
    job = start_job(f"http://agent.invalid:{fake_agent.port}", **variables)
    job.run(f"{IMPORT}\n{QUICK}")
    job.hosts, job.lookups = hosts, lookups
    return job


def test_a_bad_reply_gives_no_values_and_a_reason(job, fake_agent):
    def endless(connection):
        while True:
            connection.sendall(bytes(65536))

    def drip(connection):
        while not fake_agent.closed.wait(0.002):
            connection.sendall(b" ")

    for reply, reason in [
        (b"", "not 200 OK"),
        (b"HTTP/1.1 429 Too Many Requests\r\n\r\n", "429 Too Many"),
        (b"HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\n\r\n", "302 Found"),
        (b"\x00\x00\x06\x04\xff", "not 200 OK"),
        (OK + b"<html>\xff", "not tpuguard's"),
        (OK + b"[1]", "not tpuguard's"),
        (OK + b"9" * 5000, "not tpuguard's"),
        (page()[:-5], "not tpuguard's"),
        (page(version=2), "upgrade tpuguard-job"),
        (page(metrics=None), "not lists of strings"),
        (page([79.16]), "not lists of strings"),
        (page("79.16"), "not lists of strings"),
        (page([], reason="settling"), "settling"),
        (endless, "over 262144 bytes"),
        (drip, "timed out"),
    ]:
        fake_agent.reply = page(unknown_key=1)
        assert eventually(job.data, pause=0.01) == TENSORCORE
        fake_agent.reply = reply
        job.wait_for_reason(reason)
    assert (job.threads, job.finish()) == (1, "")


@pytest.mark.parametrize("brackets", [64, 250_000])
def test_deep_nesting_overflows_no_stack(named_job, fake_agent, brackets):
    fake_agent.reply = OK + b"[" * brackets
    named_job.run(f"""
import threading
sys.setrecursionlimit(100_000)
threading.stack_size(32 * 1024)
answers = []
thread = threading.Thread(target=lambda: answers.append({GET}))
thread.start()
thread.join()
""")
    assert named_job.value("answers") == [[]]
    named_job.wait_for_reason("not tpuguard's")


def test_an_address_as_people_type_it_and_no_proxy(job, fake_agent):
    place = f"127.0.0.1:{fake_agent.port}"
    job.run(PATIENT)
    job.run(f"import os; os.environ.update(http_proxy='http://{place}', ALL_PROXY='http://{place}')")
    mistakes = ("http://:80", "http://127.0.0.1:port", "127.0.0.1:70000", "http://[::1", "unix:///a", "a b")
    for bad in (f"https://{place}", *mistakes):
        job.run(f"os.environ['TPUGUARD_AGENT_URL'] = {bad!r}")
        job.wait_for_reason(f"{bad}: TPUGUARD_AGENT_URL must look like http://HOST:PORT")
    for number, url in enumerate((place, f" HTTP://{place}/\n", f"http://{place}/sdk")):
        job.run(f"os.environ['TPUGUARD_AGENT_URL'] = {url!r}")
        fake_agent.reply = page(rows := [str(number)])
        eventually(lambda: job.data() == rows)
    assert set(fake_agent.requests) == {f"GET /sdk HTTP/1.0\r\nHost: {place}\r\n\r\n".encode()}
    job.run(f"os.environ['TPUGUARD_AGENT_URL'] = 'http://[::ffff:127.0.0.1]:{fake_agent.port}/under/sdk/'")
    eventually(job.data)
    assert fake_agent.requests[-1].startswith(b"GET /under/sdk HTTP/1.0")


def test_a_hung_lookup_blocks_neither_a_call_nor_the_exit(named_job):
    named_job.hosts.write_text("hang")
    named_job.wait_for_reason("the DNS has not answered")
    assert (eventually(named_job.lookups.read_text), named_job.threads, named_job.finish()) == (".", 2, "")


def test_the_name_is_looked_up_rarely_and_outlives_the_dns(named_job, fake_agent):
    named_job.run(PATIENT)
    named_job.hosts.write_text("")
    named_job.wait_for_reason("cannot look up agent.invalid: Name or service not known")
    assert named_job.lookups.read_text() == "."
    # The server listens on the second address only.
    named_job.hosts.write_text("127.0.0.2 127.0.0.1")
    named_job.run("client.LOOKUP_PAUSE_SECONDS = 0")
    assert [eventually(named_job.data) for _ in range(3)] == [TENSORCORE] * 3
    assert named_job.lookups.read_text() == ".."
    named_job.hosts.write_text("")
    fake_agent.reply = b""
    eventually(lambda: named_job.data() == [] and len(named_job.lookups.read_text()) > 4)
    fake_agent.reply = page(["1.00"])
    eventually(lambda: named_job.data() == ["1.00"])


def test_a_slow_answer_serves_the_next_call_and_expires(job, fake_agent):
    released = threading.Event()
    fake_agent.reply = lambda connection: released.wait() and connection.sendall(page())
    job.run("latest.REFRESH_SECONDS = latest.TIMEOUT_SECONDS = latest.MAX_AGE_SECONDS = 1000")
    assert job.data() == []
    released.set()
    assert eventually(job.data) == TENSORCORE
    assert (job.value(f"{{tuple({GET}) for _ in range(100)}}"), len(fake_agent.requests)) == (
        {tuple(TENSORCORE)},
        1,
    )
    fake_agent.reply = fake_agent.hang
    assert job.run("latest.REFRESH_SECONDS = latest.MAX_AGE_SECONDS = 0", GET) == TENSORCORE
    job.run("latest.LAST_RESORT_SECONDS = 0")
    job.wait_for_reason("has not answered yet")


def test_a_hung_agent_costs_a_frequent_caller_one_wait(job, fake_agent):
    fake_agent.reply = fake_agent.hang
    job.run("latest.MAX_AGE_SECONDS = 1000")
    job.wait_for_reason("timed out")
    job.run("latest._sleep = None")
    eventually(lambda: job.data() == [] and len(fake_agent.requests) > 3)


def test_a_frozen_clock_does_not_make_a_call_wait_for_ever(job, fake_agent):
    fake_agent.reply = fake_agent.hang
    assert job.run("import time; time.monotonic = lambda: 0; time.sleep = None", GET) == []


@pytest.mark.parametrize("caller", ["this thread", "another thread"])
def test_a_job_that_closes_every_descriptor_while_a_request_hangs_keeps_its_own(job, fake_agent, caller):
    fake_agent.reply = fake_agent.hang
    job.run("import os, socket, threading")
    for reopen in ("[open(f'file{n}', 'wb', 0) for n in range(3)]", "socket.socketpair()"):
        asked = len(fake_agent.requests)
        job.run(f"latest.TIMEOUT_SECONDS = 30; thread = threading.Thread(target=lambda: {GET})")
        job.run("thread.run()" if caller == "this thread" else "latest.MAX_WAIT_SECONDS = 30; thread.start()")
        eventually(lambda asked=asked: len(fake_agent.requests) > asked)
        job.run(f"os.closerange(3, 256); mine = {reopen}; [os.write(each.fileno(), b'a') for each in mine]")
        job.run(
            f"thread.ident and thread.join(); latest.TIMEOUT_SECONDS = latest.MAX_WAIT_SECONDS = 0; {GET}"
        )
        job.run("[os.write(each.fileno(), b'b') for each in mine]")
        if "socket" in reopen:
            assert job.value("[each.recv(9) for each in mine]") == [b"ab", b"ab"]
        job.run("[each.close() for each in mine]; latest.MAX_WAIT_SECONDS = 0.3")
    assert (job.value("[open(f'file{n}').read() for n in range(3)]"), job.finish()) == (["ab"] * 3, "")


def test_a_child_forked_during_a_request_leaves_the_reply_to_its_parent(job, fake_agent):
    released = threading.Event()
    fake_agent.reply = lambda connection: released.wait() and connection.sendall(page(["1.00"]))
    job.run("latest.REFRESH_SECONDS = latest.TIMEOUT_SECONDS = latest.MAX_AGE_SECONDS = 1000")
    assert job.data() == []
    eventually(lambda: fake_agent.requests)
    fake_agent.reply = page()
    released.set()
    job.run(f"import os; latest.MAX_WAIT_SECONDS = 30; os.fork() or os._exit({GET} != {TENSORCORE})")
    assert (job.value("os.wait()[1]"), job.data()) == (0, ["1.00"])


def test_no_finalizer_runs_on_a_thread_of_ours(named_job):
    """A child that it started there would have every signal blocked."""
    named_job.run("""
import _thread, gc
places = set()
class Garbage:
    def __init__(self): self.cycle = self
    def __del__(self):
        places.add(_thread.get_ident())
        if gc.isenabled(): Garbage()
Garbage()
gc.set_threshold(1, 1, 1)
client.LOOKUP_PAUSE_SECONDS = 0
""")
    for hosts in ("", "127.0.0.2"):
        named_job.hosts.write_text(hosts)
        named_job.run(f"for _ in range(10): {GET}")
    assert len(named_job.lookups.read_text()) > 10
    assert named_job.run("gc.disable()", "places == {_thread.get_ident()}")


def test_a_child_forked_during_a_lookup_gets_its_own_values(named_job):
    named_job.hosts.write_text("hang")
    assert named_job.data() == []
    named_job.run(f"""
import multiprocessing, os, pathlib
def child():
    pathlib.Path(os.environ['RESOLVER_FILE']).write_text('127.0.0.1')
    latest.MAX_WAIT_SECONDS = 30
    assert {GET} == {TENSORCORE}
process = multiprocessing.get_context('fork').Process(target=child)
process.start()
process.join()
""")
    assert named_job.value("process.exitcode") == 0, named_job.errors


def test_a_process_out_of_threads_or_descriptors_recovers(named_job):
    job = named_job
    job.run("import resource, threading; threading.stack_size(2**60)")
    job.wait_for_reason("can't start new thread")
    job.run("threading.stack_size(0)")
    eventually(job.data)
    job.run("limits = resource.getrlimit(resource.RLIMIT_NOFILE); client.LOOKUP_PAUSE_SECONDS = 1000")
    job.run("resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))")
    job.wait_for_reason("Too many open files")
    job.run("resource.setrlimit(resource.RLIMIT_NOFILE, limits)")
    assert (eventually(job.data), job.finish()) == (TENSORCORE, "")


def test_the_jobs_signals_stay_its_own(named_job):
    named_job.hosts.write_text("hang")
    named_job.data()
    eventually(named_job.lookups.read_text)
    named_job.run("import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])")
    os.kill(named_job.process.pid, signal.SIGTERM)
    assert named_job.value("int(signal.sigwait([signal.SIGTERM]))") == signal.SIGTERM


def test_green_threads_leave_the_jobs_signals_unblocked(fake_agent, start_job, resolver, tmp_path):
    """gevent and eventlet run a new "thread" on the caller's own, whose signal mask it then shares."""
    (hosts := tmp_path / "hosts").write_text("127.0.0.1")
    job = start_job(f"http://agent.invalid:{fake_agent.port}", LD_PRELOAD=resolver, RESOLVER_FILE=str(hosts))
    job.run("import _thread, signal; _thread.start_new_thread = lambda run, arguments: run(*arguments)")
    assert eventually(job.data) == TENSORCORE
    assert job.value("len(signal.pthread_sigmask(signal.SIG_BLOCK, []))") == 0


def test_a_signal_handler_can_call_and_can_raise(named_job):
    named_job.hosts.write_text("hang")
    named_job.run(f"""
import os, pathlib, signal
latest.MAX_WAIT_SECONDS = 1000
def on_alarm(*_):
    pathlib.Path(os.environ['RESOLVER_FILE']).write_text('127.0.0.1')
    raise TimeoutError({GET})
signal.signal(signal.SIGALRM, on_alarm)
signal.setitimer(signal.ITIMER_REAL, 0.2)
try: {GET}
except TimeoutError as error: raised = error.args[0]
""")
    assert named_job.value("raised") == TENSORCORE


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "TimeoutError", "RuntimeError", "ValueError"])
def test_an_exception_at_any_line_of_a_first_call_reaches_the_job_and_spoils_nothing(named_job, error):
    """A trace function raises where a signal handler could."""
    named_job.run(f"""
import itertools
latest.MAX_WAIT_SECONDS = 30
def trace(frame, event, _):
    global left
    if frame.f_code.co_name == '__del__': return None
    left -= 1
    if left == 0: raise {error}('mine')
    return trace
for lines in itertools.count(1):
    client._host.cache_clear()
    latest.LATEST, left, caught = latest.Latest(), lines, False
    sys.settrace(trace)
    try: {GET}
    except {error}: caught = True
    sys.settrace(None)
    assert caught == (left <= 0), lines
    assert {GET} == {TENSORCORE}, lines
    if not caught: break
""")
    assert named_job.value("lines") > 100


def test_a_first_call_at_exit_is_quiet(named_job):
    named_job.run(f"import atexit; atexit.register(lambda: {GET})")
    assert named_job.finish() == ""
