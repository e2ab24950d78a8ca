"""The contenders of service_race.py: an asyncio echo server and its clients, on three libraries.

Sennit's clients in one process share a worker and an endpoint. The others have a socket each. They
know the size of a request, so they pay for no framing.
"""

import asyncio
import contextlib
import os
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import sennit
import zmq
import zmq.asyncio

ECHO, HOST = 1, "127.0.0.1"

Announce = Callable[[Any], None]
Ask = Callable[[bytes], Any]
AskSoon = Callable[[bytes], Awaitable[Any]]


class Contender(NamedTuple):
    transport: str
    size: int

    async def serve(self, announce: Announce) -> None:
        """Announces its place, and serves for ever."""
        raise NotImplementedError

    def connect(self, place: Any, count: int) -> list[Ask]:
        """For each client, a function that sends a request and returns the reply."""
        raise NotImplementedError

    async def connect_tasks(self, place: Any, count: int) -> list[AskSoon]:
        raise NotImplementedError


class Sennit(Contender):
    async def serve(self, announce: Announce) -> None:
        async with sennit.aio.Worker(transports=self.transport) as worker:
            inbox = worker.inbox(ECHO)
            announce(worker.address)
            async for message in inbox:
                message.reply(message.data)

    def connect(self, place: Any, count: int) -> list[Ask]:
        endpoint = sennit.Worker(transports=self.transport).connect(place)
        return [lambda request: endpoint.call(request, ECHO).data] * count

    async def connect_tasks(self, place: Any, count: int) -> list[AskSoon]:
        endpoint = await sennit.aio.Worker(transports=self.transport).connect(place)

        async def ask(request: bytes) -> memoryview:
            return (await endpoint.call(request, ECHO)).data

        return [ask] * count

    def be_greedy(self, place: Any) -> None:
        """Keeps a thousand calls under way, beside messages that nobody receives."""
        endpoint = sennit.Worker(transports=self.transport).connect(place)
        for _ in range(10_000):
            endpoint.isend(b"x", 99)
        calls = [endpoint.icall(bytes(self.size), ECHO) for _ in range(1000)]
        while True:
            calls.pop(0).wait()
            calls.append(endpoint.icall(bytes(self.size), ECHO))

    def stop(self, place: Any) -> None:
        """Stops in the middle of a large request."""
        worker = sennit.Worker(transports=self.transport, shm_single_copy=False)
        endpoint = worker.connect(place)
        endpoint.call(b"", ECHO)
        endpoint.icall(bytes(64 << 20), ECHO)
        worker.progress()
        os.kill(os.getpid(), signal.SIGSTOP)

    def keep_dying(self, place: Any) -> None:
        """Ten times a second, a new process connects and is killed with calls under way."""
        while True:
            if not (child := os.fork()):
                try:
                    endpoint = sennit.Worker(transports=self.transport).connect(place)
                    calls = [endpoint.icall(bytes(size), ECHO) for size in [64] * 10 + [1 << 20]]
                    calls[0].wait()
                finally:
                    os.kill(os.getpid(), signal.SIGKILL)
            os.waitpid(child, 0)
            time.sleep(0.1)


class Sockets(Contender):
    async def serve(self, announce: Announce) -> None:
        async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with contextlib.suppress(EOFError, ConnectionError):
                while True:
                    writer.write(await reader.readexactly(self.size))
                    await writer.drain()

        if self.transport == "shm":
            server = await asyncio.start_unix_server(echo, f"\0sennit-benchmark-{os.getpid()}")
        else:
            server = await asyncio.start_server(echo, HOST, 0)
        announce(server.sockets[0].getsockname())
        await server.serve_forever()

    def _open(self, place: Any) -> socket.socket:
        opened = socket.socket(socket.AF_UNIX if self.transport == "shm" else socket.AF_INET)
        opened.connect(place)
        if self.transport == "tcp":
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return opened

    def connect(self, place: Any, count: int) -> list[Ask]:
        def client(opened: socket.socket) -> Ask:
            def ask(request: bytes) -> bytes:
                opened.sendall(request)
                return opened.recv(len(request), socket.MSG_WAITALL)

            return ask

        return [client(self._open(place)) for _ in range(count)]

    async def connect_tasks(self, place: Any, count: int) -> list[AskSoon]:
        def client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> AskSoon:
            async def ask(request: bytes) -> bytes:
                writer.write(request)
                return await reader.readexactly(len(request))

            return ask

        return [
            client(*await asyncio.open_connection(sock=self._open(place))) for _ in range(count)
        ]


class Zmq(Contender):
    async def serve(self, announce: Announce) -> None:
        router = zmq.asyncio.Context().socket(zmq.ROUTER)
        on_host = f"ipc://@sennit-benchmark-{os.getpid()}"
        router.bind(on_host if self.transport == "shm" else f"tcp://{HOST}:*")
        announce(router.getsockopt_string(zmq.LAST_ENDPOINT))
        while True:
            await router.send_multipart(await router.recv_multipart())

    def connect(self, place: Any, count: int) -> list[Ask]:
        def client(opened: Any) -> Ask:
            def ask(request: bytes) -> Any:
                opened.send(request)
                return opened.recv()

            opened.connect(place)
            return ask

        return [client(zmq.Context.instance().socket(zmq.REQ)) for _ in range(count)]

    async def connect_tasks(self, place: Any, count: int) -> list[AskSoon]:
        def client(opened: Any) -> AskSoon:
            async def ask(request: bytes) -> Any:
                await opened.send(request)
                return await opened.recv()

            opened.connect(place)
            return ask

        return [client(zmq.asyncio.Context.instance().socket(zmq.REQ)) for _ in range(count)]
