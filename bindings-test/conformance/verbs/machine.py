"""A made-up PCI tree in the guest's sysfs, for its two RDMA devices and the stand-in's two GPUs."""

import contextlib
import tempfile
from pathlib import Path

from guest import run

GPUS = ["0000:ab:00.0", "0000:ac:00.0"]

# Where a device may hang, and its node there. The first is beside GPU 0, and the last beside GPU 1.
SLOTS = {
    "switch": ("pci0000:00/0000:00:01.0/0000:01:00.0", 0),
    "bridge": ("pci0000:00/0000:00:02.0", 0),
    "node": ("pci0000:40/0000:40:01.0", 0),
    "system": ("pci0000:80/0000:80:01.0/0000:81:00.0", 1),
}


@contextlib.contextmanager
def replaced(directory):
    """An empty directory in place of this one, for every process."""
    run(f"mount -t tmpfs tmp {directory}")
    try:
        yield Path(directory)
    finally:
        run(f"umount {directory}")


def _add_device(root, slot, address, vendor, kind):
    parent, node = SLOTS[slot]
    device = Path(root, parent, address)
    device.mkdir(parents=True)
    for name, value in {"numa_node": node, "vendor": vendor, "class": kind}.items():
        (device / name).write_text(f"{value}\n")
    Path("/sys/bus/pci/devices", address).symlink_to(device)
    return device


@contextlib.contextmanager
def built(*slots):
    """The slots are those of rxe0 and rxe1."""
    ports = [Path(f"/sys/class/infiniband/rxe{number}").resolve() for number in (0, 1)]
    with (
        tempfile.TemporaryDirectory() as root,
        replaced("/sys/bus/pci/devices"),
        replaced("/sys/class/infiniband") as listed,
    ):
        for gpu, slot in zip(GPUS, ["switch", "system"], strict=True):
            _add_device(root, slot, gpu, "0x10de", "0x030200")
        for number, (port, slot) in enumerate(zip(ports, slots, strict=True)):
            copy = listed / port.name
            copy.mkdir()
            card = _add_device(root, slot, f"0000:1{number}:00.0", "0x15b3", "0x020700")
            for entry in port.iterdir():
                if entry.name != "device":
                    (copy / entry.name).symlink_to(entry)
            (copy / "device").symlink_to(card)
        yield


@contextlib.contextmanager
def with_peer_memory():
    with replaced("/sys/module") as modules:
        (modules / "nvidia_peermem").mkdir()
        (modules / "nvidia_peermem/version").touch()
        yield
