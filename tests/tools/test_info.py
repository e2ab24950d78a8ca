import binascii
import json
import os
import socket
import struct

import pytest


def describe(info, **variables):
    output, errors = info.run("--json", **variables)
    assert errors == ""
    return json.loads(output)


def named(items, name):
    [item] = [item for item in items if item["name"] == name]
    return item


def test_json_describes_the_library(info):
    report = describe(info)
    assert report["version"] == info.run("--version")[0].strip()
    assert "tags" in report["features"]
    assert report["warnings"] == []
    for name in "self", "shm", "tcp":
        transport = named(report["transports"], name)
        assert transport["available"] is True
        assert transport["max_frame"] > 0
    interfaces = [device for device in report["devices"] if device["transport"] == "tcp"]
    assert {device["name"] for device in interfaces if device["in_use"]} == {"lo"}


def test_the_text_holds_all_that_the_json_does(info):
    report = describe(info, SENNIT_TRANSPORTS="shm")
    text, _ = info.run(SENNIT_TRANSPORTS="shm")
    assert len(report["settings"]) > 10
    for items, fields in (
        ("settings", ["variable", "value", "meaning", "accepts", "default"]),
        ("transports", ["name", "summary", "why_unavailable", "max_frame", "max_bulk"]),
        ("devices", ["name", "address"]),
    ):
        for item in report[items]:
            assert all(str(item[field]) in text for field in fields), item


def test_an_unavailable_transport_says_why(info):
    tcp = named(describe(info, SENNIT_TRANSPORTS="shm")["transports"], "tcp")
    assert tcp["available"] is False
    assert "transports" in tcp["why_unavailable"].lower()


def test_a_setting_shows_where_its_value_came_from(info):
    settings = describe(info, SENNIT_MAX_EAGER="8k")["settings"]
    changed = named(settings, "max_eager")
    assert changed["origin"] == "environment"
    assert changed["value"] != changed["default"]
    assert named(settings, "spin_time")["origin"] == "default"


def test_a_misspelt_variable_is_reported_with_the_real_name(info):
    [warning] = describe(info, SENNIT_MAX_EGAER="8k")["warnings"]
    assert "SENNIT_MAX_EGAER" in warning
    assert "SENNIT_MAX_EAGER" in warning
    assert warning in info.run(SENNIT_MAX_EGAER="8k")[1]


@pytest.mark.parametrize("odd", ['"', "\\", "\x1b[2J", "\t", "é€😀"])
def test_odd_text_stays_text(info, odd):
    [warning] = describe(info, **{f"SENNIT_A{odd}Z": "1"})["warnings"]
    assert (odd if odd.isprintable() else "SENNIT_A") in warning
    assert "\x1b" not in "".join(info.run(**{f"SENNIT_A{odd}Z": "1"}))


@pytest.mark.parametrize("broken", [b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xe2\x82"])
def test_json_is_utf8_whatever_the_environment_holds(info, broken):
    [warning] = describe(info, **{os.fsdecode(b"SENNIT_A" + broken + b"Z"): "1"})["warnings"]
    assert "SENNIT_A" in warning


def test_a_bad_value_is_an_error_that_names_the_setting(info):
    output, errors = info.run("--json", status=1, SENNIT_MAX_EAGER="lots")
    assert "max_eager" in errors.lower()
    assert output == ""


@pytest.mark.parametrize("argument", ["--jason", "-x", "tcp"])
def test_a_wrong_command_line_is_explained(info, argument):
    assert f"'{argument}'" in info.run(argument, status=2)[1]


def test_output_that_cannot_be_written_is_an_error(info):
    with open("/dev/full", "w") as full:
        assert "cannot write" in info.run(stdout=full, status=1)[1]


@pytest.mark.parametrize("form", ["127.0.0.1:{}", " localhost:{} ", "tcp://127.0.0.1:{}/"])
def test_reach_says_what_became_of_a_port(info, form):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        output, _ = info.run("--reach", form.format(port), "--json", status=1)
    route = {each["peer"]: each for each in json.loads(output)["routes"]}[f"127.0.0.1:{port}"]
    assert (route["works"], route["outcome"]) == (False, "Connection refused")


def test_reach_takes_an_address_as_hexadecimal_or_in_a_file(info, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        route = struct.pack("<BBH4B", 3, 6, silent.getsockname()[1], 127, 0, 0, 1)
        address = b"\x01F" + bytes(range(20)) + route + b"\0"
        address += binascii.crc_hqx(address, 0).to_bytes(2, "little")
        (tmp_path / "raw").write_bytes(address)
        (tmp_path / "text").write_text(f"0x{address.hex(' ').upper()}\r\n")
        for target in [address.hex(), tmp_path / "raw", tmp_path / "text"]:
            output, _ = info.run("--timeout", "0.1", "--reach", target, status=1)
            assert "connected, but no worker spoke" in output
        assert "damaged" in info.run("--reach", address.hex()[:-2], status=1)[1]


@pytest.mark.parametrize(("identity", "status"), [(1, 0), (0, 1)])
def test_reach_takes_no_listener_without_an_identity(info, identity, status):
    offer = struct.pack("<2sQ13x", b"\x01F", identity)
    offer += binascii.crc_hqx(offer, 0).to_bytes(2, "little")
    head = struct.pack("<4sHH6Q12x6H", b"Snnt", 1, 1, 0, 1, 1, 0, 1, 0, 1, 0, 0, 0, len(offer), 0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        process = info.start("--reach", f"127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0] as link:
            link.sendall(struct.pack("<IBBH", len(head + offer), 0x40, 0, len(head)) + head + offer)
            output, _ = process.communicate(timeout=30)
    assert (process.returncode, "is not a listener" in output) == (status, identity == 0)


@pytest.mark.parametrize("target", ["localhost", "::1:4000", "localhost:0", "localhost:4x", ""])
def test_reach_explains_a_target_that_it_cannot_read(info, target):
    assert "port" in info.run("--reach", target, status=2)[1].lower()
