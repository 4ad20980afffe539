"""One simulated chip on the real /proc. A plain file stands in for its node."""

import random

from tpuguard.sim.tree import create_devices


def real_chip(root):
    """Returns the device and its node. Tests share one /proc, so each has a group of its own."""
    (root / "proc").symlink_to("/proc")
    [device] = create_devices(root, "v6e", 1, idle_enable=0)
    group = str(random.SystemRandom().randrange(10**9))
    (device.folder / "iommu_group").unlink()
    (device.folder / "iommu_group").symlink_to(group)
    node = root / "dev/vfio" / group
    node.parent.mkdir(parents=True)
    node.touch()
    return device, node
