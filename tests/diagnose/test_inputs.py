"""Whatever form the logs come in, `diagnose` reads them whole or says that it did not."""

import bz2
import gzip
import itertools
import json
import lzma
import os
import random
import subprocess
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.logs import (
    AT,
    BANNER,
    CHECKSUM,
    EVENTS,
    FORMS,
    FRAME,
    KILL,
    OF_CONTAINERS,
    PODS,
    QUIET,
    SEGFAULT,
    counts,
    ended,
    event,
    journal,
    plugin_pod,
    record,
    report,
    saver,
    tar,
    verdicts,
    zipped,
)
from tests.support.process import TPUGUARD

INCIDENT = [record(text) for text in (QUIET, KILL, CHECKSUM, SEGFAULT, CHECKSUM, QUIET)]
CLEAN = journal("0 kernel: eth0: link up")
CRASH = journal(f"7 kernel: {KILL}")
SAVED = {
    "clean": str.encode,
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.encode("utf-16"),
    "cr and latin-1": lambda text: f"Journal de la veill\xe9e\n\n{text}".replace("\n", "\r").encode(
        "latin-1"
    ),
    "gzip": lambda text: gzip.compress(text.encode()),
    "prompt": lambda text: f'me@box:~$ cat x | grep "{CHECKSUM}"\n\n{text}\n\nme@box:~$ '.encode(),
}


@pytest.fixture
def save(tmp_path):
    return saver(tmp_path)


def broken(text, width):
    """As a terminal breaks it, and with the spaces at the ends of lines lost in the copy."""
    pieces = (line[at : at + width] for line in text.split("\n") for at in range(0, len(line), width))
    return "".join(piece.rstrip() + "\n" for piece in pieces)


def folded(text, width):
    """As a mail program or a ticket breaks it, between words."""
    return "".join(textwrap.fill(line, width) + "\n" for line in text.split("\n"))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_however_it_was_saved(save, form):
    clean = "inconclusive" if form in OF_CONTAINERS else "no-evidence"
    for how, encode in SAVED.items():
        result = report(save(encode(FORMS[form](INCIDENT))))
        assert (how, counts(result), result["not_searched"]) == (how, (1, 1, 2), [])
        assert (how, report(save(encode(FORMS[form]([record(QUIET)]))))["verdict"]) == (how, clean)


@pytest.mark.parametrize(
    "form", ["json array", "json on one line", "json lines", "yaml", "csv", "journalctl iso"]
)
def test_every_entry_of_a_file_larger_than_the_buffer_is_read(save, form, monkeypatch):
    monkeypatch.setattr("tpuguard.logs.cursor.LONGEST_ENTRY", 1024)
    result = report(save(FORMS[form]([*[record(QUIET)] * 39, record(CHECKSUM)] * 5 + INCIDENT)))
    assert (counts(result), result["searched"][0]["entries"], result["not_searched"]) == ((1, 1, 7), 206, [])


@pytest.mark.parametrize("form", PODS)
def test_a_kill_in_a_pod_counts_only_for_its_own_container(save, form):
    pods = [
        plugin_pod("node-a", agent=ended()),
        plugin_pod("node-b", plugin=ended(), sidecar=ended("Error", 139)),
        plugin_pod("node-c", agent=ended("Error", 139)),
        plugin_pod("node-d", agent=ended("Completed", 0)),
    ]
    result = report(save(PODS[form](pods)), "--collector=yes", "--at", AT)
    assert verdicts(result) == {
        "node-a": "race",
        "node-c": "race",
        "node-b": "no-evidence",
        "node-d": "no-evidence",
    }
    assert (counts(result), result["timeline"][0]["time"]) == ((1, 1, 0), "2026-03-14T09:31:07Z")


@pytest.mark.parametrize("form", EVENTS)
def test_events_prove_a_crash_on_their_own_node_and_never_rule_one_out(save, form):
    other = event(KILL.replace("vbar_control_ag", "python3"), node="node-b")
    result = report(save(EVENTS[form]([other, event(KILL)])), "--collector=yes")
    assert (verdicts(result), counts(result)) == ({"node-a": "race"}, (1, 0, 0))
    assert result["timeline"][0]["time"] == (None if form == "table" else "2026-03-14T09:31:07Z")
    assert report(save(EVENTS[form]([other])))["verdict"] == "inconclusive"


def test_an_event_may_name_its_container_only_in_a_field(save):
    about = {"kind": "Pod", "name": "p", "fieldPath": "spec.containers{vbar-control-agent}"}
    looping = event(
        "Back-off restarting failed container", "BackOff", involvedObject=about, source={"host": "n"}
    )
    assert verdicts(report(save([looping]))) == {"n": "crash-collector-unknown"}


def test_the_status_of_a_failed_unit(save):
    status = "● vbarcontrolagent.service - TPU\n     Active: failed (Result: core-dump) since Sat\n"
    assert report(save(CLEAN + status))["counts"]["other_crashes"] == 1
    assert report(save(CLEAN + status.replace("vbarcontrol", "health")))["verdict"] == "no-evidence"


def test_lines_copied_from_the_explorer_have_their_time_and_container(save):
    line = "ERROR 2026-03-{}T09:31:07.776877384Z [resource.labels.containerName: vbar-control-agent] {}\n"
    result = report(save(line.format("07", BANNER) + line.format("14", BANNER)), "--at", AT)
    assert (counts(result), result["timeline"][0]["time"]) == ((0, 1, 0), "2026-03-14T09:31:07Z")


@pytest.mark.parametrize("split", [broken, folded])
def test_lines_that_a_terminal_split_are_joined_at_any_width(save, split):
    text = journal(
        f"1 kernel: {'x' * 5} " + "and so on " * 20, f"7 kernel: {KILL}", f"9 plugin[3]: {CHECKSUM}"
    )
    for width in range(48, 150, 3):
        result = report(save(split(text, width)))
        assert (width, counts(result), result["not_searched"]) == (width, (1, 0, 1), [])


def test_a_pasted_line_does_not_take_the_time_of_the_line_before(save):
    old = "2026-03-01T00:00:00+0000 node-a kernel: " + "long " * 30
    assert counts(report(save(f"{CLEAN}{old}\n{KILL}\n"), "--at", AT)) == (1, 0, 0)


def test_lines_that_the_container_runtime_split_are_joined_by_stream(save):
    parts = [("stderr P", CHECKSUM[:75]), ("stdout F", "other"), ("stderr P", CHECKSUM[75:100])]
    text = "".join(f"{AT} {tag} {part}\n" for tag, part in parts)
    result = report(save(f"{text}{AT} stderr F {CHECKSUM[100:]}\n"))
    assert result["timeline"][0]["lines"][0]["text"].endswith(CHECKSUM)
    assert "cut off" in report(save(CLEAN + text))["not_searched"][0]


@pytest.mark.parametrize(
    "pack",
    [
        bz2.compress,
        lzma.compress,
        lambda data: zipped(a=CLEAN, b=data),
        lambda data: gzip.compress(tar(a=CLEAN.encode(), b=gzip.compress(data))),
        lambda data: gzip.compress(CLEAN.encode()) + gzip.compress(data),
    ],
)
def test_archives_are_read_whole(save, pack):
    assert counts(report(save(pack(CRASH.encode())))) == (1, 0, 0)
    assert report(save(pack(CLEAN.encode())))["verdict"] == "no-evidence"


def test_a_pipe_may_carry_an_archive_and_a_zip_is_refused_by_name():
    def piped(data):
        return json.loads(
            subprocess.run([*TPUGUARD, "diagnose", "-ojson"], input=data, capture_output=True).stdout
        )

    assert (
        piped(gzip.compress(tar(k=CRASH.encode())))["timeline"][0]["lines"][0]["source"] == "standard input/k"
    )
    assert "standard input: a zip archive" in piped(zipped(k=CRASH))["not_searched"][0]


def test_a_folder_is_read_once_and_what_is_left_out_is_named(tmp_path, monkeypatch):
    (pod := tmp_path / "pods/plugin/vbar-control-agent").mkdir(parents=True)
    (pod / "0.log").write_text(f"{AT} stderr F {BANNER}\n{AT} stderr F {CHECKSUM}\n")
    (tmp_path / "z.log").symlink_to(pod / "0.log")
    (tmp_path / "z.log").rename(tmp_path / "vbar-control-agent.log")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    result = report(tmp_path)
    assert (counts(result), len(result["searched"])) == ((0, 1, 1), 1)
    assert [gap.split(":")[0] for gap in result["not_searched"]] == [f"{tmp_path}/loop", f"{tmp_path}/pipe"]
    assert counts(report(tmp_path / "pods")) == (0, 1, 1)
    monkeypatch.setattr("tpuguard.logs.files.MOST_FILES", 1)
    assert "only the first 1 files" in report(tmp_path)["not_searched"][-1]


TWO_MEMBERS = tar(a=CLEAN.encode(), b=CRASH.encode())
NOISE = FORMS["syslog"]([record(random.Random(n).randbytes(40).hex()) for n in range(900)]).encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"[]\n", "no entries"),
        (bytes(range(256)) * 40, "binary"),
        (CLEAN.encode() + CRASH.encode("utf-16"), "binary"),
        (b"Dear support,\nour slice did not start.\n", "not in a form"),
        (b'{"name": "a config file"}\n', "not in a form"),
        (b"[" * 100_000, "not in a form"),
        (b'{"a":' * 100_000, "damaged"),
        (b"kind: " + b"[" * 100_000, "damaged"),
        (b"kind: Pod\nstatus: a\nstatus: b\n", "damaged"),
        (b"kind: &a [x]\nmetadata: *a\n", "damaged"),
        (CLEAN + "x" * 2**21, "over 1 MiB"),
        (gzip.compress(NOISE)[:-900], "cut off"),
        (zipped(a=NOISE)[:-900], "cut off"),
        (TWO_MEMBERS[:1024], "cut off"),
        (TWO_MEMBERS[:1024] + b"?" + TWO_MEMBERS[1025:], "damaged"),
        (gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(NOISE))))), "Unpack it"),
        *((FORMS[form](INCIDENT[:1] * 3)[:-60], "cut off") for form in ("json array", "json lines", "yaml")),
        (FORMS["json array"](INCIDENT[:1])[:-3], "cut off"),
        (PODS["json list"]([plugin_pod()])[:-20], "cut off"),
        (PODS["yaml list"]([plugin_pod()]).partition("kind: List")[0], "cut off"),
        (FORMS["csv"](INCIDENT[:1] * 3)[:-40], "cut off"),
        (FORMS["csv"](INCIDENT[:1]) + 'a,b,c,"2026', "cut off"),
        (
            FORMS["json array"](INCIDENT[:1]) + "ERROR: (gcloud.logging.read) RESOURCE_EXHAUSTED\n",
            "EXHAUSTED",
        ),
        (FORMS["json lines"](INCIDENT[:1]) + "Error from server (Forbidden): no\n", "Forbidden"),
        (json.dumps({"entries": INCIDENT[:1], "nextPageToken": "t"}), "one page"),
    ],
    ids=itertools.count(),
)
def test_missing_logs_are_never_clean(save, content, cause):
    result = report(save(content), save(INCIDENT[:1]))
    assert (result["verdict"], result["exit"]) == ("inconclusive", 3)
    assert cause in result["not_searched"][0].partition("log0")[2]


@pytest.mark.parametrize(
    "filler", [" ", "\t", "[", "1", "a", "vbar_control_ag", "Killed process 1 ", '"', "<1>", "/"]
)
def test_a_long_run_of_anything_does_not_stall_it(save, filler):
    # At this size, time that grew with its square would pass the limit that every test has.
    run = filler * (300_000 // len(filler))
    assert counts(report(save(f"{run}x\n{AT} {run} vbar failed\n{CRASH}")))[0] == 1


def test_many_lines_that_all_seem_split_do_not_stall_it(save):
    assert counts(report(save(("a" * 40 + "\n") * 20_000 + CRASH))) == (1, 0, 0)


DEATHS = (
    KILL,
    SEGFAULT,
    "traps: vbar_control_ag[31] trap invalid opcode ip:55 sp:7f error:0",
    "Process 31 (vbar_control_ag) of user 0 dumped core.",
    "vbarcontrolagent.service: Main process exited, code=dumped, status=6/ABRT",
    "Failed to start vbar-control-agent.service.",
    FRAME,
)
quiet_records = st.lists(
    st.text('ab ,;:"{[-\\é', max_size=150).map(lambda text: record(f"{QUIET} {text}")), max_size=3
)
noise = st.one_of(
    st.builds(
        lambda form, records: FORMS[form]([record(QUIET), *records]),
        st.sampled_from(list(FORMS)),
        quiet_records,
    ),
    st.sampled_from([write([plugin_pod(plugin=ended())]) for write in PODS.values()]),
    st.sampled_from(
        ["\n\n", "Logs of the failed slice\n", "me@box:~$ gcloud logging read 'a \"b\"' --format=json\n"]
    ),
)


@st.composite
def crashes(draw):
    shapes = draw(st.sampled_from([FORMS, FORMS, EVENTS, PODS]))
    write, death = shapes[draw(st.sampled_from(list(shapes)))], draw(st.sampled_from(DEATHS))
    if shapes is FORMS:
        return write([*draw(quiet_records), record(death), *draw(quiet_records)])
    end = ended(*draw(st.sampled_from([("OOMKilled", 137), ("Error", 139), ("Error", 134), ("Error", 1)])))
    return write([event(death)] if shapes is EVENTS else [plugin_pod(), plugin_pod(agent=end)])


@settings(max_examples=int(os.environ.get("PLANTED_CRASHES", "200")))
@given(
    st.lists(noise, max_size=2),
    crashes(),
    st.lists(noise, max_size=2),
    st.sampled_from([None, None, broken, folded]),
    st.integers(48, 200),
    st.sampled_from([*SAVED.values(), lambda text: tar(a=CLEAN.encode(), b=text.encode())]),
    st.sampled_from([[], ["--node=node-a", "--at", AT]]),
)
def test_a_planted_crash_is_never_called_clean(
    tmp_path_factory, before, crash, after, split, width, encode, flags
):
    # Each part ends its last line, as anything that is printed to a terminal does.
    text = "".join(part.rstrip("\n") + "\n" for part in (CLEAN, *before, crash, *after))
    path = tmp_path_factory.getbasetemp() / "planted"
    path.write_bytes(encode(split(text, width) if split else text))
    result = report(path, *flags)
    assert result["verdict"] != "no-evidence"
    # Only a split that breaks JSON, YAML or CSV may leave it undecided. A frame alone is no crash.
    assert result["exit"] == 1 or split or "MetricsReadFromVBAR" in crash


FATAL = "F0314 09:31:07.1 1 board.cc:3] Check failed: mapped"


@pytest.mark.parametrize("words", [FATAL, "terminate called after throwing an instance of 'std::bad_alloc'"])
def test_the_agents_last_words_need_not_name_it(save, tmp_path, words):
    def logs(container, text):
        (path := tmp_path / f"{container}.log").write_text(f"{AT} stderr F {text}\n")
        return path, save(f"[pod/p/{container}] {text}\n"), save([record(text, container=container)])

    def beside_a_clean_log(*arguments):
        return {report(save(CLEAN), log)["verdict"] for log in logs(*arguments)}

    assert beside_a_clean_log("vbar-control-agent", words) == {"inconclusive"}
    assert beside_a_clean_log("vbar-control-agent", "serving") == {"no-evidence"}
    assert beside_a_clean_log("trainer", words) == {"no-evidence"}


@pytest.mark.parametrize(
    "line",
    [
        "python3[31]: E0314 vbar_control_agent_client.cc:3] Received signal SIGABRT",
        "systemd[1]: Failed to start vbarcontrolagent-monitor.service.",
    ],
)
def test_a_longer_name_is_another_programs(save, line):
    assert report(save(CLEAN + journal(f"7 {line}")))["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    "text",
    [
        journal("7 kernel: Memory cgroup out of mem>"),
        journal("7 systemd[1]: vbarcontrolagent.service: Main process exi>"),
        "Hint: Some lines were ellipsized, use -l to show in full.\n",
        journal("7 systemd-journald[3]: Missed 300 kernel messages"),
        "tpu-device-plugin-7xk2m   3/3   Running   4 (5m ago)   2d\n",
        "abc def 3 minutes ago Running vbar-control-agent 7 123 tpu-device-plugin-7xk2m\n",
        "● vbarcontrolagent.service - TPU\n  Process: 12 ExecStart=/bin/run (code=exited, status=139)\n",
        "● vbarcontrolagent.service - TPU\n Main PID: 12 (code=dumped, signal=SEGV)\n",
        json.dumps(ended(), separators=(",", ":")),
    ],
)
def test_what_may_hide_a_crash_is_not_clean(save, text):
    assert report(save(CLEAN + text))["verdict"] == "inconclusive"


def test_what_only_resembles_it_is_clean(save):
    lines = journal("7 kernel: </TASK>", "8 kernel: a ->") + "tpu-device-plugin-7xk2m 3/3 Running 0 2d\n"
    lines += (
        "● vbarcontrolagent.service - TPU\n  Process: 9 ExecStartPre=/a (code=exited, status=0/SUCCESS)\n"
    )
    lines += "● other.service - Other\n Main PID: 12 (code=dumped, signal=SEGV)\n"
    pod = json.dumps(plugin_pod(plugin=ended()), separators=(",", ":"))
    assert report(save(lines + pod))["verdict"] == "no-evidence"


def test_a_description_that_stops_before_the_restart_count_rules_nothing_out(save):
    text = "Node: n\n  vbar-control-agent:\n    State: Running\n      Started: 14 Mar 2026 02:31 -0700\n"
    assert report(save(text))["verdict"] == "inconclusive"
    assert report(save(text + "    Restart Count: 0\n"))["verdict"] == "no-evidence"


def test_a_description_that_a_mail_quotes(save):
    text = textwrap.indent(PODS["describe"]([plugin_pod(agent=ended())]), "> ")
    assert verdicts(report(save(CLEAN + text))) == {"node-a": "crash-collector-unknown"}


@pytest.mark.parametrize("start", ["logs/a.log:{}", "a.log:12:{}", "12:{}", "> > {}", "1773480667.123456"])
def test_lines_keep_their_node_and_time_after_grep_or_with_a_unix_time(save, start):
    start = start.format("2026-03-14T09:31:07+0000")
    result = report(save("".join(f"{start} {node} kernel: {KILL}\n" for node in "ab")))
    assert (list(verdicts(result)), result["timeline"][0]["time"]) == (["a", "b"], "2026-03-14T09:31:07Z")


@pytest.mark.parametrize(
    ("first", "second", "deaths"),
    [
        ("Mar 14 09:31:07", "Mar 15 09:31:07", 2),
        ("Mar 14 09:31:07", "Apr 14 09:31:07", 2),
        ("Feb 28 23:59:59", "Mar  1 00:00:00", 1),
        ("Dec 31 23:59:59", "Jan  1 00:00:00", 1),
        ("2026-03-14 23:59:59", "2026-03-15 00:00:00", 1),
        ("2026-03-14 09:31:07", "2026-03-15 09:31:07", 2),
    ],
)
def test_times_with_no_zone_are_compared_with_their_days(save, first, second, deaths):
    exited = "systemd[1]: vbarcontrolagent.service: Main process exited, code=killed, status=9/KILL"
    result = report(save(f"{first} n kernel: {KILL}\n{second} n {exited}\n"))
    assert sum(result["counts"].values()) == deaths
