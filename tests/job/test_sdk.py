"""tpuguard-job and the SDK. Tests with `either_sdk` run on the stand-in and on the real SDK."""

import signal
import subprocess
import sys

import pytest

import tpuguard
from tests.support import libtpu_stand_in, process
from tests.support.job_process import IMPORT, TENSORCORE
from tests.support.process import eventually
from tpuguard.sim import replies

VBAR_METRICS = ("tensorcore_util", "hbm_util", "ici_link_health", "tpu_throttle_score")
WAYS = [
    "from libtpu.sdk import NAME; get = NAME.get_metric",
    "from libtpu.sdk.NAME import get_metric as get",
    "from libtpu.sdk.NAME import *; get = get_metric",
    "import libtpu.sdk.NAME; get = libtpu.sdk.NAME.get_metric",
    "from libtpu import sdk; get = sdk.NAME.get_metric",
    "import importlib; get = importlib.import_module('libtpu.sdk.NAME').get_metric",
    "import importlib, libtpu.sdk; get = importlib.reload(libtpu.sdk).NAME.get_metric",
    "import libtpu.sdk; del sys.modules['libtpu.sdk']; import libtpu.sdk; get = libtpu.sdk.NAME.get_metric",
]
# On a loaded test machine the first answer can take longer than a call waits.
PATIENT = "import tpuguard_job.latest as latest; latest.MAX_WAIT_SECONDS = 30"


@pytest.fixture
def agent(node, job_vbar, run_agent):
    reply = replies.host_metrics(4)
    reply.chips[2].health.throttling.score = 3
    reply.chips[1].health.links[3].score = 7
    node.vbar.reply = job_vbar.reply = reply.SerializeToString()
    agent = run_agent(prefix=process.PATIENT)
    agent.page_when(lambda page: page.tensorcore)
    return agent


def write_package(folder, files):
    for name, text in files.items():
        (folder / "libtpu" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "libtpu" / name).write_text(text)
    return folder


def test_a_guarded_job_gets_the_sdks_own_rows_and_makes_no_read(either_sdk, job_vbar, agent, start_job):
    plain, guarded = (start_job(agent.url, guarded=each, path=either_sdk) for each in (False, True))
    expected = [plain.data(name) for name in VBAR_METRICS]
    assert (expected[0], job_vbar.reads, plain.markers) == (TENSORCORE, 4, 0)
    assert "tray1.chip1.ici3.int: 7" in expected[2]
    eventually(guarded.data)
    assert [guarded.data(name) for name in VBAR_METRICS] == expected
    assert (job_vbar.reads, guarded.markers) == (4, 1)
    guarded.finish()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_no_agent_means_no_values_no_read_and_no_error(either_sdk, job_vbar, agent, start_job, fate):
    old, new = (start_job(agent.url, path=either_sdk) for _ in range(2))
    eventually(old.data)
    agent.process.send_signal(fate)
    eventually(lambda: old.data() == [])
    assert [job.data(name) for job in (old, new) for name in VBAR_METRICS] == [[]] * 8
    assert job_vbar.reads == 0
    assert "Traceback" not in old.finish() + new.finish()


def test_while_the_agent_is_not_reading_there_are_no_values(node, job_vbar, agent, start_job):
    job = start_job(agent.url)
    eventually(job.data)
    next(node.host.crash(node.job))
    job.wait_for_reason("holder_exiting")
    assert job_vbar.reads == 0


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_importing_is_guarded(either_sdk, job_vbar, fake_agent, start_job, way):
    job = start_job(fake_agent.url, path=either_sdk)
    job.run(way.replace("NAME", "tpumonitoring"))
    assert job.run(PATIENT, "get('tensorcore_util').data()") == TENSORCORE
    assert (job_vbar.reads, job.markers) == (0, 1)


@pytest.mark.parametrize("layout", ["older extension", "python package"])
def test_other_layouts_and_the_older_name_are_guarded(job_vbar, fake_agent, start_job, tmp_path, layout):
    if layout == "older extension":
        libtpu_stand_in.build(tmp_path, submodule="monitoring", two_phases=False)
    else:
        write_package(tmp_path, {"sdk/__init__.py": "", "sdk/monitoring.py": "def get_metric(name): 1 / 0"})
    for way in WAYS[:6] if layout == "older extension" else WAYS[:4]:
        job = start_job(fake_agent.url, path=[tmp_path])
        job.run(way.replace("NAME", "monitoring"))
        assert (job.run(PATIENT, "get('tensorcore_util').data()"), job.markers) == (TENSORCORE, 1)
    assert job_vbar.reads == 0


def test_a_lazy_import_is_guarded_before_its_module_has_run(job_vbar, fake_agent, start_job, tmp_path):
    """An extension that loads in one phase has made its submodules as soon as it is created."""
    job = start_job(fake_agent.url, path=[libtpu_stand_in.build(tmp_path, two_phases=False)])
    job.run("""
import importlib.util as util
spec = util.find_spec('libtpu.sdk')
spec.loader = util.LazyLoader(spec.loader)
sys.modules[spec.name] = module = util.module_from_spec(spec)
spec.loader.exec_module(module)
from libtpu.sdk.tpumonitoring import get_metric
""")
    assert job.run(PATIENT, "get_metric('tensorcore_util').data()") == TENSORCORE
    assert (job_vbar.reads, job.markers) == (0, 1)


@pytest.mark.parametrize("two_phases", [True, False])
def test_threads_that_import_it_during_its_load_wait_for_the_guard(
    fake_agent, start_job, tmp_path, two_phases
):
    job = start_job(fake_agent.url, path=[libtpu_stand_in.build(tmp_path, two_phases=two_phases, slow=True)])
    job.run(f"""
import inspect, time
from concurrent.futures import ThreadPoolExecutor
def take(number):
    while number and 'libtpu.sdk.tpumonitoring' not in sys.modules:
        time.sleep(0.001)
    names = {{}}
    exec({WAYS[:6]}[number % 6].replace('NAME', 'tpumonitoring'), names)
    return names['get']
with ThreadPoolExecutor(12) as pool:
    functions = pool.map(take, range(11))
    while 'libtpu.sdk.monitoring' not in sys.modules and 'libtpu.sdk' not in sys.modules:
        time.sleep(0.001)
    inspect.stack()
    try: from libtpu.sdk.monitoring import get_metric
    except ImportError as error: missing = error.name
    functions = set(functions)
""")
    assert job.value("[type(each).__name__ for each in functions]") == ["function"]
    submodules = "{n: type(m).__name__ for n, m in sys.modules.items() if n.startswith('libtpu.sdk.')}"
    assert job.value("missing") == "libtpu.sdk.monitoring"
    assert job.value(submodules) == {"libtpu.sdk.tpumonitoring": "module"}


def test_every_way_of_naming_a_metric_is_guarded(job_vbar, fake_agent, start_job):
    job = start_job(fake_agent.url)
    job.run(f"{IMPORT}; {PATIENT}; import enum, pickle; get = tpumonitoring.get_metric")
    job.run("Name = enum.Enum('Name', {'BUSY': 'tensorcore_util'}, type=str)")
    for call in (
        "get(metric_name='tensorcore_util')",
        "get(b'tensorcore_util')",
        "get(Name.BUSY)",
        "pickle.loads(pickle.dumps(get))('tensorcore_util')",
        "pickle.loads(pickle.dumps(get('tensorcore_util')))",
    ):
        assert job.value(f"{call}.data()") == TENSORCORE
    assert job.run("get('tensorcore_util').data().clear()", "get('tensorcore_util').data()") == TENSORCORE
    assert job_vbar.reads == 0


def test_every_other_call_is_the_sdks_own(fake_agent, start_job):
    job = start_job(fake_agent.url)
    assert job.data("duty_cycle_pct") == ["92.50"]
    assert "hbm_util" in job.value("tpumonitoring.list_supported_metrics()")
    for arguments, error in (("'unknown'", "RuntimeError"), ("", "TypeError"), ("[]", "TypeError")):
        job.run(
            f"try: tpumonitoring.get_metric({arguments})\nexcept Exception as e: error = type(e).__name__"
        )
        assert job.value("error") == error
    assert (job.threads, fake_agent.requests) == (1, [])


def test_the_start_of_python_loads_one_module_and_nothing_else_happens(fake_agent, start_job):
    plain, guarded = (start_job(fake_agent.url, guarded=each) for each in (False, True))
    modules = [job.run("import libtpu", "set(sys.modules)") for job in (plain, guarded)]
    assert modules[1] - modules[0] <= {"tpuguard_job", "atexit"}
    assert guarded.run("import importlib.util as u", "u.find_spec('libtpu.sdk').origin").endswith("sdk.so")
    assert (guarded.markers, guarded.threads) == (0, 1)


def test_the_sdks_import_leaves_no_trace_but_the_marker(fake_agent, start_job):
    job = start_job(fake_agent.url)
    before = job.run("import os, subprocess", "dict(os.environ)")
    job.run("import tpuguard_job; tpuguard_job.install(); from libtpu import sdk")
    assert (
        job.value("[type(each).__name__ for each in (sdk.__loader__, sdk.__spec__.loader)]")
        == ["ExtensionFileLoader"] * 2
    )
    assert (job.markers, job.threads, fake_agent.requests) == (1, 1, [])
    eventually(job.data)
    assert job.value("dict(os.environ)") == before
    assert job.value("{'ssl', 'email', 'logging', 'encodings.idna'} & set(sys.modules)") == set()
    child = "subprocess.check_output('ls -l /proc/self/fd', shell=True, close_fds=False, text=True)"
    assert "tpuguard-job" not in job.value(child)


@pytest.mark.parametrize("preparation", ["", "import os; vars(os).pop('memfd_create', None)"])
def test_the_marker_is_there_before_the_sdk_runs(fake_agent, start_job, tmp_path, preparation):
    sdk = (
        "import glob, os\nseen = list(map(os.path.realpath, glob.glob('/proc/self/fd/*')))\nget_metric = len"
    )
    job = start_job(fake_agent.url, path=[write_package(tmp_path, {"sdk.py": sdk})])
    job.run(preparation)
    assert "/memfd:tpuguard-job (deleted)" in job.run("from libtpu import sdk", "sdk.seen")


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"__init__.py": ""}, "ModuleNotFoundError"),
        ({"sdk.so": "not a library"}, "ImportError"),
        ({"sdk.py": "1 / 0"}, "ZeroDivisionError"),
        ({"sdk.py": "a_layout_that_we_do_not_know = True"}, None),
    ],
)
def test_an_sdk_that_is_not_guarded_has_no_marker_and_its_own_error(
    fake_agent, start_job, tmp_path, files, error
):
    job = start_job(fake_agent.url, path=[write_package(tmp_path, files)])
    job.run("error = None\ntry: import libtpu.sdk\nexcept Exception as e: error = type(e).__name__")
    assert (job.value("error"), job.markers) == (error, 0)


def test_a_marker_that_cannot_be_made_does_not_stop_the_guard(job_vbar, fake_agent, start_job):
    job = start_job(fake_agent.url)
    job.run("import os\ndef refuse(*_): raise PermissionError\nos.memfd_create = refuse")
    assert (eventually(job.data), job_vbar.reads, job.markers) == (TENSORCORE, 0, 0)


def test_a_jobs_own_json_module_leads_to_no_real_read(job_vbar, fake_agent, start_job, stand_in, tmp_path):
    (tmp_path / "json.py").write_text("raise RuntimeError('mine')")
    job = start_job(fake_agent.url, path=[tmp_path, stand_in])
    job.wait_for_reason("could not load")
    assert job_vbar.reads == 0


@pytest.mark.parametrize("place", [0, 1])
def test_another_import_hook_still_sees_the_sdk(job_vbar, fake_agent, start_job, place):
    job = start_job(fake_agent.url)
    job.run(f"""
import importlib.util
seen = []
class Hook:
    def find_spec(name, path, target=None):
        if name == 'libtpu.sdk' and not seen:
            seen.append(name)
            return importlib.util.find_spec(name)
sys.meta_path.insert({place}, Hook)
""")
    assert (eventually(job.data), job.value("seen"), job.markers) == (TENSORCORE, ["libtpu.sdk"], 1)
    assert job_vbar.reads == 0


@pytest.mark.parametrize("off", ["off", " OFF "])
def test_it_can_be_turned_off_and_installed_by_hand(job_vbar, fake_agent, start_job, off):
    job = start_job(fake_agent.url, TPUGUARD_JOB=off)
    assert (job.data(), job_vbar.reads, job.markers, fake_agent.requests) == (TENSORCORE, 1, 0, [])
    job.run("import os, tpuguard_job; del os.environ['TPUGUARD_JOB']; tpuguard_job.install()")
    assert (eventually(job.data), job_vbar.reads, job.markers) == (TENSORCORE, 1, 1)


def test_the_agents_own_sdk_reads_vbar_and_not_the_agent(job_vbar, fake_agent, start_job):
    job = start_job(fake_agent.url)
    job.run("from tpuguard.sensor.backends.libtpu_process import SdkProcess; sdk = SdkProcess(20)")
    rows = job.value(f"sdk.ask({job_vbar.address!r}, 'tensorcore_util', 30)[0]")
    job.run("sdk.kill()")
    assert (rows, job_vbar.reads, fake_agent.requests) == (TENSORCORE, 1, [])


def test_the_check_says_what_is_wrong(fake_agent, start_job, resolver):
    def check(url, **variables):
        command = start_job(url, arguments=["-m", "tpuguard_job"], **variables).process
        return command.stdout.read(), command.wait()

    output, code = check(fake_agent.url)
    assert (code, "Guard: on" in output, f"tensorcore_util: {TENSORCORE}" in output) == (0, True, True)
    output, code = check(fake_agent.url, TPUGUARD_JOB="off")
    assert (code, "because TPUGUARD_JOB=off" in output) == (1, True)
    output, code = check(
        "http://tpuguard-gateway.tpuguard.svc:10433", LD_PRELOAD=resolver, RESOLVER_FILE="/dev/null"
    )
    assert (code, "without dnsPolicy: ClusterFirstWithHostNet" in output) == (1, True)
    output, code = check("http://")
    assert (code, "TPUGUARD_AGENT_URL must look like" in output) == (1, True)


def test_its_version_is_the_agents_and_it_is_not_installed_beside_the_tests(fake_agent, start_job):
    assert (
        start_job(fake_agent.url).run("import tpuguard_job", "tpuguard_job.__version__")
        == tpuguard.__version__
    )
    subprocess.run([sys.executable, "-c", "import sys; assert 'tpuguard_job' not in sys.modules"], check=True)
