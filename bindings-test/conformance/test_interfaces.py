"""Firewalls, hosts with many or changing interfaces, sandboxes and limits, each in a namespace."""

import errno
import os
import resource
import signal
import socket
from pathlib import Path

import pytest
from harness import (
    KIB,
    MIB,
    SECOND,
    Key,
    Kind,
    Refused,
    Status,
    call,
    ffi,
    join,
    lib,
    paths,
    pattern,
    query,
    refused,
    share,
    system,
)

LISTENING = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}


def ip(process, *commands):
    for command in commands:
        process.run(system.ip, command)


def meet(a, b, address=None):
    a.use(a.connect(address or b.address))
    a.send(pattern(MIB))
    assert b.receive(MIB) == pattern(MIB)


def address_now(worker, form=lib.SENNIT_ADDRESS_FULL):
    return worker.blob("worker_address", worker.handle, form)


def addresses_in_use(worker):
    found = set()
    for index in range(1000):
        try:
            device = query("context_device", worker.context, index)
        except Refused:
            break
        if device.transport in {"tcp", "udp"} and device.flags & lib.SENNIT_DEVICE_IN_USE:
            found.add(device.address)
    return found - {"::1"}


def reach(worker, address=None, host=None, port=0, timeout=5 * SECOND):
    """Maps "transport peer" to the status and the outcome. Use it with worker.run."""
    routes = ffi.new("sennit_route_result[64]")
    target = (address, len(address or b""), host and host.encode(), port)
    count = call(
        "context_reach", worker.context, *target, timeout, routes, ffi.sizeof(routes[0]), 64
    )

    def text(array):
        return ffi.string(array).decode()

    return {
        f"{text(route.transport)} {text(route.peer)}".strip(): (route.status, text(route.outcome))
        for route in routes[0:count]
    }


def hosts_of(routes):
    return [route.split()[1].rpartition(":")[0] for route in routes]


# ---- The setting interfaces

ETH1, ETH10, DOCKER, LOOPBACK = "10.1.0.1", "10.2.0.1", "172.17.0.1", "127.0.0.1"


def crowded_host(world):
    host = system.isolated_process(world)
    ip(host, "link add eth1 type veth peer name eth10", "link add docker0 type veth peer name x")
    for name, address in [("eth1", ETH1), ("eth10", ETH10), ("docker0", DOCKER)]:
        ip(host, f"address add {address}/16 dev {name}", f"link set {name} up")
    return host


def test_interfaces_are_chosen_as_users_of_nccl_and_open_mpi_type_them(world):
    host = crowded_host(world)
    for typed, expected in {
        "eth": {ETH1, ETH10},
        "eth1": {ETH1},
        "ETH*": {ETH1, ETH10},
        "eth?": {ETH1},
        "=eth,eth10": {ETH10},
        "ib0, eth10": {ETH10},
        "^docker0": {ETH1, ETH10, LOOPBACK},
        "^docker,lo": {ETH1, ETH10},
        "^ docker0, ^lo": {ETH1, ETH10},
        "^=docker,lo": {ETH1, ETH10, DOCKER},
        "^ib0": {ETH1, ETH10, DOCKER, LOOPBACK},
        "eth,^eth1": {ETH10},
        "all,^172.16.0.0/12": {ETH1, ETH10, LOOPBACK},
        "10.0.0.0/8": {ETH1, ETH10},
        "10.2.3.4/15;fd00::/8": {ETH10},
        "10.1.0.1": {ETH1},
        "172.17.*": {DOCKER},
    }.items():
        assert host.worker(interfaces=typed).run(addresses_in_use) == expected, typed


def test_interfaces_that_match_nothing_or_are_malformed_are_refused(world):
    host = crowded_host(world)
    for typed, saying in {
        "ib0,wlan*": f"eth1 ({ETH1})",
        "=eth": "matches one of",
        "192.168.0.0/16": "matches one of",
        "eth1,10.0.0.0/33": "10.0.0.0/8",
        "10.0.0.0/255.0.0.0": "10.0.0.0/8",
        "^10.0/8": "10.0.0.0/8",
        "^": "items",
    }.items():
        with refused(Status.BAD_SETTING, saying=saying):
            host.worker(interfaces=typed)


@pytest.mark.full
def test_no_port_opens_on_an_excluded_interface(world):
    host = crowded_host(world)
    host.worker(interfaces="^docker0,lo", transports="tcp,udp")
    assert {address for address, _ in host.run(system.open_addresses)} == {ETH1, ETH10}


def test_a_name_does_not_become_a_prefix_when_its_interface_goes(world):
    host, _ = paths.two_wires(world)
    worker = host.worker(interfaces="wire", reachable=False)
    ip(host, "link delete wire")
    address_now(worker)
    assert host.run(system.open_addresses) == []


# ---- Ranking, and interfaces that come later


def add_bridges(count, with_carrier):
    for n in range(count):
        system.ip(f"link add br{n} up type bridge")
        system.ip(f"link add in{n} up master br{n} type veth peer name out{n}")
        system.ip(f"address add 172.20.{n}.1/24 dev br{n}")
        if with_carrier:
            system.ip(f"link set out{n} up")


def lay_wire(first, second):
    ip(first, f"link add wire up type veth peer name wire netns {second.pid}")
    for number, host in enumerate([first, second], 1):
        ip(host, f"address add 192.0.2.{number}/24 dev wire", "link set wire up")


def unwired_hosts(world):
    first = system.isolated_process(world)
    return first, system.isolated_process(world, first)


@pytest.mark.only("tcp", "udp")
@pytest.mark.parametrize("count", [3, pytest.param(20, marks=pytest.mark.full)])
@pytest.mark.parametrize("with_carrier", [False, pytest.param(True, marks=pytest.mark.full)])
def test_bridges_do_not_crowd_the_real_interface_out(world, transport, count, with_carrier):
    first, second = unwired_hosts(world)
    second.run(add_bridges, count, with_carrier)
    lay_wire(first, second)
    a, b = (host.worker(interfaces="^lo", transports=transport) for host in (first, second))
    assert hosts_of(a.run(reach, b.address, timeout=0))[0] == "192.0.2.2"
    meet(a, b, address_now(b, lib.SENNIT_ADDRESS_COMPACT))


@pytest.mark.full
def test_the_default_route_and_each_interfaces_first_address_rank_high(world):
    first, second = paths.two_wires(world)
    ip(second, "address add 192.0.2.3/24 dev wire")
    a = first.worker(transports="tcp")

    def ranking():
        address = second.worker(interfaces="wire*", transports="tcp").address
        return hosts_of(a.run(reach, address))

    assert ranking() == ["192.0.2.2", "198.51.100.2", "192.0.2.3"]
    ip(second, "route add default via 198.51.100.1")
    assert ranking() == ["198.51.100.2", "192.0.2.2", "192.0.2.3"]


@pytest.mark.only("tcp", "udp")
@pytest.mark.parametrize(
    "interfaces", ["all", pytest.param("lo,192.0.2.0/24", marks=pytest.mark.full)]
)
def test_an_interface_that_comes_up_later_is_used(world, transport, interfaces):
    first, second = unwired_hosts(world)
    a, b = (host.worker(interfaces=interfaces, transports=transport) for host in (first, second))
    assert address_now(b) == b.address
    lay_wire(first, second)
    meet(a, b, address_now(b))
    ip(second, "link set wire down")
    assert address_now(b) == b.address


def test_an_interface_that_comes_up_later_gives_an_open_endpoint_a_path(world):
    hosts = system.two_hosts(world)
    a = hosts[0].worker(interfaces="all", transports="tcp")
    b = hosts[1].worker(interfaces="all", transports="tcp", options=LISTENING)
    for worker, endpoint in zip((a, b), join(a, b), strict=True):
        worker.use(endpoint)
    paths.add_second_wire(*hosts)
    paths.widen(a, b, 2)


# ---- Ports


def open_ports(process):
    return {port for _, port in process.run(system.open_addresses)}


def test_every_port_is_in_the_range_until_that_is_used_up(world):
    first, second = system.two_hosts(world)
    settings = {"interfaces": "all", "transports": "tcp,udp", "ports": "40000-40002"}
    a = first.worker(**settings | {"transports": "udp"}, reachable=False)
    b, _ = (second.worker(**settings) for _ in range(2))
    meet(a, b)
    b.listen(None)
    assert open_ports(first) <= open_ports(second) == {40000, 40001, 40002}
    with refused(Status.ADDRESS_IN_USE, saying="SENNIT_PORTS=40000-40002"):
        second.worker(**settings)
    assert b.listen(None, 50000)[1] == 50000


def ports_setting(context):
    infos = (query("context_setting", context, index) for index in range(1000))
    return next(info.value for info in infos if info.name == "ports")


def test_a_range_of_ports_is_read_as_people_type_it(world):
    for typed in [
        "40000-40099",
        " '40000 - 40099'\r",
        "40000:40099",
        "40000..40099",
        "40000\u201340099",
    ]:
        assert ports_setting(world.context({"ports": typed})) == "40000-40099"
    assert ports_setting(world.context({"ports": "40000"})) == "40000-40000"
    assert ports_setting(world.context({"ports": "0"})) == "any"
    for typed in ["9-1", "0-9", "1-65536", "40000-", "-9", "40000,40099", "1 9", "1-2,4-5", "ssh"]:
        with refused(Status.BAD_SETTING, saying="40000-40099"):
            world.context({"ports": typed})


def leave_two_local_ports():
    Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("50000 50001")


def test_running_out_of_local_ports_is_named(world):
    host = system.isolated_process(world)
    host.run(leave_two_local_ports)
    a, b = (host.worker(transports="tcp", reachable=False) for _ in range(2))
    b.listen(port=4000)
    for _ in range(3):
        a.dial("127.0.0.1", 4000)
    down = a.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.NO_RESOURCE
    assert "out of local ports" in a.explain(down)
    with refused(Status.NO_RESOURCE, saying="ip_local_port_range"):
        a.listen()


# ---- Trying routes


def test_each_route_is_tried_and_the_peers_program_hears_nothing(world):
    here, there = system.two_hosts(world)
    ip(there, *(f"address add 198.51.100.{last}/32 dev wire" for last in [1, 2, 3]))
    ip(here, "route add 198.51.100.2 dev wire", "address add 198.51.100.3/32 dev lo")
    ip(here, "neighbour add 198.51.100.2 lladdr 02:00:00:00:00:99 dev wire")
    a = here.worker(interfaces="all")
    b = there.worker(interfaces="wire", transports="tcp", ports="4000", options=LISTENING)
    assert a.run(reach, b.address, timeout=SECOND // 2) == {
        "tcp 192.0.2.2:4000": (Status.OK, "the worker answers"),
        "tcp 198.51.100.1:4000": (Status.SYSTEM, "Cannot connect: Network is unreachable"),
        "tcp 198.51.100.2:4000": (Status.TIMED_OUT, "no answer"),
        "tcp 198.51.100.3:4000": (Status.UNREACHABLE, "Connection refused"),
    }
    assert "not a listener" in a.run(reach, None, "192.0.2.2", 4000)["tcp 192.0.2.2:4000"][1]

    c = there.worker(interfaces="wire", transports="shm,udp", ports="4001", reachable=False)
    c.listen("192.0.2.2")
    statuses = {
        route: status for route, (status, _) in a.run(reach, None, "192.0.2.2", 4001).items()
    }
    assert statuses.pop("shm") != Status.OK
    assert statuses == {"tcp 192.0.2.2:4001": Status.OK, "udp 192.0.2.2:4001": Status.OK}
    assert b.events_left() == c.events_left() == []
    with refused(Status.INVALID):
        a.run(reach, b.address, "192.0.2.2", 4000)
    with refused(Status.BAD_ADDRESS):
        a.run(reach, b.address[:-1])


# ---- Sandboxes and limits


@pytest.mark.only("tcp", "udp")
@pytest.mark.parametrize(
    ("denied", "error", "left"),
    [
        ([socket.AF_NETLINK], errno.EAFNOSUPPORT, {"192.0.2.2", "2001:db8::2"}),
        ([socket.AF_NETLINK, socket.AF_INET6, socket.AF_UNIX], errno.EPERM, {"192.0.2.2"}),
        ([socket.AF_INET], errno.EAFNOSUPPORT, {"2001:db8::2"}),
    ],
    ids=["netlink", "all-but-ipv4", "ipv4"],
)
def test_what_is_left_is_used_where_families_are_denied(world, transport, denied, error, left):
    hosts = system.two_hosts(world)
    if not hosts[0].run(system.has_ipv6):
        pytest.skip("the kernel has no IPv6")
    for number, host in enumerate(hosts, 1):
        ip(host, f"address add 2001:db8::{number}/64 dev wire nodad")
        host.run(system.deny_families, denied, error)
    a = hosts[0].worker(interfaces="wire", transports=transport)
    b = hosts[1].worker(interfaces="all", transports=transport)
    assert b.run(addresses_in_use) - {LOOPBACK} == left
    meet(a, b)
    a.dial(min(left), b.listen(None)[1])
    b.event(Kind.CONNECTION_REQUEST)


def test_shared_memory_works_where_all_of_ip_is_denied(world):
    host = system.isolated_process(world)
    host.run(
        system.deny_families, [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK], errno.EPERM
    )
    a, b = host.worker(), host.worker()
    meet(a, b)
    with refused(Status.UNSUPPORTED, saying="TCP"):
        b.listen()


def limit_files(size):
    """Python ignores the signal, but a C program dies of it."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(MIB, "shm"), pytest.param(20 * KIB, "tcp", marks=pytest.mark.full), (0, "tcp")],
)
def test_everything_works_under_a_limit_on_the_size_of_files(world, limit, expected):
    host = system.isolated_process(world)
    host.run(limit_files, limit)
    a, b = host.worker(), host.worker()
    meet(a, b)
    assert a.link().transport == expected
    a.lend(pattern(2 * MIB))
    assert b.receive(2 * MIB) == pattern(2 * MIB)
    window = share(b, a, 2 * MIB, allocated=True)
    a.done(a.put(window.key, MIB, b"far"))
    assert window.read(MIB, 3) == b"far"
    assert a.query("key_query", window.key).flags & Key.NEEDS_PROGRESS


def test_more_memory_than_the_machine_has_is_refused(world):
    if Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "1":
        pytest.skip("this kernel is set to grant any amount, to malloc too")
    swap = int(Path("/proc/meminfo").read_text().split("SwapTotal:")[1].split()[0]) * KIB
    size = 4 * (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") + swap)
    with refused(Status.NO_MEMORY, saying="more memory"):
        world.worker().region(size, allocated=True)
