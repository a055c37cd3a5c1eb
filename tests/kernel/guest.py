"""Boots Debian's Linux under QEMU, and runs scenarios in its cgroups through agent.py.

The guest is emulated in software and has no network. It sees the system's programs, Python and
the project, all read-only and at their own paths.
"""

import json
import os
import select
import shlex
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
KERNEL = ROOT / "build/guest-kernel"
MODULES = ("virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "crc32c_generic", "ext4")
RAM = "2816M"  # For a group of 2 GiB.
BOOT_SECONDS = 300


@dataclass(frozen=True)
class Group:
    """A cgroup, and the state of the machine around it. Sizes are MiB."""

    limit: int = 256
    swap: int = 0  # The size of the machine's swap device.
    swap_limit: int | None = None  # How much of it the group may use.
    huge_pages: str = "always"
    page_cache: int = 0  # The size of a file that is written in the group first.
    cold: bool = False  # Whether code is read afresh, and so charged to the group.
    timeout: int = 120  # Seconds, after which the scenario has stalled.


@dataclass(frozen=True)
class Outcome:
    ending: str  # "finished", "error" (out of memory, and caught), "killed", "stalled" or "crashed"
    figures: dict = field(default_factory=dict)  # What the scenario returned.
    output: str = ""
    seconds: float = 0


def shared_folders():
    extra = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    wanted = {"/usr", "/etc", ROOT, sys.prefix, sys.base_prefix, *filter(os.path.isabs, extra)}
    folders = {Path(folder) for folder in wanted}
    return sorted(folder for folder in folders if not folders & set(folder.parents))


def modules_in_load_order():
    (tree,) = (KERNEL / "lib/modules").iterdir()
    lines = (tree / "modules.dep").read_text().replace(":", "").splitlines()
    needs = {Path(paths[0]).name.split(".")[0]: paths for paths in map(str.split, lines)}
    # A module that is built in has no line.
    ordered = (path for name in MODULES for path in reversed(needs.get(name, [])))
    return [tree / path for path in dict.fromkeys(ordered)]


def init_script(modules, folders, cgroup_version):
    mount_cgroups = {
        1: "mount -t tmpfs none /sys/fs/cgroup; mkdir /sys/fs/cgroup/memory\n"
        "mount -t cgroup -o memory none /sys/fs/cgroup/memory",
        2: "mount -t cgroup2 none /sys/fs/cgroup\n"
        "echo +memory > /sys/fs/cgroup/cgroup.subtree_control",
    }
    variables = {
        "HOME": "/scratch",
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/busybox",
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "PYTHONDONTWRITEBYTECODE": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    agent = [*map("=".join, variables.items()), sys.executable, str(HERE / "agent.py")]
    share = "mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000"
    return "\n".join(
        [
            "#!/busybox/busybox sh",
            "/busybox/busybox --install -s /busybox; export PATH=/busybox",
            "mkdir -p /proc /sys /dev /tmp /scratch",
            "mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev",
            "mkdir /dev/shm; mount -t tmpfs none /dev/shm; ip link set lo up",
            *(f"insmod /modules/{module.name}" for module in modules),
            *(
                f"mkdir -p {folder}; {share} share{number} {folder}"
                for number, folder in enumerate(shlex.quote(str(path)) for path in folders)
            ),
            "mount -t ext4 /dev/vda /scratch; cd /scratch; stty -echo",
            mount_cgroups[cgroup_version],
            f"env {shlex.join(agent)}",
            "poweroff -f",
        ]
    )


def build_initrd(work, folders, cgroup_version):
    tree = work / "tree"
    (tree / "modules").mkdir(parents=True)
    (tree / "busybox").mkdir()
    shutil.copy(shutil.which("busybox"), tree / "busybox")
    for name in ("bin", "sbin", "lib", "lib64"):
        (tree / name).symlink_to(f"usr/{name}")
    modules = modules_in_load_order()
    for module in modules:
        shutil.copy(module, tree / "modules")
    (tree / "init").write_text(init_script(modules, folders, cgroup_version))
    (tree / "init").chmod(0o755)
    subprocess.run("find . | cpio --quiet -o -H newc > ../initrd", shell=True, cwd=tree, check=True)
    return work / "initrd"


def blank_disk(path, size):
    with path.open("wb") as disk:
        disk.truncate(size)
    return ["-drive", f"file={path},format=raw,if=virtio,cache=unsafe"]


class Guest:
    def __init__(self, work, cgroup_version, cpus):
        self.name = f"v{cgroup_version}"
        folders = shared_folders()
        (image,) = KERNEL.glob("boot/vmlinuz-*")
        self.release = image.name.removeprefix("vmlinuz-")
        command = ["qemu-system-x86_64", "-accel", "tcg,tb-size=256", "-cpu", "Nehalem"]
        command += ["-smp", str(cpus), "-m", RAM, "-nic", "none", "-no-reboot"]
        command += ["-display", "none", "-monitor", "none", "-serial", "stdio"]
        command += ["-kernel", image, "-initrd", build_initrd(work, folders, cgroup_version)]
        command += ["-append", "console=ttyS0 loglevel=0 panic=-1 mitigations=off init_on_alloc=0"]
        command += blank_disk(work / "scratch", 4 << 30) + blank_disk(work / "swap", 1 << 30)
        subprocess.run(
            ["/sbin/mkfs.ext4", "-q", "-Elazy_itable_init=0", work / "scratch"], check=True
        )
        for number, folder in enumerate(folders):
            options = "security_model=none,readonly=on,multidevs=remap"
            command += ["-virtfs", f"local,path={folder},mount_tag=share{number},{options}"]
        self._qemu = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._ready = False

    def run(self, scenario, group, allocator="lowtide", **arguments):
        """Runs a function of scenarios.py in a new process, in a new group."""
        if not self._ready:
            self._ready = self._answer(BOOT_SECONDS)
        request = {"scenario": scenario, "group": asdict(group), "allocator": allocator}
        self._qemu.stdin.write(json.dumps(request | {"arguments": arguments}).encode() + b"\n")
        return Outcome(**self._answer(group.timeout + BOOT_SECONDS))

    def close(self):
        self._qemu.kill()
        self._qemu.communicate()

    def _answer(self, seconds):
        console = []
        while select.select([self._qemu.stdout], [], [], seconds)[0]:
            line = self._qemu.stdout.readline().decode(errors="replace")
            if not line:
                break
            _, marked, answer = line.partition("agent: ")
            if marked:
                return json.loads(answer)
            console.append(line)
        raise RuntimeError(f"the guest gave no answer. Its console says:\n{''.join(console)}")
