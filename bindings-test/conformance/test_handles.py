"""Promise 4: handles cannot dangle. The calls to try are read from the header."""

import itertools
import os
import re
import shutil
import socket
import threading

import pytest
from harness import (
    COMPLETION_SIZE,
    HEADER,
    LIBRARY,
    Kind,
    Op,
    State,
    Status,
    Worker,
    address_of,
    call,
    create,
    ffi,
    join,
    lib,
    pattern,
    refused,
    share,
    struct,
    until,
)

KINDS = re.findall(r"typedef struct sennit_(\w+) sennit_\w+;", HEADER)

PARAMETERS = {
    name: [re.search(r"\w+$", parameter)[0] for parameter in parameters.split(",")]
    for name, parameters in re.findall(r"^int32_t (sennit_\w+)\(([^)]*)\)", HEADER, re.MULTILINE)
}


def first_handle(name):
    found = re.fullmatch(
        r"(?:struct )?sennit_(\w+) \*", ffi.typeof(getattr(lib, name)).args[0].cname
    )
    return found[1] if found and found[1] in KINDS else None


CALLS = {kind: [name for name in PARAMETERS if first_handle(name) == kind] for kind in KINDS}

NUMBERS = {"stride": COMPLETION_SIZE, "capacity": 1, "kind": Kind.AM, "code": 1}


def try_handle(name, handle, library=lib):
    """Makes the call with harmless values for everything but the handle."""
    function = getattr(library, name)
    types = ffi.typeof(function).args
    scratch = ffi.new("uint64_t[64]", [8])
    host = ffi.new("char[]", b"127.0.0.1")
    arguments = [ffi.cast(types[0], handle)]
    # Should a dial be accepted after all, it goes to a port of our own.
    placeholder = socket.socket()
    placeholder.bind(("127.0.0.1", 0))
    numbers = NUMBERS | {"port": placeholder.getsockname()[1]}
    for parameter, ctype in zip(PARAMETERS[name][1:], types[1:], strict=True):
        if ctype.kind != "pointer":
            arguments.append(numbers.get(parameter, 0))
        elif parameter in ("options", "from", "mutex"):
            arguments.append(ffi.NULL)
        else:
            arguments.append(ffi.cast(ctype, host if parameter == "host" else scratch))
    with placeholder:
        return function(*arguments)


def accepting(handles, library=lib):
    """The calls that do not refuse the handle of their kind as bad."""
    return [
        name
        for kind, handle in handles.items()
        for name in CALLS[kind]
        if try_handle(name, handle, library) != Status.BAD_HANDLE
    ]


def group_of_one(worker):
    address, group = ffi.from_buffer(worker.address), ffi.new("sennit_group **")
    members = (worker.handle, ffi.new("sennit_iovec[]", [(address, len(address))]), 0, 1)
    worker.done(worker.post(Kind.GROUP, "group_create", (*members, None, group)))
    return address_of(group[0])


def one_of_each(worker):
    worker.use(join(worker, worker)[0])
    window = share(worker, worker, 64)
    worker.send(b"kept")
    return {
        "group": group_of_one(worker),
        "key": window.key,
        "region": window.region,
        "message": worker.done(worker.recv(flags=Op.ALLOCATE)).message,
        "counter": worker.new_counter(),
        "queue": worker.new_queue(),
        "listener": worker.listen()[0],
        "endpoint": worker.endpoint,
        "worker": worker.handle,
        "context": worker.context,
    }


def release(worker, kind, handle):
    if kind == "worker":
        worker.destroy()
    else:
        call(f"{kind}_release", handle)


def test_the_table_of_calls_covers_the_header():
    covered = {name for names in CALLS.values() for name in names}
    others = {"library_query", "status_name", "last_error", "context_create", "worker_wait_any"}
    others |= {"address_identity", "device_distance", "atomic_array_width"}
    assert set(PARAMETERS) - covered == {f"sennit_{name}" for name in others}


@pytest.mark.parametrize("value", [0, 1, 8, 0xDEADBEEF, 2**47 - 8, 2**63, 2**64 - 1], ids=hex)
def test_null_and_made_up_handles_are_refused(worker, value):
    one_of_each(worker)
    assert accepting(dict.fromkeys(KINDS, value)) == []


def test_handles_of_the_wrong_kind_are_refused(worker):
    for kind, handle in one_of_each(worker).items():
        assert accepting({other: handle for other in KINDS if other != kind}) == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_released_handle_is_stale_at_once_and_for_good(world, worker, kind):
    handle = one_of_each(worker)[kind]
    release(worker, kind, handle)
    assert accepting({kind: handle}) == []
    if kind != "worker":
        worker.progress()
    successors = [one_of_each(world.worker()) for _ in range(3)]
    assert handle not in [value for each in successors for value in each.values()]
    assert accepting({kind: handle}) == []


def test_a_slot_that_is_used_again_and_again_never_revives_a_handle(worker):
    seen = set()
    handle, counter = ffi.cast("sennit_worker *", worker.handle), ffi.new("sennit_counter **")
    for _ in range(70_000):
        assert lib.sennit_counter_create(handle, counter) == Status.OK
        seen.add(counter[0])
        lib.sennit_counter_release(counter[0])
        lib.sennit_worker_progress(handle)
    assert len(seen) == 70_000


def test_destroying_a_worker_makes_its_objects_stale_but_for_messages(worker):
    handles = one_of_each(worker)
    worker.destroy()
    survivors = {kind: handles.pop(kind) for kind in ["message", "region", "context"]}
    assert accepting(handles) == []
    for kind, handle in survivors.items():
        assert call(f"{kind}_release", handle) == Status.OK


def test_handles_among_the_other_arguments_are_checked(worker):
    handles = one_of_each(worker)
    for kind in ["queue", "counter", "endpoint"]:
        release(worker, kind, handles[kind])
    queue, counter, endpoint = handles["queue"], handles["counter"], handles["endpoint"]
    for attempt in [
        lambda: worker.recv(8, queue=queue),
        lambda: worker.recv(8, counter=counter),
        lambda: worker.recv(8, counter=worker.queue),
        lambda: worker.recv(8, source=endpoint),
        lambda: worker.probe(source=endpoint),
        lambda: worker.connect(worker.address, queue=queue),
        lambda: worker.listen(queue=queue),
        lambda: worker.bind(Kind.AM, 1, queue=queue),
        lambda: worker.bind(Kind.AM, 1, counter=counter),
        lambda: call("worker_wait_any", ffi.new("sennit_worker *[]", 1), 1, 0),
    ]:
        with refused(Status.BAD_HANDLE):
            attempt()


def test_objects_of_another_worker_are_refused(world, worker):
    foreign = one_of_each(world.worker())
    for argument, kind in [("queue", "queue"), ("counter", "counter"), ("source", "endpoint")]:
        with refused(Status.INVALID, Status.BAD_HANDLE):
            worker.recv(8, **{argument: foreign[kind]})


def test_the_own_queue_cannot_be_released(worker):
    with refused(Status.INVALID, Status.UNSUPPORTED):
        call("queue_release", worker.queue)
    assert worker.poll() == []


def in_a_forked_child(worker):
    handles = one_of_each(worker)
    child = os.fork()
    if child == 0:
        status = 2
        try:
            # New objects take the places of the inherited ones.
            worker.pause()
            fresh = Worker()
            one_of_each(fresh)
            status = 1 if accepting(handles) else 0
        finally:
            os._exit(status)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    worker.send(b"still here")
    return exit_code, worker.receive(10)


def test_a_forked_child_inherits_no_handle_and_can_start_afresh(world):
    assert world.peer().run(in_a_forked_child) == (0, b"still here")


def with_a_second_copy(worker, path):
    ours = one_of_each(worker)
    copy = ffi.dlopen(path)
    context = ffi.new("sennit_context **")
    assert copy.sennit_context_create(ffi.NULL, context) == Status.OK
    return accepting(ours, copy), accepting({"context": address_of(context[0])})


def test_another_copy_of_the_library_refuses_our_handles_and_we_refuse_its(world, tmp_path):
    path = shutil.copy(LIBRARY, tmp_path / "libother.so")
    assert world.peer().run(with_a_second_copy, str(path)) == ([], [])


def busy_objects(a, b):
    """Objects of `a`, each with something under way."""
    queue, counter = a.new_queue(), a.new_counter()
    window = share(b, a, 300_000)
    b.send(b"claimed", flags=Op.RENDEZVOUS, queue=b.new_queue())
    message = until(lambda: a.probe(flags=Op.CLAIM)).message
    a.recv(8, tag=1, source=a.endpoint, queue=queue, counter=counter)
    a.get(window.key, 0, window.size, queue=queue, counter=counter)
    return {
        "queue": queue,
        "counter": counter,
        "key": window.key,
        "message": message,
        "endpoint": a.endpoint,
    }


@pytest.mark.only("self", reason="there are 120 orders; the next test has every transport")
def test_objects_may_be_released_in_every_order(world, transport):
    for order in itertools.permutations(range(5)):
        a, b = world.pair(transport)
        handles = list(busy_objects(a, b).items())
        for turn, index in enumerate(order):
            release(a, *handles[index])
            if (turn + order[0]) % 2:
                a.progress()
        a.progress()
        assert accepting(dict(handles)) == []
        a.destroy()


@pytest.mark.parametrize("first", range(5))
def test_another_thread_may_release_while_the_owner_progresses(a, b, first):
    handles = list(busy_objects(a, b).items())
    results = []

    def collect():
        for kind, handle in handles[first:] + handles[:first]:
            results.append(call(f"{kind}_release", handle))

    collector = threading.Thread(target=collect)
    collector.start()
    until(lambda: not collector.is_alive())
    assert results == [Status.OK] * 5
    until(lambda: a.stats().endpoints == 0)


def test_workers_and_regions_outlive_their_context(a, b):
    window = share(b, a, 64)
    for context_owner in {a, b}:
        context_owner.call("context_release", context_owner.context)
    a.done(a.put(window.key, 0, pattern(64)))
    assert window.read() == pattern(64)
    assert b.pack(window.region)
    assert a.link().state == State.OPEN


def test_one_context_serves_several_workers(worker):
    others = [create("worker_create", worker.context, struct("worker_options")) for _ in range(3)]
    identities = {worker.query("worker_query", other).identity for other in others}
    for other in others:
        call("worker_destroy", other)
    assert len(identities | {worker.info.identity}) == 4
