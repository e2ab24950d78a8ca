"""What the kernel knows about the calling process, and private networks for it to live in."""

import contextlib
import ctypes
import errno
import os
import resource
import shutil
import socket
import struct
import subprocess
from pathlib import Path

import pytest

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_IP = shutil.which("ip", path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin")

_libc = ctypes.CDLL(None, use_errno=True)


def descriptors():
    """Maps each open descriptor to what it names."""
    found = {}
    for entry in Path("/proc/self/fd").iterdir():
        # The descriptor that listed the directory is gone by now.
        with contextlib.suppress(FileNotFoundError):
            found[int(entry.name)] = str(entry.readlink())
    return found


def allow_descriptors(count=None):
    """Sets this process's limit on descriptors, by default to the highest that it may have."""
    _, highest = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest if count is None else count, highest))


def leave_descriptors(count):
    free = [os.dup(0) for _ in range(count + 1)]
    for descriptor in free:
        os.close(descriptor)
    allow_descriptors(free[-1])


def thread_count():
    return len(list(Path("/proc/self/task").iterdir()))


def mapping_count():
    return len(Path("/proc/self/maps").read_text().splitlines())


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def own_sockets(families, listening):
    """Copies of this process's sockets, for the caller to close."""
    found = []
    for descriptor, name in descriptors().items():
        if name.startswith("socket:"):
            copy = socket.socket(fileno=os.dup(descriptor))
            accepts = copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            if copy.family in families and bool(accepts) == listening:
                found.append(copy)
            else:
                copy.close()
    return found


def listening_addresses():
    addresses = []
    for copy in own_sockets((socket.AF_INET, socket.AF_INET6), listening=True):
        with copy:
            addresses.append(copy.getsockname()[:2])
    return addresses


def open_addresses():
    """Where strangers could reach this process: its listening and its datagram sockets."""
    addresses = listening_addresses()
    for copy in own_sockets((socket.AF_INET, socket.AF_INET6), listening=False):
        with copy:
            if copy.type == socket.SOCK_DGRAM:
                addresses.append(copy.getsockname()[:2])
    return addresses


def unix_socket_paths():
    paths = []
    for copy in own_sockets((socket.AF_UNIX,), listening=True):
        with copy:
            paths.append(os.fsdecode(copy.getsockname()))
    return paths


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def ip(command):
    subprocess.run([_IP, *command.split()], check=True, capture_output=True, timeout=20)


def _checked(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _enter_network(neighbour):
    if neighbour is None:
        user, group = os.getuid(), os.getgid()
        _checked(_libc.unshare(_CLONE_NEWUSER))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    else:
        with Path(f"/proc/{neighbour}/ns/user").open("rb") as namespace:
            _checked(_libc.setns(namespace.fileno(), _CLONE_NEWUSER))
    _checked(_libc.unshare(_CLONE_NEWNET))
    ip("link set lo up")


def isolated_process(world, neighbour=None):
    """A process in a network namespace of its own, which `neighbour` may then wire up."""
    if not _IP:
        pytest.skip("the ip command of iproute2 is not installed")
    process = world.process()
    try:
        process.run(_enter_network, neighbour and neighbour.pid)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"cannot make a network namespace here: {error}")
    return process


def join_network(pid):
    for kind in ["user", "net"]:
        with Path(f"/proc/{pid}/ns/{kind}").open("rb") as namespace:
            _checked(_libc.setns(namespace.fileno(), 0))


def two_hosts(world):
    """Two isolated processes, 192.0.2.1 and 192.0.2.2, joined by the interface `wire`."""
    first = isolated_process(world)
    second = isolated_process(world, first)
    try:
        first.run(ip, f"link add wire type veth peer name wire netns {second.pid}")
    except subprocess.CalledProcessError as error:
        pytest.skip(f"cannot make a veth pair here: {error.stderr}")
    for number, host in enumerate([first, second], 1):
        host.run(ip, f"address add 192.0.2.{number}/24 dev wire")
        host.run(ip, "link set wire up")
    return first, second


def shared_bytes(name):
    """How much of the shared memory with this name is resident in this process."""
    total, counts = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        if not line.split()[0].endswith(":"):
            counts = f"memfd:{name} " in line
        elif counts and line.startswith("Rss:"):
            total += int(line.split()[1]) * 1024
    return total


_LOAD, _JUMP_IF_EQUAL, _ANSWER = 0x20, 0x15, 0x06
_FAIL, _ALLOW = 0x0005_0000, 0x7FFF_0000


def _filter_calls(steps):
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_seccomp, by_filter = 38, 22, 2
    _checked(_libc.prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    description = struct.pack("HP", len(steps), ctypes.addressof(program))
    _checked(_libc.prctl(set_seccomp, ctypes.c_ulong(by_filter), description))


def deny_reading_processes():
    """From now on process_vm_readv fails with EPERM here, as it does under Yama."""
    call_number = {"x86_64": 310, "aarch64": 270}[os.uname().machine]
    steps = [(_LOAD, 0, 0, 0), (_JUMP_IF_EQUAL, 0, 1, call_number)]
    _filter_calls([*steps, (_ANSWER, 0, 0, _FAIL | errno.EPERM), (_ANSWER, 0, 0, _ALLOW)])


def deny_families(families, error):
    """From now on no such socket can be made here, as under systemd's RestrictAddressFamilies."""
    call_number, first_argument = {"x86_64": 41, "aarch64": 198}[os.uname().machine], 16
    for family in families:
        steps = [(_LOAD, 0, 0, 0), (_JUMP_IF_EQUAL, 0, 3, call_number)]
        steps += [(_LOAD, 0, 0, first_argument), (_JUMP_IF_EQUAL, 0, 1, family)]
        _filter_calls([*steps, (_ANSWER, 0, 0, _FAIL | error), (_ANSWER, 0, 0, _ALLOW)])
