import json
import os
import pty
import re
import subprocess

import pytest

from tests.support.collectors import script
from tests.support.logs import (
    AT,
    BANNER,
    CHECKSUM,
    FORMS,
    FRAME,
    KILL,
    PLACED,
    PODS,
    QUIET,
    SEGFAULT,
    counts,
    diagnose,
    ended,
    event,
    journal,
    plugin_pod,
    record,
    report,
    saver,
    verdicts,
)
from tests.support.process import TPUGUARD, assert_refused, tpuguard
from tpuguard.logs.entry import absolute_time, iso
from tpuguard.process.log import as_json

INCIDENT = [record(text) for text in (QUIET, KILL, CHECKSUM, SEGFAULT, CHECKSUM, QUIET)]
UNIT = "systemd[1]: vbarcontrolagent.service:"
CLEAN = journal("0 kernel: eth0: link up")


@pytest.fixture
def save(tmp_path):
    return saver(tmp_path)


@pytest.mark.parametrize(
    ("texts", "collector", "verdict", "code"),
    [
        ([KILL], "yes", "race", 1),
        ([SEGFAULT], "no", "crash-without-collector", 1),
        ([KILL], None, "crash-collector-unknown", 1),
        ([CHECKSUM], "yes", "corruption-only", 1),
        ([QUIET], "yes", "no-evidence", 0),
        ([FRAME], "yes", "inconclusive", 3),
    ],
)
def test_each_verdict(save, texts, collector, verdict, code):
    result = report(save(list(map(record, texts))), *(["--collector", collector] if collector else []))
    assert (result["verdict"], result["exit"]) == (verdict, code)
    steps = " ".join(result["next_steps"])
    assert ("HIGH RISK" in steps, "gateway" in steps, "Upgrade" in steps) == (verdict == "race",) * 3
    assert ("support" in steps) == (verdict == "crash-without-collector")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            [
                "vbar_control_ag invoked oom-killer: order=0",
                "oom-kill:task=vbar_control_ag,pid=4242",
                KILL,
                KILL,
            ],
            (1, 0, 0),
        ),
        (
            ["Kill process 7 (vbar_control_ag) score 999 or sacrifice child", "Killed process 8 (sh)"],
            (0, 0, 0),
        ),
        (
            ["Kill process 7 (tini) score 999 or sacrifice child", "Killed process 8 (vbar_control_ag)"],
            (1, 0, 0),
        ),
        (["vbar_control_ag invoked oom-killer", KILL.replace("vbar_control_ag", "python3")], (0, 0, 0)),
        ([KILL, KILL.replace("4242", "5000")], (2, 0, 0)),
        ([KILL, "System OOM encountered, victim process: vbar_control_ag, pid: 4242"], (1, 0, 0)),
        ([KILL, "container vbar-control-agent exited with exit code 137"], (1, 0, 0)),
        (["traps: vbar_control_ag[31] general protection fault ip:55 sp:7f error:0"], (0, 1, 0)),
        ([SEGFAULT, BANNER, FRAME, 'containerName="vbar-control-agent" exitCode=139'], (0, 1, 0)),
        ([BANNER, "    @ 0x1 jax::Compile()", "python3[5]: segfault at 0"], (0, 0, 0)),
        (["checkpoint checksum failed: corrupt data found"], (0, 0, 0)),
        (["vbar-control-agent Running; tpu-device-plugin reason OOMKilled"], (0, 0, 0)),
        (
            [
                f"[ 9.00{n}] grpc_worker[{n}]: segfault at 0 error 4 in vbar_control_agent[55+1]"
                for n in (1, 2)
            ],
            (0, 1, 0),
        ),
    ],
)
def test_each_crash_counts_once_and_another_processs_never(save, lines, expected):
    result = report(save("".join(f"E0314 09:31:07.1 1 a.go:1] {line}\n" for line in lines)))
    assert (counts(result), result["counts"]["other_crashes"]) == (expected, 0)


def test_logs_that_overlap_do_not_add_up_but_nodes_and_boots_do(save):
    assert counts(report(save(INCIDENT), save(FORMS["csv"](INCIDENT)))) == (1, 1, 2)
    assert counts(report(save([record(KILL), record(KILL, node="node-b"), record(KILL, "14:00:00")]))) == (
        3,
        0,
        0,
    )


def test_frames_raise_confidence(save):
    trace = [record(text, container="vbar-control-agent") for text in (BANNER, FRAME)]
    logs = ([record(KILL)], [trace[0], record(CHECKSUM)], trace)
    assert [report(save(each), "--collector=yes")["confidence"] for each in logs] == ["low", "medium", "high"]


@pytest.mark.parametrize("form", PLACED)
def test_the_node_and_the_window_filter(save, form):
    path = save(FORMS[form]([record(QUIET), record(KILL, node="node-b"), record(SEGFAULT, "10:00:01")]))
    assert report(path, "--node=node-a", "--at", AT)["verdict"] == "no-evidence"
    assert counts(report(path, "--node=node-b", "--at=2026-03-14 01:30-08:00")) == (1, 0, 0)
    assert report(path, "--node=node-c")["verdict"] == "inconclusive"
    assert report(path, "--at=2026-03-15T09:30Z")["not_searched"] == ["No entry is inside the window."]


def test_an_instance_id_filters_and_lines_that_say_nothing_are_kept(save):
    assert counts(report(save([record(KILL), record(SEGFAULT, node="node-b")]), "--node=222")) == (0, 1, 0)
    result = report(save(FORMS["serial console"](INCIDENT)), "--node=node-z", "--at=2020-01-01T00:00Z")
    assert (counts(result), sum("were kept" in note for note in result["notes"])) == ((1, 1, 2), 2)


def test_another_log_does_not_stand_in_for_the_kernels(save):
    assert report(save("2026-03-14T09:30:00Z step 1 loss 2.3\n"))["verdict"] == "inconclusive"
    old, plugin = [record(QUIET, day="2026-03-10")], [record(QUIET, container="tpu-device-plugin")]
    assert report(save(old), save(plugin), "--at", AT)["verdict"] == "inconclusive"


def test_evidence_outside_the_message_is_found(save):
    assert counts(report(save([record("fetch failed", container="x", error=CHECKSUM)]))) == (0, 0, 1)
    assert counts(report(save(f'timestamp,jsonPayload.MESSAGE,jsonPayload.message\n{AT},"{KILL}",\n'))) == (
        1,
        0,
        0,
    )
    assert counts(report(save(json.dumps({"MESSAGE": list(KILL.encode())})))) == (1, 0, 0)


def test_a_programs_own_host_name_does_not_move_its_line_to_another_node(save):
    logged = record(CHECKSUM, container="tpu-device-plugin", hostname="tpu-device-plugin-q8z4w")
    assert counts(report(save([logged]), "--node=node-a")) == (0, 0, 1)


def test_an_instance_id_leaves_out_other_nodes_containers(save):
    others = [record(text, node="node-b", container="vbar-control-agent") for text in (BANNER, CHECKSUM)]
    assert report(save([*others, record(QUIET)]), "--node=111")["verdict"] == "no-evidence"


def test_old_alerts_and_other_nodes_frames_prove_nothing(save):
    own = {"container": "agent", "day": "2026-02-20"}
    alert = record("Process 9 (tpu-top)", "08:00:00", alert="UnguardedCollector", state="firing", **own)
    path = save(
        [alert, record("tpuguard stopped.", event="Stopped", **own), record(KILL), record(FRAME, node="b")]
    )
    assert report(path)["verdict"] == "crash-collector-unknown"
    assert report(path, "--collector=yes")["confidence"] == "low"


def test_evidence_in_a_cut_off_export_still_counts(save):
    text = FORMS["json array"]([record(CHECKSUM), record(KILL)])
    result = report(save(text[: text.index("total-vm")]))
    assert (counts(result), len(result["not_searched"])) == ((1, 0, 1), 1)


def test_a_loaded_sdk_is_only_a_possible_collector(rig, save):
    script(rig)
    rig.agent.sensor.collectors.refresh()
    rig.run(5)
    rig.host.kill_vbar_agent()
    rig.run(5)
    result = report(save("".join(as_json(notice, absolute_time(AT)) + "\n" for notice in rig.log)))
    assert (result["verdict"], result["nodes"][0]["collector"]) == ("crash-collector-unknown", "possible")


def test_the_agents_own_log_tells_of_the_crash_and_the_collector(rig, save):
    rig.reading_job()
    rig.host.spawn("tpu-info")
    rig.agent.sensor.collectors.refresh()
    rig.host.journal.fault = "checksum"
    rig.run(40)
    rig.host.journal.fault = ""
    rig.host.kill_vbar_agent()
    rig.run(5)
    rig.host.start_vbar_agent()
    rig.run(300)
    own = save("".join(as_json(notice, absolute_time(AT)) + "\n" for notice in rig.log))
    result = report(own)
    assert (result["verdict"], counts(result), result["counts"]["other_crashes"]) == ("race", (0, 0, 1), 1)
    result = report(own, save([record(KILL, node=result["node"] or "node-a")]))
    assert (counts(result), result["counts"]["other_crashes"]) == ((1, 0, 1), 0)
    assert report(own, "--collector=no")["verdict"] == "crash-without-collector"


@pytest.mark.parametrize(
    ("node", "states", "verdict"),
    [
        ("node-a", {"2026-03-01": "firing"}, "race"),
        ("node-b", {"2026-03-01": "firing"}, "crash-collector-unknown"),
        ("node-a", {"2026-03-01": "firing", "2026-03-02": "resolved"}, "crash-collector-unknown"),
        ("node-a", {"2026-03-15": "firing"}, "crash-collector-unknown"),
    ],
)
def test_a_collector_counts_only_if_it_ran_there_and_then(save, node, states, verdict):
    own = {"node": node, "container": "agent", "alert": "UnguardedCollector"}
    alerts = [
        record("Process 9 (tpu-info) runs", day=day, state=state, **own) for day, state in states.items()
    ]
    assert report(save([*alerts, record(KILL)]), "--at", AT)["verdict"] == verdict


def test_a_terminal_is_asked_about_the_collector(save):
    ours, theirs = pty.openpty()
    os.write(ours, b"yes\n")
    command = [*TPUGUARD, "diagnose", "-o", "json", save(INCIDENT)]
    result = subprocess.run(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, timeout=60)
    assert json.loads(result.stdout)["verdict"] == "race"
    assert b"MiB" in (shown := os.read(ours, 65536)) or b"kB" in shown


def test_an_empty_pipe_is_inconclusive():
    assert tpuguard("diagnose", input="").returncode == 3


def test_escape_sequences_and_markdown_stay_text(save):
    path = save([record(f"{KILL} \x1b]0;x\x07 ``` <img src=x> [a](b)", node="")])
    text, markdown = (diagnose(path, "--node=*n*<b>", "-o", output)[1] for output in ("text", "markdown"))
    assert "\x1b" not in text + markdown
    assert max(map(len, text.splitlines())) <= 80
    outside = re.sub(r"(?ms)^````text\n.*?\n````$", "", markdown)
    assert ("<img" in markdown, "<img" in outside, r"\*n\*\<b\>" in outside) == (True, False, True)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14T09:30:00Z",
        "2026-03-14t09:30z",
        "2026-03-14 09:30:00 UTC",
        "20260314T093000Z",
        "2026-03-14T15:00:00.000+05:30",
        "2026-03-14 01:30:00 -0800",
        "2026-03-14T10:30+01",
    ],
)
def test_times_as_people_write_them(text):
    assert iso(absolute_time(text)) == AT


@pytest.mark.parametrize(
    "text", ["10 minutes ago", "just now", "yesterday", "2026-03-14 09:30", "2026-03-14"]
)
def test_a_relative_or_zoneless_time_is_refused_with_an_example(text):
    assert_refused(tpuguard("diagnose", "--at", text), "2026-03-14T09:30:00Z")


@pytest.mark.parametrize(
    ("lines", "kinds"),
    [
        (
            [
                "7 kernel: " + SEGFAULT,
                "9 systemd-coredump[5]: Process 970 (vbar_control_ag) of user 0 dumped core.",
                f"9 {UNIT} Main process exited, code=dumped, status=11/SEGV",
                f"9 {UNIT} Failed with result 'core-dump'.",
                f"14 {UNIT} Scheduled restart job, restart counter is at 1.",
            ],
            ["segfault"],
        ),
        ([f"1 {UNIT} Main process exited, code=killed, status=6/ABRT"], ["other_crash"]),
        (["1 systemd-coredump[5]: Process 970 (vbar_control_ag) of user 0 dumped core."], ["other_crash"]),
        (
            ["1 kernel: traps: vbar_control_ag[88] trap invalid opcode ip:55d0 sp:7ffc error:0"],
            ["other_crash"],
        ),
        (
            ["1 kernel: traps: grpc_exec[88] trap invalid opcode ip:55 error:0 in vbar_control_agent[5+1]"],
            ["other_crash"],
        ),
        (
            ["1 vbar_control_agent[88]: *** SIGABRT received by PID 88 (TID 90) on cpu 1; stack trace: ***"],
            ["other_crash"],
        ),
        (
            [
                f"1 {UNIT} A process of this unit has been killed by the OOM killer.",
                "1 kernel: " + KILL,
                f"2 {UNIT} Main process exited, code=killed, status=9/KILL",
                f"2 {UNIT} Failed with result 'oom-kill'.",
            ],
            ["oom_kill"],
        ),
        (
            [
                f"1 {UNIT} Control process exited, code=exited, status=1/FAILURE",
                f"1 {UNIT} Failed with result 'exit-code'.",
                f"2 {UNIT} Start request repeated too quickly.",
                "2 systemd[1]: Failed to start VBAR Control Agent.",
            ],
            ["other_crash"],
        ),
        (["2 systemd[1]: Failed to start vbar-control-agent.service - TPU board control."], ["other_crash"]),
        (
            [f"{n} {UNIT} Main process exited, code=exited, status=139/n/a" for n in (1, 3, 5)],
            ["segfault"] * 3,
        ),
        (
            [
                f"{n} kubelet[9]: back-off 5m0s restarting failed container=vbar-control-agent pod=x"
                for n in (1, 500, 999)
            ],
            ["other_crash"],
        ),
        (
            ["1 kernel: " + KILL, f"90 {UNIT} Main process exited, code=killed, status=6/ABRT"],
            ["oom_kill", "other_crash"],
        ),
        (
            [
                f"1 {UNIT} Main process exited, code=killed, status=15/TERM",
                f"1 {UNIT} Deactivated successfully.",
            ],
            [],
        ),
        (["1 systemd[1]: healthagent.service: Main process exited, code=dumped, status=6/ABRT"], []),
        (["1 kernel: vbar_control_ag invoked oom-killer", "1 kernel: Killed process 9 (python3)"], []),
    ],
)
def test_every_way_of_dying_counts_once(save, lines, kinds):
    text = CLEAN + journal(*lines)
    for copies in (1, 2):
        result = report(*(save(text) for _ in range(copies)))
        assert ([each["kind"] for each in result["timeline"]], result["not_searched"]) == (kinds, [])
        assert sum(result["counts"].values()) == len(kinds)
        places = [(line["source"], line["where"]) for each in result["timeline"] for line in each["lines"]]
        assert len(places) == len(set(places))


def test_one_death_in_five_sources_counts_once(save):
    own = record(
        "vbar_control_agent ended.", "09:31:09", container="agent", alert="VbarAgentCrashed", state="firing"
    )
    logs = [
        [record(KILL)],
        FORMS["serial console"]([record(KILL)]),
        [event(KILL)],
        [own],
        [plugin_pod(agent=ended())],
    ]
    result = report(*map(save, logs))
    assert (sum(result["counts"].values()), len(result["timeline"][0]["lines"]), len(result["nodes"])) == (
        1,
        5,
        1,
    )


@pytest.mark.parametrize(
    "line",
    [
        "watchdog[3]: vbar_control_agent has died in a new way",
        "kernel: INFO: task vbar_control_ag:88 blocked for more than 120 seconds.",
        "kernel: vbar_control_ag invoked oom-killer: gfp_mask=0xcc0",
        "kernel: CPU: 3 PID: 88 Comm: vbar_control_ag Not tainted 6.6.0",
        'audit[88]: ANOM_ABEND pid=88 comm="vbar_control_ag" sig=11',
        "kernel: Memory cgroup out of memory: Killed process 4242 (vbar_con",
        "kernel: Memory cgroup out of memory: Killed proc",
        "vbar_control_agent[88]: a child exited with exit code 139",
        "sh[4]: tpu-device-plugin,vbar-control-agent   OOMKilled",
        "sh[4]: tpu-device-plugin-q8z4w   2/3   CrashLoopBackOff   4 (20s ago)",
    ],
)
def test_a_failure_that_is_not_understood_is_shown_and_never_clean(save, line):
    result = report(save(CLEAN + journal(f"1 {line}")))
    assert result["verdict"] == "inconclusive"
    assert "log0, line 2" in result["not_searched"][0]
    assert " ".join(line.split()) in result["not_searched"][0]


@pytest.mark.parametrize(
    "text",
    [
        '{"level": "info", "msg": "container ended", "container": "vbar-control-agent", "exitCode": 139}',
        json.dumps([record("F0314 09:31:07.1 1 a.cc:1] Check failed: ok", container="vbar-control-agent")]),
        json.dumps({"entries": [], "console": KILL}),
        '[{"Name": "/vbarcontrolagent", "State": {"OOMKilled": true}}]',
        '    "reason": "OOMKilled"\n  },\n  "name": "vbar-control-agent",\n',
        "    Last State:  Terminated\n      Reason:    OOMKilled\n      Exit Code:  137\n",
    ],
)
def test_a_failure_that_is_spread_over_fields_or_lines_is_never_clean(save, text):
    assert report(save(CLEAN + text))["verdict"] != "no-evidence"


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("RuntimeError: open(/dev/vfio/3): Device or resource busy; Couldn't open iommu group", "left over"),
        ("XlaRuntimeError: ABORTED: The TPU is already in use by process with pid 81.", "left over"),
        ("TPU initialization failed: Failed to connect to [::]:8353", "missing or stopped"),
        ("UNAVAILABLE: ipv4:10.0.0.7:8353: connect: Connection refused", "missing or stopped"),
        ("Failed to connect to unix:///var/run/tpu-plugin/vbar.sock", "missing or stopped"),
        ("[2026-03-14 09:31:07,120] INFO the TPU kernel uses 9 GiB of device memory", None),
    ],
)
def test_a_jobs_log_gives_hints_and_no_verdict(save, line, hint):
    alone = report(job := save(line + "\n"), "--collector=yes")
    assert (alone["verdict"], [hint in each for each in alone["hints"]]) == (
        "inconclusive",
        [True] * bool(hint),
    )
    assert "could have shown a crash" in alone["not_searched"][0]
    assert report(job, save(CLEAN))["verdict"] == "no-evidence"
    assert ("Hints" in diagnose(job)[1]) == bool(hint)


def alert(name, message, node="node-a", time="09:00:00", state="firing", **more):
    line = {"severity": "ERROR", "time": f"2026-03-14T{time}.000Z", "message": message, "alert": name}
    return json.dumps(line | {"state": state, **({"node": node} if node else {}), **more}) + "\n"


def test_each_node_has_its_verdict_and_its_own_collector(save):
    kills = journal("7 kernel: " + KILL) + journal("7 kernel: " + KILL, node="node-b")
    logs = [
        kills,
        journal("0 kernel: eth0: link up", node="node-c"),
        [record("step 1", node="node-d", container="job")],
    ]
    result = report(*map(save, logs), save(alert("UnguardedCollector", "Process 9 (tpu-top) runs", "node-b")))
    assert verdicts(result) == {
        "node-b": "race",
        "node-a": "crash-collector-unknown",
        "node-d": "inconclusive",
        "node-c": "no-evidence",
    }
    assert (result["node"], counts(result), counts(result["nodes"][0])) == ("node-b", (2, 0, 0), (1, 0, 0))
    # The released log names no node, so among several it explains none.
    released = save(alert("UnguardedCollector", "Process 9 (tpu-top) runs", node=""))
    assert set(verdicts(report(save(kills), released)).values()) == {"crash-collector-unknown"}


def test_a_crash_that_names_no_node_leaves_none_of_several_clean(save):
    result = report(
        save(CLEAN + journal("0 kernel: eth0: link up", node="node-b")), save(f"[ 9.000001] {KILL}\n")
    )
    assert verdicts(result) == {
        None: "crash-collector-unknown",
        "node-a": "inconclusive",
        "node-b": "inconclusive",
    }


ENDED = "vbar_control_agent ended."
REPEATED = f"{ENDED} (Repeats since the last line: 4.)"


@pytest.mark.parametrize(
    "log",
    [
        alert("VbarAgentCrashed", ENDED, "")
        + alert("VbarAgentCrashed", REPEATED, "", "09:20:00", "resolved", repeats=4),
        alert("VbarAgentCrashed", ENDED)
        + alert("VbarAgentCrashed", f"{ENDED} This has happened 4 times.", time="10:00:00", repeats=3)
        + alert(
            "VbarAgentCrashed",
            f"{ENDED} This has happened 5 times.",
            time="10:30:00",
            state="resolved",
            repeats=1,
        ),
        f"09:00:00Z CRITICAL VbarAgentCrashed firing: {ENDED}\n"
        f"09:20:00Z INFO     VbarAgentCrashed resolved: {REPEATED}\n",
        f"09:00:00Z CRITICAL VbarAgentCrashed firing on node-a (ml/llama): {ENDED} "
        "This has happened 5 times.\n",
        json.dumps(event(ENDED, "VbarAgentCrashed", count=5)),
    ],
    ids=["released", "today", "released text", "today's text", "event"],
)
def test_a_crash_loop_in_our_own_log_is_counted_in_full(save, log):
    assert report(save(log), save(log))["counts"]["other_crashes"] == 5


def test_our_own_log_is_clean_unless_it_was_blind(save):
    failing = alert("ReadsFailing", "The vbar backend cannot read: failed to connect to 10.0.0.7:8353")
    assert report(save(failing))["verdict"] == "no-evidence"
    assert report(save(failing + alert("SensorDown", "The sensor is down.")))["verdict"] == "inconclusive"


def test_a_collector_ends_under_another_process_id_and_only_itself(save):
    def verdict(name):
        over = f"A collector has ended. The alert was: Process 12 ({name}) runs"
        log = alert("UnguardedCollector", "Process 9 (tpu-top) runs")
        log += alert("UnguardedCollector", over, time="09:10:00", state="resolved")
        return report(save(log), save([record(KILL)]))["verdict"]

    assert (verdict("tpu-top"), verdict("tpu-info")) == ("crash-collector-unknown", "race")


def test_a_pod_speaks_only_for_the_time_since_its_container_started(save):
    def verdict(pod):
        return report(save(PODS["json each"]([pod])), "--at=2026-03-20T00:00Z")["verdict"]

    assert verdict(plugin_pod(started="2026-03-14T09:31:09Z", agent=ended())) == "no-evidence"
    assert verdict(plugin_pod(started="2026-03-21T00:00:00Z")) == "inconclusive"


def test_a_cap_is_reported_and_hides_no_node(save, monkeypatch):
    monkeypatch.setattr("tpuguard.diagnose.case.SIGNS_KEPT", 3)
    kills = journal(*(f"{n} kernel: {KILL.replace('4242', str(n))}" for n in range(10)))
    result = report(save(kills + journal(f"1 kernel: {KILL}", *[f"1 a[1]: {CHECKSUM}"] * 9, node="node-b")))
    assert (counts(result), set(verdicts(result).values())) == ((4, 0, 9), {"crash-collector-unknown"})
    assert any("7 lines about crashes were not counted" in note for note in result["notes"])
    monkeypatch.setattr("tpuguard.diagnose.case.MOST_SPANS", 1)
    assert "more nodes" in report(save(CLEAN + journal(f"1 kernel: {KILL}", node="b")))["not_searched"][0]


def test_a_failure_of_our_own_has_no_verdicts_code_and_no_traceback(save, monkeypatch):
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [*TPUGUARD, "diagnose", save(CLEAN)], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (result.returncode, result.stderr) == (
        4,
        "Error: the report could not be written (No space left on device).\n",
    )
    monkeypatch.setattr("tpuguard.diagnose.nodes.crashes", lambda *_: 1 / 0)
    assert diagnose(save(CLEAN)) == (4, "")
