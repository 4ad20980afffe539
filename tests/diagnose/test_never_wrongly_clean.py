"""A clean verdict takes every byte read, a victim for every report, and a log that is the kernel's."""

import bz2
import gzip
import io
import json
import lzma
import random
import tarfile
import zipfile

import pytest

from tests.support.logs import FORMS, KILL, QUIET, journal, record, report, saver, tar, verdicts, zipped
from tpuguard.diagnose.case import Case
from tpuguard.diagnose.verdict import diagnose
from tpuguard.logs.entry import Scope
from tpuguard.logs.files import read_file

CLEAN = journal("0 kernel: eth0: link up").encode()
CRASH = journal(f"7 kernel: {KILL}").encode()
COMPRESSORS = (lambda data: gzip.compress(data, mtime=0), bz2.compress, lzma.compress)


@pytest.fixture
def save(tmp_path):
    return saver(tmp_path)


def verdict(data):
    case = Case(Scope())
    read_file(case, "input", io.BytesIO(data))
    (only,) = diagnose(case, "yes", lambda _: None)
    return only.verdict


class Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError


def zip_of(data, file=None, comment=b"", member_comment=b"", **options):
    file = file or io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        archive.mkdir("folder")
        for name in "ab":
            member = zipfile.ZipInfo(name)
            member.comment = member_comment
            with archive.open(member, "w", **options) as inner:
                inner.write(data)
    return file.getvalue()


def tar_of(data, **pax_headers):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        member = tarfile.TarInfo("long" * 30)
        member.size, member.pax_headers = len(data), pax_headers
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


PACKERS = (
    *COMPRESSORS,
    *(lambda data, pack=pack: pack(data) + bytes(8) + pack(data) + bytes(4) for pack in COMPRESSORS),
    lambda data: tar(a=data, b=data)[:3072],
    lambda data: tar_of(data)[:3072],
    lambda data: zipped(a=data, b=data),
    lambda data: zip_of(data, Pipe()),
    lambda data: zip_of(data, Pipe(), force_zip64=True),
)


@pytest.mark.parametrize("seed", range(len(PACKERS)))
def test_no_unread_byte_is_clean(seed):
    pack, chance = PACKERS[seed], random.Random(seed)
    whole = pack(CLEAN)
    assert (verdict(whole), verdict(pack(CRASH))) == ("no-evidence", "race")
    seams = [at for at in range(len(whole)) if at % 512 == 0 or whole.startswith((b"PK", whole[:3]), at)]
    for at in (*seams, len(whole), *chance.choices(range(len(whole)), k=40)):
        for planted in (b"\n" + CRASH, CRASH.ljust(512, b"\0"), chance.choice(PACKERS)(CRASH)):
            # Inserting moves what follows, and overwriting leaves every offset right.
            for rest in (whole[at:], whole[at + len(planted) :]):
                assert verdict(whole[:at] + planted + rest) != "no-evidence", (at, planted)


@pytest.mark.parametrize("pack", [*COMPRESSORS, tar_of])
@pytest.mark.parametrize("padding", [0, 512, 20_480])
def test_what_was_joined_is_all_read(pack, padding):
    long = CLEAN * 400
    assert verdict(pack(long) + bytes(padding) + pack(long + CRASH)) == "race"
    assert verdict(pack(long) + bytes(padding) + pack(long)) == "no-evidence"


def zip_with_a_gap():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a", CLEAN)
        archive.start_dir += file.write(CRASH)
        archive.writestr("b", CLEAN)
    return file.getvalue()


GZIP = gzip.compress(CLEAN)
UNREAD = {
    "after its compressed part": lzma.compress(tar(a=CLEAN)) + b"x",
    "gzip header": GZIP + GZIP[:3] + b"\x10" + GZIP[4:10] + CRASH + b"\0" + GZIP[10:],
    "between or after": tar(a=CLEAN).replace(CLEAN + b"\0", CLEAN + b"x"),
    "a comment in": tar_of(CLEAN, comment=KILL),
    "before the archive": zipped(a=CRASH) + zipped(a=CLEAN),
    "data after a was": zip_with_a_gap(),
    "comment or data after a was": zip_of(CLEAN, member_comment=CRASH),
    "comment or data after the archive": zip_of(CLEAN, comment=CRASH),
    "data after the archive": zipped(a=CLEAN) + CRASH,
    "utf-16": CLEAN.decode().encode("utf-16") + CRASH,
}


@pytest.mark.parametrize("named", UNREAD)
def test_what_was_not_read_is_named(save, named):
    result = report(save(UNREAD[named]))
    assert result["verdict"] == "inconclusive"
    assert named in result["not_searched"][0]


def test_a_zip_member_that_is_named_like_a_folder_is_read():
    assert verdict(zipped(**{"a": CLEAN, "b/": CRASH})) == "race"


BEGUN = "kernel: vbar_control_ag invoked oom-killer: gfp_mask=0xcc0"
OTHER_BEGUN = BEGUN.replace("vbar_control_ag", "grpc_worker")
TRACE = "kernel: CPU: 3 PID: 88 Comm: vbar_control_ag Not tainted"
BODY = (
    "kernel: memory: usage 153600kB, limit 153600kB, failcnt 9",
    "kernel: Memory cgroup stats for /kubepods/burstable/pod1:",
    "kernel: Tasks state (memory values in pages):",
    "kernel: [  pid  ]   uid  tgid total_vm      rss pgtables_bytes swapents oom_score_adj name",
    "kernel: oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null)",
)
VICTIM = "kernel: Killed process 7 (python3) total-vm:1kB"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([f"1 {BEGUN}", f"1 {TRACE}", f"2 {VICTIM}"], "no-evidence"),
        ([f"1 {OTHER_BEGUN}", f"2 {VICTIM}", f"3 {BEGUN}", f"4 {VICTIM}"], "no-evidence"),
        ([f"1 {OTHER_BEGUN}"], "inconclusive"),
        ([f"1 {BEGUN}", f"2 {BEGUN}", f"3 {VICTIM}"], "inconclusive"),
        ([f"1 {TRACE}", f"2 {OTHER_BEGUN}", f"3 {VICTIM}"], "inconclusive"),
        ([f"1 {BEGUN}", f"900 {VICTIM}"], "inconclusive"),
        ([f"1 {VICTIM}", f"2 {BEGUN}"], "inconclusive"),
        ([f"1 {BEGUN}", "2 kernel: Killed process 7"], "inconclusive"),
        *(([f"1 {line}"], "inconclusive") for line in BODY),
        ([*(f"1 {line}" for line in BODY), f"2 {VICTIM}"], "no-evidence"),
        ([f"1 {BEGUN}", *(f"2 {line}" for line in BODY), f"2 {VICTIM}"], "no-evidence"),
        ([f"1 {BEGUN}", f"2 {VICTIM}", f"9 {BODY[0]}"], "inconclusive"),
        ([f"1 {BEGUN}", f"2 {VICTIM}", f"200 {VICTIM}", f"400 {VICTIM}"], "no-evidence"),
    ],
)
def test_a_report_needs_its_own_victim_in_either_order(lines, expected):
    assert [verdict(CLEAN + journal(*each).encode()) for each in (lines, lines[::-1])] == [expected] * 2


@pytest.mark.parametrize("word", ["limit", "stats", "state"])
def test_a_report_is_seen_though_a_terminal_broke_its_line(word):
    broken = journal(*(f"1 {line}" for line in BODY if word in line)).replace(f" {word}", f"\n{word}")
    assert verdict(CLEAN + broken.encode()) == "inconclusive"


def test_another_nodes_victim_does_not_end_a_report(save):
    log = journal(f"1 {BEGUN}") + journal(f"1 {BEGUN}", f"2 {VICTIM}", node="node-b")
    assert verdicts(report(save(log))) == {"node-a": "inconclusive", "node-b": "no-evidence"}


STEP = "step 1 loss 2.3"


@pytest.mark.parametrize(
    "log",
    [
        *(FORMS[form]([record(STEP)]) for form in FORMS if "dmesg" in form or "serial" in form),
        "[  123.456789] calibration: entered phase 2\n",
        "[  123.456789] gke link ok\n",
        "Jan  2 12:00:00 rank0 kernel: fused_attention ready\n",
        "2026-03-14T09:31:07+00:00 worker-0 kernel: compiled matmul\n",
        "2026-03-14 09:31:07 UTC rank0 kernel: compiled matmul\n",
        "2026-03-14T09:31:07+0000 compiling kernel: matmul\n",
        "2026-03-14 09:31:07,120 flash-attention kernel: compiled\n",
        f"2026-03-14T09:31:07Z [ 12.000001] {STEP}\n",
        f"2026-03-14T09:31:07Z stdout F {QUIET}\n",
        f"[pod/train-0/main] {QUIET}\n",
        json.dumps(record(f"[ 12.000001] {STEP}")),
        json.dumps(record(STEP, container="kernel")),
        json.dumps(record(STEP) | {"logName": "projects/kernel-team/logs/ipykernel"}),
    ],
)
def test_a_jobs_log_that_looks_like_the_kernels_rules_nothing_out(save, log):
    result = report(save(log))
    assert result["verdict"] == "inconclusive"
    assert "could have shown a crash" in result["not_searched"][0]


@pytest.mark.parametrize("start", ["gke-tpu-a1 kernel:", "t1v-n-1a-w-0 kernel:", "vm kernel: [ 12.000001]"])
def test_a_machines_name_or_the_kernels_stamp_vouches_for_a_rare_message(start):
    assert verdict(f"Jan  2 12:00:00 {start} hrtimer: interrupt took 9 ns\n".encode()) == "no-evidence"


@pytest.mark.parametrize("device", ["cali3f1a9c07b2e", "gke7d20c4e91ab", "lxc_health"])
def test_a_pods_network_device_shows_that_a_log_is_the_kernels(device):
    assert verdict(f"[ 12.000001] {device}: renamed from eth0\n".encode()) == "no-evidence"


def test_the_serial_console_is_known_by_its_name_whatever_it_says():
    name = "projects/p/logs/serialconsole.googleapis.com%2Fserial_port_1_output"
    assert verdict(json.dumps(record("hello") | {"logName": name}).encode()) == "no-evidence"
