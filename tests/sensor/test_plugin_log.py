import os
import tracemalloc

import pytest

from tpuguard.model.signatures import CHECKSUM_ERROR
from tpuguard.sensor.host.plugin_log import PluginLog

FOLDER = "var/log/pods/kube-system_tpu-device-plugin-x_uid/tpu-device-plugin"


def line(text=CHECKSUM_ERROR, tag="F", stream="stderr"):
    return f"2026-01-02T12:00:00.0Z {stream} {tag} {text}\n"


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", errors="surrogateescape") as file:
        file.write(text)


@pytest.fixture
def path(root):
    append(root / FOLDER / "0.log", line())
    return root / FOLDER / "0.log"


@pytest.fixture
def errors(root, path):
    log = PluginLog(root, lambda: 0)
    log.refresh()
    return lambda: log.refresh() or log.errors


def test_old_lines_are_not_replayed(errors, path):
    append(path, line("all is well \udcff"))
    assert errors() == 0


def test_a_line_written_in_two_pieces_counts_once(errors, path):
    append(path, line()[:-10])
    assert errors() == 0
    append(path, line()[-10:])
    assert errors() == 1


def test_partial_lines_are_joined_by_stream(errors, path):
    append(path, line("match with the", "P") + line("other", stream="stdout") + line(" metrics data"))
    assert errors() == 1


def test_rotation_loses_and_repeats_nothing(errors, path):
    append(path, line())
    rotated = path.rename(path.with_name("0.log.20260102-120000"))
    append(rotated, line())
    append(path, line())
    assert [errors(), errors()] == [3, 3]


def burst(megabytes):
    return line("x" * 64) * (megabytes * 10_000)


def rotate(path, number):
    """As the kubelet does it: older files are compressed, and the newest is only renamed."""
    for older in path.parent.glob("0.log.*[0-9]"):
        older.with_name(f"{older.name}.gz").write_bytes(b"\x1f\x8b")
        older.unlink()
    path.rename(path.with_name(f"0.log.20260102-12000{number}"))
    path.touch()


def test_an_error_behind_a_burst_is_seen_at_once_though_the_log_rotates(errors, path):
    append(path, burst(2) + line())
    rotate(path, 0)
    assert [errors(), errors()] == [1, 1]


def test_a_deleted_file_is_read_to_its_end_in_bounded_memory_and_then_closed(errors, path):
    descriptors = len(os.listdir("/proc/self/fd"))
    append(path, burst(20) + line())
    path.unlink()
    tracemalloc.start()
    counts, peak = [errors(), errors(), errors()], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (counts, peak < 1 << 20) == ([0, 1, 1], True)
    assert len(os.listdir("/proc/self/fd")) < descriptors


def test_two_rotations_between_passes(errors, path):
    for number in range(2):
        append(path, line())
        rotate(path, number)
    append(path, line())
    assert [errors(), errors()] == [3, 3]


def test_a_line_written_after_the_rename_was_seen(errors, path):
    with path.open("a") as runtime:
        rotate(path, 0)
        assert errors() == 0
        runtime.write(line())
    assert errors() == 1


def test_a_file_rotated_before_we_came_is_history(root, path):
    rotate(path, 0)
    log = PluginLog(root, lambda: 0)
    log.refresh()
    log.refresh()
    assert (log.available, log.errors) == (True, 0)


@pytest.mark.parametrize("more", [0, 50], ids=["shorter", "grown past the old end"])
def test_a_truncated_file_is_read_from_its_start(errors, path, more):
    append(path, line("well") * 5 + "2026-01-02T12:00:00.0Z std")
    assert errors() == 0
    path.write_text((line() + line("well") * more).replace("12:00", "12:01"))
    assert [errors(), errors()] == [1, 1]


@pytest.mark.parametrize("before", [0, 65_450, 131_000, 1_500_000])
def test_an_error_anywhere_in_a_long_line_counts_once(errors, path, before):
    text = "x" * before + CHECKSUM_ERROR + "x" * 700_000
    append(path, line(text)[:-1])
    errors()
    append(path, "\n")
    assert errors() == 1
    append(path, "".join(line(text[n : n + 16_384], "P") for n in range(0, len(text), 16_384)) + line(""))
    assert [errors(), errors(), errors()][-1] == 2


def test_the_jobs_own_log_in_the_plugins_pod_is_not_even_opened(errors, path):
    descriptors = len(os.listdir("/proc/self/fd"))
    append(path.parent.with_name("sidecar-log-collector") / "0.log", line())
    assert errors() == 0
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    append(path.parent.with_name("vbar-control-agent") / "0.log", line())
    assert errors() == 1


def test_open_files_are_bounded(errors, path):
    descriptors = len(os.listdir("/proc/self/fd"))
    for number in range(1, 100):
        append(path.with_name(f"{number}.log"), line("well"))
    assert errors() == 0
    assert len(os.listdir("/proc/self/fd")) < descriptors + 32


def test_a_restarted_container_is_read_from_its_start(errors, path):
    append(path.with_name("1.log"), line())
    assert errors() == 1


def test_another_namespace_cannot_stop_reads(errors, root):
    append(root / FOLDER.replace("kube-system", "default") / "0.log", line())
    assert errors() == 0


def test_an_error_holds_for_the_settle_time(path, rig):
    rig.agent.sensor.host.follow_plugin_log()
    rig.reading_job()
    append(path, line())
    rig.agent.sensor.host.follow_plugin_log()
    assert rig.reads_during(59) == 0
    assert "corruption" in rig.page.holds
    assert rig.page.tensorcore == []
    assert rig.reads_during(3) == 1
    assert rig.alerts("ChecksumError") == ["firing", "resolved"]
