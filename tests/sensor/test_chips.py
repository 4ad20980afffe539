import pytest

from tests.support.api_server import pod
from tests.support.cluster import tell
from tpuguard.model.look import Look, Memory
from tpuguard.sensor.host.cgroup import find_memory_cgroup
from tpuguard.sensor.host.chips import Chips
from tpuguard.sim import replies
from tpuguard.sim.tree import create_devices


@pytest.mark.parametrize(
    ("generation", "devices"),
    [("7x", 8), *((name, 4) for name in ("v2", "v3", "v4", "v4-lite", "v5e", "v5p", "v6e", "8i", "8t"))],
)
def test_every_generation_is_found_and_read(make_rig, generation, devices):
    rig = make_rig(generation=generation)
    rig.reading_job()
    assert [device["generation"] for device in rig.agent.exporter.status()["devices"]] == [
        generation
    ] * devices
    assert rig.page.value("tpu_chips") == len(rig.page.tensorcore) == 4


def test_functions_of_one_slot_are_one_chip_of_a_generation_whose_size_is_unknown(root):
    for device in create_devices(root, "7x", 4, 0):
        (device.folder / "device").write_text("0x0083\n")
    assert Look(0, Chips(root).read()).layout.chips == 4


@pytest.mark.parametrize("holders", ["procfs", "pods"])
@pytest.mark.parametrize("generation", ["v2", "v3", "v4"])
def test_an_accel_host_is_idle_by_its_owner_files_while_enable_stays_1(make_rig, generation, holders):
    rig = make_rig(generation=generation, holders=holders)
    tell(rig, pod())
    rig.host.spawn("only-looking").open("/dev/accel0")
    assert rig.reads_during(100) == 0
    assert (rig.page.tensorcore, rig.page.values("tpu_device_state", state="idle")) == ([0] * 4, [1] * 4)
    job = rig.reading_job()
    assert {device["enable"] for device in rig.agent.exporter.status()["devices"]} == {1}
    rig.time.play(rig.host.crash(job))
    assert rig.reads_during(100) == 0
    assert (rig.page.tensorcore, rig.page.value("tpuguard_resets_seen_total")) == ([0] * 4, 8)


def test_the_accel_owner_is_the_holder_and_a_reset_that_it_asks_for_is_seen(make_rig):
    rig = make_rig(generation="v4")
    rig.host.spawn("only-looking").open("/dev/accel0")
    job = rig.reading_job()
    assert rig.agent.exporter.status()["devices"][0]["holder"]["pid"] == job.process.pid
    rig.host.devices[0].set_owner(job.process.pid)
    assert rig.reads_during(59) == 0


def test_a_reply_for_each_device_carries_core(make_rig):
    rig = make_rig(generation="7x")
    rig.vbar.reply = replies.host_metrics(8).SerializeToString()
    rig.reading_job()
    assert rig.page.value("tpu_tensorcore_utilization_ratio", chip="1", core="1") == 0.7616


def test_pci_id_adds_a_device(root):
    [device] = create_devices(root, "v6e", 1, 0)
    (device.folder / "device").write_text("0x00aa\n")
    assert Chips(root).read() == ()
    assert [d.generation.name for d in Chips(root, [(0x1AE0, 0xAA)]).read()] == ["unknown"]


def test_the_cdev_interface_has_no_group_descriptor(make_rig):
    rig = make_rig(chips=1)
    (rig.host.devices[0].folder / "vfio-dev/vfio7").mkdir(parents=True)
    job = rig.host.spawn("python3")
    job.open("/dev/vfio/devices/vfio7")
    rig.host.devices[0].set_enable(1)
    assert rig.reads_during(62) == 1


V1 = {
    "memory.usage_in_bytes": "900",
    "memory.limit_in_bytes": "1000",
    "memory.stat": "rss 1\ntotal_rss 500\ntotal_inactive_file 300\n",
}
V2 = {"memory.current": "900", "memory.max": "1000", "memory.stat": "anon 500\ninactive_file 300\n"}


@pytest.mark.parametrize(
    ("listing", "mount", "files", "limit"),
    [
        ("5:cpu,cpuacct:/x\n4:memory:/kubepods/pod1/c[1]\n0::/\n", "memory", V1, 1000),
        ("4:memory:/kubepods/pod1/c[1]\n", "memory", V1 | {"memory.limit_in_bytes": str(2**63 - 4096)}, None),
        ("0::/kubepods/pod1/c[1]\n", "", V2, 1000),
        ("0::/kubepods/pod1/c[1]\n", "", V2 | {"memory.max": "max\n"}, None),
        ("0::/../../pod1/c[1]\n", "", V2, 1000),
    ],
    ids=["v1", "v1 without a limit", "v2", "v2 without a limit", "from another cgroup namespace"],
)
def test_memory_against_the_cgroup_limit(root, listing, mount, files, limit):
    folder = root / "sys/fs/cgroup" / mount / "kubepods/pod1/c[1]"
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    (root / "proc/7").mkdir(parents=True)
    (root / "proc/7/cgroup").write_text(listing)
    assert find_memory_cgroup(root, 7).read() == Memory(working_set=600, anonymous=500, limit=limit)
