"""C, Python and Rust processes exchange tagged messages, active messages and puts.

The three peers are the same program: `peer FOLDER`. Each prints its address in hexadecimal and
reads the other's. It sends the file FOLDER/payload to the other in all three ways, and writes what
it got to files in FOLDER, for this test to judge.
"""

import itertools
import json
import os
import random
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
LANGUAGES = ["c", "python", "rust"]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    c = tmp_path_factory.mktemp("c") / "peer"
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "sennit"], text=True)
    strict = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *strict, "-o", c, HERE / "peer.c", *shlex.split(flags)], check=True)
    build = ["cargo", "build", "--locked", "--quiet", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(build, cwd=HERE).splitlines())
    rust = next(each["executable"] for each in messages if each.get("executable"))
    return {"c": [c], "python": [sys.executable, HERE / "peer.py"], "rust": [rust]}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("size", [8, 2**20 + 3], ids=["eager", "rendezvous"])
@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("pair", list(itertools.combinations(LANGUAGES, 2)), ids="-".join)
def test_each_gets_what_the_other_sent(programs, pair, transport, size, tmp_path):
    environment = os.environ | {"SENNIT_INTERFACES": "lo", "SENNIT_TRANSPORTS": transport}
    payloads = {language: random.Random(language).randbytes(size) for language in pair}
    with ExitStack() as stack:
        peers = []
        for language in pair:
            (tmp_path / language).mkdir()
            (tmp_path / language / "payload").write_bytes(payloads[language])
            command = [*programs[language], tmp_path / language]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            peers.append(stack.enter_context(subprocess.Popen(command, env=environment, **pipes)))
            stack.callback(peers[-1].kill)
        for sender, receiver in itertools.permutations(peers):
            address = sender.stdout.readline()
            assert address, f"{sender.args} ended without an address"
            receiver.stdin.write(address)
        assert [peer.wait(timeout=30) for peer in peers] == [0, 0]

    for sender, receiver in itertools.permutations(pair):
        got = {file.name: file.read_bytes() for file in (tmp_path / receiver).iterdir()}
        assert got["transport"] == transport.encode()
        assert got["immediate"] == str(size).encode()
        assert got["header"] == sender.encode()
        intact = {way: got[way] == payloads[sender] for way in ("tagged", "active", "put")}
        assert all(intact.values()), f"from {sender} to {receiver}: {intact}"
