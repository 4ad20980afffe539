"""Boots Debian's kernel in QEMU, with no network, and runs the guest's program to its end."""

import compileall
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import tpuguard

HERE = Path(__file__).parent
# tools/test-vfio.sh unpacks the kernel and busybox here.
PACKAGES = HERE.parents[1] / ".tools/vfio"
JOB_PACKAGE = HERE.parents[1] / "job"
MODULES = ("virtio_pci", "9pnet_virtio", "9p", "vfio_iommu_type1", "vfio-pci")
QEMU = "qemu-system-x86_64"
KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 intel_iommu=on transparent_hugepage=never",
    # They only slow the emulation down.
    "mitigations=off",
)
INIT = """#!/busybox sh
/busybox mkdir -p /box /dev /proc /sys /tmp /out /code /usr
/busybox --install -s /box
export PATH=/box
for folder in bin lib lib64; do ln -s usr/$folder /$folder; done
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t tracefs trace /sys/kernel/tracing
ip link set lo up
for module in /modules/*; do insmod $module; done
echo 1 >/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts
{mounts}
PYTHONPATH=/code {command}
sync
poweroff -f
"""


def qemu_version():
    return _output(QEMU, "--version").split()[3]


def run(folder, arguments, seconds, *, own_clock=False):
    """Returns the folder that the guest wrote its records to.

    With `own_clock`, the guest's time goes by its instructions, so other work on this machine delays nothing.
    """
    out = folder / "out"
    out.mkdir()
    # The guest borrows this machine's Python, read-only.
    shares = {path: path for path in ("/usr", sys.base_prefix, sys.prefix)}
    shares |= {"/code": _copy_code(folder / "code"), "/out": out}
    (kernel,) = PACKAGES.glob("boot/vmlinuz-*")
    initrd = _initrd(folder, kernel.name.removeprefix("vmlinuz-"), shares, arguments)
    console = folder / "console.log"
    console.touch()
    # The limit is a program of its own, so that it holds even if the test is killed.
    command = ["timeout", "--foreground", "--signal=KILL", str(seconds)]
    command += [QEMU, "-accel", "tcg", "-M", "q35", "-smp", "1", "-m", "1024", "-no-reboot"]
    command += ["-nodefaults", "-nic", "none", "-display", "none", "-serial", f"file:{console}"]
    command += ["-kernel", kernel, "-initrd", initrd, "-append", " ".join(KERNEL_OPTIONS)]
    command += ["-device", "intel-iommu", "-device", "nvme,serial=chip,addr=10.0"]
    if own_clock:
        # At 8 ns an instruction a read takes far longer than on a real host. Idle time is skipped.
        command += ["-icount", "shift=3,sleep=off"]
    for number, source in enumerate(shares.values()):
        access = "" if source == out else ",readonly=on"
        share = f"local,path={source},mount_tag=share{number},security_model=none,multidevs=remap{access}"
        command += ["-virtfs", share]
    status = subprocess.run(command, stdin=subprocess.DEVNULL).returncode
    assert (out / "run.json").exists(), (
        f"the guest failed, or took over {seconds}s (status {status}):\n{console.read_text()[-4000:]}"
    )
    return out


def _copy_code(code):
    # A copy, so that an edit during the run changes nothing. Compiled here, where that is quick.
    shutil.copytree(Path(tpuguard.__file__).parent, code / "tpuguard")
    shutil.copytree(HERE / "guest", code / "guest")
    shutil.copytree(HERE / "stand_in/jax", code / "jax")
    _job_python(code / "without_package")
    packages = _job_python(code / "with_package")
    shutil.copytree(JOB_PACKAGE / "tpuguard_job", packages / "tpuguard_job")
    shutil.copy(JOB_PACKAGE / "tpuguard_job.pth", packages)
    compileall.compile_dir(code, quiet=1)
    return code


def _job_python(folder):
    """Makes an empty environment whose Python is named `job`, and returns its folder of packages."""
    venv.create(folder, symlinks=True)
    (folder / "bin/job").symlink_to("python")
    (packages,) = folder.glob("lib/*/site-packages")
    return packages


def _initrd(folder, release, shares, arguments):
    tree = folder / "initrd"
    (tree / "modules").mkdir(parents=True)
    busybox = shutil.copy(PACKAGES / "bin/busybox", tree)
    needed = _output("modprobe", "-d", PACKAGES, "-S", release, "--show-depends", "-a", *MODULES)
    for number, module in enumerate(dict.fromkeys(line.split()[1] for line in needed.splitlines())):
        shutil.copy(module, tree / f"modules/{number:02}.ko")
    mounts = (
        f"mkdir -p {path}; mount -t 9p -o trans=virtio,cache=loose,msize=512000 share{number} {path}"
        for number, path in enumerate(map(shlex.quote, shares))
    )
    command = shlex.join([sys.executable, "-m", "guest", *map(str, arguments)])
    (tree / "init").write_text(INIT.format(mounts="\n".join(mounts), command=command))
    (tree / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    archive = folder / "initrd.cpio"
    with archive.open("wb") as file:
        subprocess.run(
            [busybox, "cpio", "-o", "-H", "newc"], input=names.encode(), stdout=file, cwd=tree, check=True
        )
    return archive


def _output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
