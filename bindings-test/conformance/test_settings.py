"""Settings, from the options and from the environment, and what a context says about itself."""

import itertools
import os

import pytest
from harness import (
    KIB,
    LOOPBACK_ONLY,
    MIB,
    Refused,
    Status,
    call,
    ffi,
    lib,
    query,
    refused,
    struct,
    text,
)


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SENNIT_")]:
        monkeypatch.delenv(name)


def items(context, what):
    found = []
    for index in itertools.count():
        try:
            found.append(query(f"context_{what}", context, index))
        except Refused as refusal:
            if refusal.status != Status.NOT_FOUND:
                raise
            return found


def settings(context):
    return {setting.name: setting for setting in items(context, "setting")}


def value_of(world, name, typed):
    return settings(world.context({name: typed}))[name].value


def test_every_setting_explains_itself_and_accepts_its_default(world):
    listed = settings(world.context({}))
    assert {"transports", "interfaces", "keepalive_interval", "keepalive_batch"} <= set(listed)
    for name, setting in listed.items():
        assert setting.variable == f"SENNIT_{name.upper()}"
        assert setting.meaning
        assert setting.accepts
        assert setting.origin == lib.SENNIT_ORIGIN_DEFAULT
        assert setting.value == setting.default_value
        assert value_of(world, name, setting.default_value) == setting.value
    assert int(listed["envelope_limit"].value) >= 131_072


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        *((typed, 16 * KIB) for typed in ["16384", "16k", "16K", "16 KiB", "16kib", " 16k\r"]),
        *((typed, 16 * KIB) for typed in ['"16k"', "'16 KiB'", ' "16k"\r\n', "16384 B"]),
        ("1.5k", 1536),
    ],
)
def test_sizes_are_read_as_people_type_them(world, typed, size):
    assert world.worker(max_eager=typed).info.max_eager == size


@pytest.mark.parametrize(
    ("name", "same", "different"),
    [
        ("receive_budget", ["1g", "1 GiB", "1024M", str(1024 * MIB)], "1023M"),
        ("connect_timeout", ["1.5s", "1500ms", "1500 ms", "1500000us", "'1.5 S'\r"], "1501ms"),
        ("transports", ["shm,tcp", "SHM, tcp", ' "shm , Tcp"\r'], "tcp"),
        ("log_level", ["error", "ERROR", " Error\r"], "off"),
        ("keepalive_interval", ["off", "OFF", '"off"'], "2s"),
    ],
)
def test_spellings_of_one_value_agree(world, name, same, different):
    values = {value_of(world, name, typed) for typed in same}
    assert len(values) == 1
    assert value_of(world, name, different) not in values


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        *(("receive_budget", typed) for typed in ["lots", "-1", "64q", "64k extra", "nan", "1s"]),
        ("receive_budget", "99999999999999999999"),
        ("receive_budget", "99999999999 GiB"),
        ("envelope_limit", "1.5"),
        pytest.param("shm_ring_size", "100k", marks=pytest.mark.shm),
        pytest.param("shm_ring_size", "8k", marks=pytest.mark.shm),
        ("connect_timeout", "soon"),
        ("connect_timeout", "-3s"),
        ("connect_timeout", "4 KiB"),
        ("connect_timeout", "99999999999999s"),
        ("log_level", "loud"),
    ],
)
def test_a_bad_value_names_the_setting_and_what_it_accepts(world, monkeypatch, name, typed):
    setting = settings(world.context({}))[name]
    for part in [name, setting.accepts]:
        with refused(Status.BAD_SETTING, saying=part):
            world.context({name: typed})
    monkeypatch.setenv(setting.variable, typed)
    with refused(Status.BAD_SETTING, saying=setting.variable):
        world.context({}, flags=0)


def test_an_unknown_transport_is_refused_with_the_list_of_real_ones(world, transport):
    for part in ["SENNIT_TRANSPORTS", "pigeon", transport]:
        with refused(Status.BAD_SETTING, saying=part):
            world.context({"transports": "pigeon"})


@pytest.mark.parametrize("name", ["MAX_EAGER", "Max_Eager", "SENNIT_MAX_EAGER", "sennit_max_eager"])
def test_case_and_prefix_of_a_name_do_not_matter(world, name):
    assert world.worker(**{name: "4k"}).info.max_eager == 4 * KIB


def test_an_unknown_name_in_the_options_is_refused_with_the_nearest(world):
    with refused(Status.BAD_SETTING, saying="receive_budget"):
        world.context({"recieve_budget": "1m"})


def test_missing_names_and_values_are_refused():
    word = ffi.new("char[]", b"transports")
    for entry in [(word, ffi.NULL), (ffi.NULL, word)]:
        array = ffi.new("sennit_setting[]", [entry])
        options = struct("context_options", settings=array, setting_count=1)
        with refused(Status.INVALID, Status.BAD_SETTING):
            call("context_create", options, ffi.new("sennit_context **"))
    with refused(Status.INVALID):
        call(
            "context_create",
            struct("context_options", setting_count=1),
            ffi.new("sennit_context **"),
        )


def test_options_win_over_the_environment_which_can_be_ignored(world, monkeypatch):
    monkeypatch.setenv("SENNIT_ENVELOPE_LIMIT", "1000")
    monkeypatch.setenv("SENNIT_KEEPALIVE_BATCH", "7")
    chosen = settings(world.context({"envelope_limit": "2000"}, flags=0))
    limit, batch = chosen["envelope_limit"], chosen["keepalive_batch"]
    assert (limit.value, limit.origin) == ("2000", lib.SENNIT_ORIGIN_OPTIONS)
    assert (batch.value, batch.origin) == ("7", lib.SENNIT_ORIGIN_ENVIRONMENT)
    ignoring = settings(world.context({}, flags=lib.SENNIT_CONTEXT_NO_ENVIRONMENT))
    assert ignoring["keepalive_batch"].origin == lib.SENNIT_ORIGIN_DEFAULT


def test_misspelt_variables_are_reported_with_the_nearest_name(world, monkeypatch):
    assert text("context_warnings", world.context({}, flags=0)) == ""
    typos = {"SENNIT_TRANSPROTS": "SENNIT_TRANSPORTS", "SENNIT_LOGLEVEL": "SENNIT_LOG_LEVEL"}
    for typo in typos:
        monkeypatch.setenv(typo, "1")
    lines = text("context_warnings", world.context({}, flags=0)).splitlines()
    assert len(lines) == len(typos)
    for typo, real in typos.items():
        assert any(typo in line and real in line for line in lines)


@pytest.mark.parametrize("name", ["home", "debug", "x", "net_devices", "my_own_variable"])
def test_a_name_that_is_near_no_setting_gets_no_suggestion(world, monkeypatch, name):
    with refused(Status.BAD_SETTING, saying=f'"{name}"; sennit-info lists them'):
        world.context({name: "1"})
    monkeypatch.setenv(f"SENNIT_{name.upper()}", "1")
    warning = text("context_warnings", world.context({}, flags=0))
    assert warning == f"SENNIT_{name.upper()} is not a setting; sennit-info lists them.\n"


def test_a_variable_name_cannot_forge_a_line_of_warnings(world, monkeypatch):
    monkeypatch.setenv("SENNIT_A\nB\x1b[0m", "1")
    warnings = text("context_warnings", world.context({}, flags=0))
    assert len(warnings.splitlines()) == 1
    assert "\x1b" not in warnings


def test_transports_state_their_costs_and_why_they_are_unavailable(world, transport):
    context = world.context(LOOPBACK_ONLY | {"transports": transport})
    listed = {each.name: each for each in items(context, "transport")}
    chosen = listed.pop(transport)
    assert chosen.flags & lib.SENNIT_TRANSPORT_AVAILABLE
    assert chosen.summary
    assert not chosen.why_unavailable
    assert min(chosen.latency_ns, chosen.bytes_per_second, chosen.max_frame, chosen.max_bulk) > 0
    for other in listed.values():
        assert not other.flags & lib.SENNIT_TRANSPORT_AVAILABLE
        assert other.why_unavailable


def test_the_rdma_feature_says_whether_it_is_built_in(world):
    context = world.context(LOOPBACK_ONLY | {"transports": "rc,self"})
    [rc] = [each for each in items(context, "transport") if each.name == "rc"]
    has_feature = bool(query("library_query").features & lib.SENNIT_FEATURE_RDMA)
    assert has_feature == ("not built in" not in rc.why_unavailable)


def test_only_the_named_interfaces_are_in_use(context):
    interfaces = [each for each in items(context, "device") if each.transport == "tcp"]
    used = [each for each in interfaces if each.flags & lib.SENNIT_DEVICE_IN_USE]
    assert {each.name for each in used} == {"lo"}
    assert "127.0.0.1" in {each.address for each in used}
