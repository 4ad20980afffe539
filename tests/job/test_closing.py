"""tpuguard-job announces a close. The frameworks here are stand-ins with the real ones' order of exit.

real_collectors/test_jax.py has the real JAX, and sensor/test_announcements.py the agent's side.
"""

import json
import signal
from pathlib import Path

import pytest

from tests.support.process import eventually
from tests.support.real_chip import real_chip
from tpuguard.model.look import Sign
from tpuguard.sensor import gate
from tpuguard.sensor.host import announcements
from tpuguard.sensor.host.procfs import Procfs

# Each wait and each close leaves a line with the time, and with the sign that a look would then see. A wait
# is dated from its sign, since the process may lose its core between the two.
WITNESS = """
import json, os, signal, time, tpuguard_job
shown, interrupts = [], []
def memfd_create(*arguments, real=os.memfd_create):
    shown.append(time.monotonic())
    return real(*arguments)
os.memfd_create = memfd_create
def note(what):
    links = [os.path.realpath(f'/proc/self/fd/{n}') for n in (255, 1023, 4095)]
    signs = [link.split(':')[2].split()[0] for link in links if 'tpuguard-job:' in link]
    when = shown[-1] if what == 'wait' else time.monotonic()
    os.write(2, json.dumps([what, when, signs]).encode() + b'\\n')
def sleep(seconds, real=time.sleep):
    if seconds: note('wait')
    if interrupts: signal.raise_signal(interrupts.pop())
    real(seconds)
tpuguard_job._sleep = sleep
# A job's own, such as gevent's, would run the job's code after its end.
time.sleep = None
"""
FRAMEWORKS = {
    "witness.py": WITNESS,
    "jax/__init__.py": "from jax._src.api import clear_backends",
    "jax/_src/xla_bridge.py": "import witness\ndef _clear_backends(): witness.note('close')",
    "jax/_src/api.py": "import atexit\nfrom jax._src import xla_bridge as xb\n"
    "@atexit.register\ndef clear_backends(): xb._clear_backends()",
    "torch_xla/__init__.py": "import atexit, witness\natexit.register(witness.note, 'close')",
    "unknown.py": "import witness\nclass Client:\n def __del__(self, note=witness.note): note('close')\n"
    "client = Client()",
}


@pytest.fixture
def start(start_job, root, tmp_path):
    for name, text in FRAMEWORKS.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    _, node = real_chip(root)

    def start(code, *, chip=True, **options):
        job = start_job("http://127.0.0.1:1", path=[tmp_path], **options)
        job.run(f"import os, witness; node = {str(node)!r}; chip = {chip} and os.open(node, 0)\n{code}")
        return job

    return start


def end(job, code="pass"):
    print(repr((code, "None")), file=job.process.stdin)
    job.process.stdin.close()
    job.process.wait(60)
    return notes(job)


def notes(job):
    return [json.loads(line) for line in job.errors.splitlines() if line.startswith('["')]


def steps(found):
    return [(what, *signs) for what, _, signs in found]


def sign_of(job):
    return announcements.read_sign(Procfs(Path("/")), job.process.pid)


@pytest.mark.parametrize("framework", ["jax", "torch_xla", "unknown"])
@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", 0), ("sys.exit(3)", 3), ("1 / 0", 1), ("raise KeyboardInterrupt", -signal.SIGINT)],
)
def test_every_end_gives_the_sign_and_waits_once_before_the_close(start, framework, ending, status):
    job = start(f"import {framework}")
    wait, close = end(job, ending)
    assert (steps([wait, close]), job.process.returncode) == ([("wait", "exit"), ("close", "exit")], status)
    assert close[1] - wait[1] > gate.OLDEST_LOOK


@pytest.mark.parametrize(
    "code",
    [
        "import jax, torch_xla",
        "import torch_xla, jax",
        "import jax, torch_xla, tpuguard_job; del os.environ['TPUGUARD_JOB']; tpuguard_job.install()",
    ],
)
def test_the_order_of_imports_does_not_matter(start, code):
    job = start(code, TPUGUARD_JOB="off" if "install" in code else None)
    assert steps(end(job)) == [("wait", "exit"), ("close", "exit"), ("close", "exit")]


def test_each_clear_backends_announces_afresh(start):
    job = start("import jax")
    signs = [sign_of(job), *(job.run("jax.clear_backends()") or sign_of(job) for _ in range(2))]
    assert (signs[0], len(set(signs)), any(sign.exiting for sign in signs)) == (Sign(), 3, False)
    assert steps(end(job)) == [
        (what, sign) for sign in ("close", "close", "exit") for what in ("wait", "close")
    ]


def test_the_agent_sees_the_sign_of_an_exit_for_as_long_as_the_process_lasts(start):
    job = start("import atexit, signal; atexit.register(signal.pause); import jax")
    job.process.stdin.close()
    eventually(lambda: len(notes(job)) == 2)
    assert sign_of(job) == Sign(exiting=True)


@pytest.mark.parametrize("ending", ["pass", "jax.clear_backends()"])
def test_an_exception_during_the_wait_neither_cuts_it_short_nor_skips_the_close(start, ending):
    job = start("import jax, signal; signal.signal(signal.SIGALRM, signal.default_int_handler)")
    found = end(job, f"witness.interrupts.append(signal.SIGALRM); {ending}")
    close = next(each for each in found if each[0] == "close")
    assert ("KeyboardInterrupt" in job.errors, close[1] - found[0][1] > gate.OLDEST_LOOK) == (True, True)


def test_a_process_without_chips_does_not_wait(start):
    assert steps(end(start("import jax", chip=False), "jax.clear_backends()")) == [("close", "ready")] * 2
    job = start("import atexit", chip=False)
    job.run("import tpuguard_job; tpuguard_job._at_exit()")
    assert (job.value("[name for name in sys.modules if 'tpuguard_job.' in name]"), end(job)) == ([], [])


@pytest.mark.parametrize(("child", "waits"), [("pass", 0), ("os.open(node, 0)", 1)])
def test_a_forked_child_waits_only_for_a_chip_of_its_own(start, child, waits):
    job = start("import jax")
    job.run(f"if not os.fork():\n {child}; sys.exit()\nos.wait()")
    assert ([what for what, *_ in notes(job)], sign_of(job)) == (["wait"] * waits + ["close"], Sign())


@pytest.mark.parametrize("variable", ["TPUGUARD_JOB_ANNOUNCE", "TPUGUARD_JOB"])
def test_a_variable_turns_it_off(start, variable):
    job = start("import jax", **{variable: "off"})
    assert (sign_of(job), steps(end(job))) == (None, [("close",)])


def test_no_descriptor_of_the_jobs_is_replaced(start):
    job = start("""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
import jax
os.dup2(os.open('mine', os.O_CREAT | os.O_WRONLY), 1023)
before = set(os.listdir('/proc/self/fd'))
jax.clear_backends()
""")
    assert job.value("os.write(1023, b'!'), set(os.listdir('/proc/self/fd')) ^ before") == (1, {"4095"})
    assert (sign_of(job).close > 0, job.value("open('mine').read()")) == (True, "!")


@pytest.mark.parametrize("limit", [256, 1024])
def test_a_job_that_dies_for_lack_of_descriptors_still_announces(start, limit):
    job = start(f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({limit},) * 2); import jax")
    assert steps(end(job, "while True: os.dup(0)")) == [("wait", "exit"), ("close", "exit")]


def test_both_sides_have_the_same_slots(start):
    job = start("from tpuguard_job import closing")
    assert job.value("closing.SLOTS") == announcements.SLOTS
