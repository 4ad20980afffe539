import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.process import TPUGUARD, assert_refused, tpuguard
from tests.support.rig import BUSY
from tpuguard.commands.near_misses import refuse_near_misses
from tpuguard.commands.options import OPTIONS, STATE_DIR
from tpuguard.commands.types import ADDRESS, DURATION, ENDPOINT, PCI_IDS
from tpuguard.process.errors import SetupError

PROJECT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["--interval", "3s"], {}, ["--interval", "10s", "--allow-fast-polling"]),
        (["--settle", "9s"], {}, ["--settle", "--allow-fast-polling"]),
        (["--interval", "30"], {}, ["--interval", "30s"]),
        ([], {"TPUGUARD_INTERVAL": "nan\ns"}, ["TPUGUARD_INTERVAL", "30s"]),
        ([], {"TPUGUARD_OBSERVE_ONLY": "maybe"}, ["TPUGUARD_OBSERVE_ONLY", "true"]),
        ([], {"TPUGUARD_OBSERVEONLY": "true"}, ["TPUGUARD_OBSERVEONLY", "TPUGUARD_OBSERVE_ONLY"]),
        ([], {"TPUGUARD_OBSERVE": "1"}, ["TPUGUARD_OBSERVE_ONLY"]),
        *(
            ([], {name: "true"}, [name, "TPUGUARD_OBSERVE_ONLY"])
            for name in ("TPU_GUARD_OBSERVE_ONLY", "tpuguard_observe_only", "TPUGAURD_OBSERVE-ONLY")
        ),
        (["--backend", "nvml"], {}, ["--backend", "vbar"]),
        (["--listen", "10431"], {}, ["--listen", ":10431"]),
        (["--vbar-address", "/run/vbar.sock"], {}, ["--vbar-address", "unix:///"]),
        (["--pci-id", "tpu"], {}, ["--pci-id", "1ae0:006f"]),
        (["--host-root", "/no/such/folder"], {}, ["--host-root"]),
        (["--vbar-memory-ratio", "90"], {}, ["--vbar-memory-ratio", "0.9"]),
        (["--intervall", "30s"], {}, ["--intervall", "--interval"]),
    ],
)
def test_bad_input_gets_one_line(root, arguments, env, words):
    assert_refused(tpuguard("run", "--host-root", root, *arguments, env=env), *words)


def test_run_names_the_variable_that_makes_it_refuse_a_flag_of_the_sensor(root):
    result = tpuguard("run", "--interval", "20s", env={"TPUGUARD_STATE_DIR": f"{root}/state"})
    assert_refused(result, "TPUGUARD_STATE_DIR is set", "--interval")


KNOWN = {option.envvar for option in (*OPTIONS, STATE_DIR)}


@pytest.mark.parametrize(
    "spoil", [str.lower, str.title, lambda name: name.replace("TPU", "TPU_"), "{} ".format]
)
def test_a_near_miss_of_any_variable_is_told_the_right_spelling(spoil):
    for name in KNOWN:
        with pytest.raises(SetupError, match=f"Use {name},"):
            refuse_near_misses([spoil(name)], KNOWN)


def test_other_programs_variables_pass():
    service = [
        "SERVICE_HOST",
        "SERVICE_PORT",
        "PORT",
        "PORT_10431_TCP_ADDR",
        "GATEWAY_SERVICE_HOST",
        "GATEWAY_PORT",
    ]
    of_jobs = [
        "TPUGUARD_JOB",
        "TPUGUARD_AGENT_URL",
        "TPU_WORKER_ID",
        "TPU_LOG_DIR",
        "OBSERVE_ONLY",
        "TPUGUARD",
    ]
    assert refuse_near_misses([*(f"TPUGUARD_{name}" for name in service), *of_jobs], KNOWN) is None


def test_a_port_in_use(root):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert_refused(
            tpuguard("run", "--host-root", root, "--listen", address), address, "in use", "--listen"
        )


def test_the_libtpu_extra_missing(root):
    without = "import sys; sys.modules['libtpu'] = None; from tpuguard.commands import main; main()"
    command = [sys.executable, "-c", without, "run", "--host-root", root, "--backend", "libtpu"]
    assert_refused(subprocess.run(command, capture_output=True, text=True), "libtpu extra", "--backend vbar")


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (DURATION, "0.2s", 0.2),
        (DURATION, " 2m\n", 120),
        (DURATION, "1m30s", 90),
        (ENDPOINT, "[::1]:80", ("::1", 80)),
        (ADDRESS, "unix:/a/b", "unix:///a/b"),
        (ADDRESS, "[fd00::1]:8353", "[fd00::1]:8353"),
        (PCI_IDS, "0x1AE0:0x006F,1b36:10", ((0x1AE0, 0x6F), (0x1B36, 0x10))),
    ],
)
def test_values_as_people_type_them(kind, text, value):
    assert kind.convert(text, None, None) == value


def test_flags_are_also_variables(run_agent):
    agent = run_agent(
        env={"TPUGUARD_BACKEND": "fake", "TPUGUARD_OBSERVE_ONLY": "1", "TPUGUARD_PORT": "tcp://x"}
    )
    assert agent.page.value("tpuguard_build_info", backend="fake", mode="observe-only") == 1


def test_the_simulator_as_its_own_process(root, run_agent):
    with subprocess.Popen([*TPUGUARD, "sim", "--root", root], stdout=subprocess.PIPE) as simulator:
        try:
            simulator.stdout.readline()
            assert run_agent().page_when(lambda page: page.tensorcore).tensorcore == BUSY
        finally:
            simulator.terminate()
    assert simulator.returncode == 0
    (root / "sim/simulated").unlink()
    assert_refused(tpuguard("sim", "--root", root), "not a simulation's")
    assert (root / "sys/bus").exists()


def test_the_reference_matches_the_code(tmp_path):
    subprocess.run([sys.executable, PROJECT / "tools/reference.py", tmp_path / "reference.md"], check=True)
    assert (tmp_path / "reference.md").read_text() == (PROJECT / "docs/reference.md").read_text()


def test_a_signal_that_lands_on_another_thread_still_stops_the_command():
    code = """
import signal, threading
from tpuguard.process.signals import stop_on_signals
stop = stop_on_signals()
threading.Timer(0.3, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
stop.wait()
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=15).returncode == 0
