import json
import re
import socket
import subprocess

from tests.support.process import PATIENT, TPUGUARD, tpuguard
from tpuguard.sim import replies
from tpuguard.sim.node import play


def status(agent, *arguments, **options):
    result = tpuguard("status", "--agent-url", agent.url, *arguments, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_the_table_is_plain_fits_and_has_the_values(node, run_agent):
    reply = replies.host_metrics(4)
    reply.chips[1].health.links[2].score = 7
    node.vbar.reply = reply.SerializeToString()
    node.job.process.name = "[red]\x1b[2J:cat:"
    node.job.process.set_state("S")
    node.host.spawn("tpu-top")
    agent = run_agent(prefix=PATIENT)
    awaited = ("tpu_hbm_used_bytes", "tpu_foreign_collectors")
    agent.page_when(lambda page: page.tensorcore and all(map(page.series, awaited)))
    text = status(agent)
    rows = [line.split() for line in text.splitlines()]
    assert ["1", "78.2%", "91.5%", "57.1%", "0.0%", "0.0%", "19.0/31.2", "ok", "7/10", "pid", "3"] in rows
    assert f"in use: [red]\\x1b[2J:cat:, pid {node.job.process.pid}" in text
    assert re.search(r"tpu-top, pid \d+: UNGUARDED", text)
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert json.loads(status(agent, "--output", "json"))["chips"] == 4


def test_a_held_gate_is_explained_and_asking_causes_no_read(node, run_agent):
    play(node.host.rebind(node.host.devices[0]), speed=1000)
    node.host.devices[3].unbind()
    text = status(run_agent())
    assert "No fresh values." in text
    assert "a chip has no driver or has vanished [unbound]" in text
    assert node.host.journal.reads() == []


def test_watch_outlives_the_agent(node, run_agent):
    agent = run_agent()
    command = [*TPUGUARD, "status", "--watch", "-o", "json", "--agent-url", agent.url]
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as watch:
        try:
            assert json.loads(watch.stdout.readline())["version"] == 1
            agent.stop()
            assert "no agent answers" in watch.stderr.readline()
        finally:
            watch.terminate()
    assert watch.returncode == 0


def test_no_agent_or_another_server_is_one_line(api):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        result = tpuguard("status", "--agent-url", f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert (result.returncode, result.stderr.count("\n"), "--agent-url" in result.stderr) == (1, 1, True)
    api.objects["status"] = []
    assert (
        "is not a tpuguard" in tpuguard("status", "--agent-url", f"http://127.0.0.1:{api.server_port}").stderr
    )
