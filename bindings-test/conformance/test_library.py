"""The header's conventions: results, options, info, text and blobs."""

import re
import threading

import pytest
from harness import (
    HEADER,
    Kind,
    Level,
    Op,
    Status,
    call,
    ffi,
    lib,
    query,
    refused,
    share,
    struct,
    text,
)

STRUCTS = re.findall(r"typedef struct (sennit_\w+) \{", HEADER)
BAD_OPTION = (Status.INVALID, Status.UNSUPPORTED)


def test_every_declared_function_is_exported_and_returns_int32():
    names = re.findall(r"^\w+ (sennit_\w+)\(", HEADER, re.MULTILINE)
    assert len(names) > 60
    assert {ffi.typeof(getattr(lib, name)).result.cname for name in names} == {"int32_t"}


@pytest.mark.parametrize("name", STRUCTS)
def test_structs_have_no_implicit_padding(name):
    fields = [field for _, field in ffi.typeof(name).fields]
    assert sum(ffi.sizeof(field.type) for field in fields) == ffi.sizeof(name)


def test_version_and_features_match_the_header():
    info = query("library_query")
    assert (info.version_major, info.version_minor, info.version_patch) == (
        lib.SENNIT_VERSION_MAJOR,
        lib.SENNIT_VERSION_MINOR,
        lib.SENNIT_VERSION_PATCH,
    )
    assert info.wire_version >= 1
    every_feature = sum(ffi.typeof("enum sennit_feature").relements.values())
    assert info.features | lib.SENNIT_FEATURE_RDMA == every_feature


def test_every_status_has_its_name_and_its_own_sentence(worker):
    statuses = ffi.typeof("enum sennit_status").relements
    assert {text("status_name", value): value for value in statuses.values()} == statuses
    sentences = {text("worker_explain", worker.handle, value, 0) for value in statuses.values()}
    assert len(sentences) == len(statuses)
    assert "" not in sentences


@pytest.mark.parametrize("status", [1, -1000, -(2**31), 2**31 - 1])
def test_an_unknown_status_does_not_borrow_a_name(status):
    name = ffi.new("char[64]")
    lib.sennit_status_name(status, name, len(name))
    assert ffi.string(name).decode() not in ffi.typeof("enum sennit_status").relements


@pytest.mark.parametrize("capacity", [1, 2, 16, 17, 30])
def test_text_is_cut_and_terminated_and_its_full_length_returned(capacity):
    name = b"SENNIT_ERR_AGAIN"
    buffer = ffi.new("char[]", b"#" * 40)
    assert call("status_name", Status.AGAIN, buffer, capacity) == len(name)
    assert ffi.string(buffer) == name[: capacity - 1]
    assert ffi.buffer(buffer)[capacity:40] == b"#" * (40 - capacity)


def test_text_needs_a_buffer_unless_it_only_measures():
    assert call("status_name", Status.OK, None, 0) == len("SENNIT_OK")
    with refused(Status.INVALID):
        call("status_name", Status.OK, None, 8)


def test_last_error_survives_successes_and_belongs_to_its_thread(worker):
    with refused(Status.BAD_HANDLE):
        call("queue_release", None)
    sentence = text("last_error")
    seen = []

    def fail_differently():
        seen.append(text("last_error"))
        lib.sennit_library_query(ffi.NULL)
        seen.append(text("last_error"))

    thread = threading.Thread(target=fail_differently)
    thread.start()
    thread.join()
    worker.progress()
    assert text("last_error") == sentence
    assert len({sentence, *seen}) == 3


def test_a_blob_is_measured_and_never_cut(worker):
    region, _ = worker.region(64)
    for name, owner in [("worker_address", worker.handle), ("region_pack_key", region)]:
        length = call(name, owner, 0, None, 0)
        buffer = ffi.new("char[]", b"#" * (length + 8))
        with refused(Status.TOO_SMALL, saying=str(length)):
            call(name, owner, 0, buffer, length - 1)
        assert ffi.buffer(buffer)[length - 1 : length + 8] == b"#" * 9
        assert call(name, owner, 0, buffer, length + 8) == length
        assert ffi.buffer(buffer)[length : length + 8] == b"#" * 8


@pytest.fixture
def local(world):
    return world.pair("self", transports="all")[0]


def info_calls(worker):
    window = share(worker, worker, 64)
    return [
        ("library_query",),
        ("context_setting", worker.context, 0),
        ("context_transport", worker.context, 0),
        ("context_device", worker.context, 0),
        ("worker_query", worker.handle),
        ("worker_stats", worker.handle),
        ("endpoint_query", worker.endpoint),
        ("endpoint_stats", worker.endpoint),
        ("listener_query", worker.listen()[0]),
        ("region_query", window.region),
        ("key_query", window.key),
    ]


def fill_info(name, arguments, size):
    memory = ffi.new("char[]", size.to_bytes(4, "little") + b"#" * 1020)
    call(name, *arguments, int(ffi.cast("uintptr_t", memory)))
    return ffi.buffer(memory)[4:1024]


def test_info_is_filled_up_to_the_size_that_the_caller_gives(local):
    for name, *arguments in info_calls(local):
        known = ffi.sizeof(ffi.typeof(getattr(lib, f"sennit_{name}")).args[-1].item)
        fields = fill_info(name, arguments, known)[: known - 4]
        assert fill_info(name, arguments, 8) == fields[:4].ljust(1020, b"#"), name
        assert fill_info(name, arguments, known + 24) == (fields + bytes(24)).ljust(1020, b"#"), (
            name
        )


def test_info_without_a_size_or_a_place_is_refused(local):
    for name, *arguments in info_calls(local):
        with refused(Status.INVALID):
            fill_info(name, arguments, 0)
        with refused(Status.INVALID):
            call(name, *arguments, None)


OPTION_STRUCTS = ["context", "worker", "op", "endpoint", "listener", "binding", "region"]


def pass_options(worker, kind, content):
    """Makes a call that takes sennit_<kind>_options, with these bytes as the options."""
    options = worker.alloc(content)
    if kind == "context":
        call("context_release", worker.create("context_create", options))
    elif kind == "worker":
        call("worker_destroy", worker.create("worker_create", worker.context, options))
    elif kind == "op":
        call("tag_recv", worker.handle, None, 0, 0, None, 0, options, 0)
    elif kind == "endpoint":
        address = worker.address
        worker.create("endpoint_connect", worker.handle, address, len(address), options)
    elif kind == "listener":
        worker.create("listener_create", worker.handle, b"127.0.0.1", 0, options)
    elif kind == "binding":
        call("worker_bind", worker.handle, Kind.AM, 1, options)
    else:
        call("region_release", worker.create("region_allocate", worker.context, 64, options))


def sized(size, rest):
    return size.to_bytes(4, "little") + rest


@pytest.mark.parametrize("kind", OPTION_STRUCTS)
def test_options_of_other_versions_are_read_by_their_size(worker, kind):
    known = ffi.sizeof(f"sennit_{kind}_options")
    pass_options(worker, kind, sized(8, bytes(4) + b"\xff" * known))
    pass_options(worker, kind, sized(known + 16, bytes(known + 12)))
    with refused(Status.UNSUPPORTED):
        pass_options(worker, kind, sized(known + 16, bytes(known + 11) + b"\x01"))


@pytest.mark.parametrize("kind", OPTION_STRUCTS)
def test_options_with_an_unknown_flag_or_no_size_are_refused(worker, kind):
    known = ffi.sizeof(f"sennit_{kind}_options")
    with refused(Status.UNSUPPORTED):
        pass_options(worker, kind, sized(known, b"\0\0\0\x80" + bytes(known - 8)))
    with refused(Status.INVALID):
        pass_options(worker, kind, bytes(known))


def test_a_call_that_makes_a_handle_needs_a_place_for_it(worker):
    for name, *arguments in [
        ("context_create", None),
        ("worker_create", worker.context, None),
        ("queue_create", worker.handle),
        ("counter_create", worker.handle),
        ("endpoint_connect", worker.handle, worker.address, len(worker.address), None),
        ("listener_create", worker.handle, b"127.0.0.1", 0, None),
        ("region_allocate", worker.context, 64, None),
    ]:
        with refused(Status.INVALID):
            call(name, *arguments, None)


COUNTED = Op.COUNTER_ONLY | Op.ERRORS_ONLY
LAYOUT = Op.VECTOR | Op.STRIDED
SENDING = LAYOUT | Op.INJECT | Op.COPY | Op.ASSURED | Op.MORE
MESSAGE = SENDING | Op.IMMEDIATE | Op.EAGER | Op.RENDEZVOUS
ACCESS = Op.NOTIFY | Op.NOTIFY_SIZE | Op.PART | Op.IF_NO_ERRORS

# For each operation: how to post it, the flags that apply, and the highest level.
OPERATIONS = {
    "tag_send": (lambda w, _, **o: w.send(b"x", **o), MESSAGE | Op.SECOND_SPACE, Level.MATCHED),
    "am_send": (lambda w, _, **o: w.am(1, b"x", **o), MESSAGE, Level.MATCHED),
    "call": (
        lambda w, _, **o: w.request(1, b"x", **o),
        MESSAGE & ~(Op.INJECT | Op.IMMEDIATE),
        0,
    ),
    "tag_recv": (
        lambda w, _, **o: w.recv(8, **o),
        LAYOUT | Op.ALLOCATE | Op.CLAIM | Op.MULTI | Op.SECOND_SPACE | Op.WHOLE,
        0,
    ),
    "stream_send": (lambda w, _, **o: w.stream_send(b"x", **o), SENDING | Op.END, 0),
    "stream_recv": (lambda w, _, **o: w.stream_recv(8, **o), LAYOUT | Op.WAIT_ALL, 0),
    "put": (lambda w, key, **o: w.put(key, 0, b"x", **o), SENDING | ACCESS, 0),
    "get": (lambda w, key, **o: w.get(key, 0, 8, **o), LAYOUT | ACCESS, 0),
    "get_batch": (lambda w, key, **o: w.batch(Kind.GET, key, 0, 0, [], **o), Op.NOTIFY, 0),
    "atomic": (lambda w, key, **o: w.atomic(key, 0, 1, 1, **o), 0, 0),
    "flush": (lambda w, _, **o: w.flush(**o), Op.CANCEL_UNSENT, 0),
    "check": (lambda w, _, **o: w.check(**o), 0, Level.MATCHED),
    "close": (lambda w, _, **o: w.shut(**o), Op.CANCEL_UNSENT, 0),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_flags_and_levels_that_do_not_apply_are_refused(local, name):
    post, applicable, highest_level = OPERATIONS[name]
    key = share(local, local, 64).key
    if applicable & Op.VECTOR or name == "get_batch":
        applicable |= Op.CUDA | Op.DETECT_MEMORY
    for flag in Op:
        # The flags that need a counter get none here.
        if flag & (COUNTED | Op.IF_NO_ERRORS) or not flag & (applicable | Op.MARK):
            with refused(*BAD_OPTION):
                post(local, key, flags=flag)
    with refused(*BAD_OPTION):
        post(local, key, level=highest_level + 1)


def test_flags_that_contradict_each_other_are_refused(local):
    for flags in [Op.EAGER | Op.RENDEZVOUS, Op.INJECT | Op.RENDEZVOUS, Op.INJECT | Op.COPY]:
        with refused(*BAD_OPTION):
            local.send(b"x", flags=flags)
    for flags in [Op.MULTI | Op.CLAIM, Op.MULTI | Op.ALLOCATE, Op.MULTI | Op.VECTOR]:
        with refused(*BAD_OPTION):
            local.recv(8, flags=flags)
    with refused(*BAD_OPTION):
        local.probe(flags=Op.CLAIM | Op.DISCARD)


def test_a_flag_from_a_later_version_is_unsupported(local):
    for post in local.probe, lambda **options: local.recv(8, **options):
        with refused(Status.UNSUPPORTED):
            post(flags=2 * max(Op))


def test_a_size_without_a_buffer_is_refused(local):
    key = share(local, local, 64).key
    for name, *before in [
        ("tag_send", local.endpoint, 0),
        ("tag_recv", local.handle, None, 0, 0),
        ("am_send", local.endpoint, 1, None, 0),
        ("stream_send", local.endpoint),
        ("stream_recv", local.endpoint),
        ("put", key, 0),
        ("get", key, 0),
    ]:
        for options in [None, struct("op_options", flags=Op.VECTOR)]:
            with refused(Status.INVALID):
                call(name, *before, None, 8, options, 0)
    with refused(Status.INVALID):
        call("am_send", local.endpoint, 1, None, 8, None, 0, None, 0)


def test_a_vector_whose_total_overflows_is_refused(local):
    piece = ffi.cast("void *", local.alloc(8))
    vector = ffi.new("sennit_iovec[]", [(piece, 2**63), (piece, 2**63), (piece, 8)])
    with refused(Status.INVALID, Status.TOO_LARGE):
        call("tag_send", local.endpoint, 0, vector, 3, struct("op_options", flags=Op.VECTOR), 0)


@pytest.mark.parametrize(
    "fields", [{"mode": 3}, {"alignment": 24}, {"alignment": 8192}, {"name": "n" * 64}], ids=str
)
def test_bad_worker_options_are_refused_by_name(world, fields):
    with refused(*BAD_OPTION, Status.TOO_LARGE, saying=next(iter(fields))):
        world.worker(options=fields)


def test_a_worker_describes_itself(world, worker):
    named = world.worker(options={"name": "n" * 63, "mode": 1}, max_eager="8k").info
    assert (named.name, named.mode, named.max_eager) == ("n" * 63, 1, 8192)
    assert re.fullmatch(r".+:\d+", worker.info.name)
    assert worker.info.alignment >= 16
    assert named.identity != worker.info.identity


def test_a_text_that_is_no_pci_address_is_refused():
    for wrong in (None, b"", b"../../etc", b"0000:3b:00", b"0000:3b:00.0/..", b"0" * 99):
        with refused(Status.INVALID):
            call("device_distance", wrong, wrong)
