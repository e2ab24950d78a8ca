"""Follows the tutorial: saves its files, types its commands, and compares what they print.

Each host is a network namespace. A command that prints "listening" runs on in the background.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[3] / "docs/tutorial.md"
STEP = re.compile(
    r"^Save this as `(.*?)`:\n\n```python\n(.*?)^```|^```console\n(.*?)^```",
    re.MULTILINE | re.DOTALL,
)


class Terminal:
    def __init__(self, stack, host, directory):
        self.stack, self.host, self.directory = stack, host, directory
        self.running = None

    def start(self, command):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("SENNIT_")}
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin"
        environment["PYTHONUNBUFFERED"] = "1"
        enter = ["nsenter", f"--target={self.host}", "--user", "--net", "--preserve-credentials"]
        process = subprocess.Popen(
            [*enter, "bash", "-c", command],
            cwd=self.directory,
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def type(self, command, expected=""):
        if self.running:
            if command == "^C":
                self.running.send_signal(signal.SIGINT)
            assert self.running.wait(20) == (-signal.SIGINT if command == "^C" else 0)
            self.running = None
        if command == "^C":
            return
        process = self.start(command)
        if expected == "listening\n":
            assert process.stdout.readline() == expected
            self.running = process
            return
        output = process.communicate(timeout=40)[0]
        assert process.returncode == 0
        assert re.fullmatch(re.escape(expected).replace("…", ".*"), output), output


def hold(stack, *command):
    """A process that keeps its namespaces until the test ends."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = stack.enter_context(subprocess.Popen([*command, "sh", "-c", "echo; cat"], **pipes))
    if not process.stdout.readline():
        pytest.skip("this user may not make network namespaces")
    return process.pid


@pytest.mark.timeout(120)
def test_the_tutorial_prints_what_it_shows(tmp_path):
    with ExitStack() as stack:
        node1 = hold(stack, "unshare", "--map-root-user", "--net")
        enter = "nsenter", f"--target={node1}", "--user", "--preserve-credentials"
        node2 = hold(stack, *enter, "unshare", "--net")
        hosts = {"first": node1, "second": node1, "node1": node1, "node2": node2}
        terminals = {name: Terminal(stack, host, tmp_path) for name, host in hosts.items()}
        terminals["node1"].type(f"ip link add eth0 type veth peer name eth0 netns {node2}")
        for number in (1, 2):
            terminals[f"node{number}"].type(
                f"ip address add 192.0.2.{number}/24 dev eth0 && "
                "ip link set eth0 up && ip link set lo up"
            )
        commands = 0
        for name, program, session in STEP.findall(PAGE.read_text()):
            if name:
                (tmp_path / name).write_text(program)
            for prompt, command, output in re.findall(r"(\w+)\$ (.*)\n((?:[^$\n]*\n)*)", session):
                terminals[prompt].type(command, output)
                commands += 1
        assert commands == PAGE.read_text().count("$ ")
