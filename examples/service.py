"""A key-value service that no client can hold up: service.py [PORT]

A client stores with `endpoint.call(value, PUT, header=key)`, and reads with
`endpoint.call(key, GET)`. service.rs is the same service in Rust.
"""

import asyncio
import logging
import sys

import sennit

GET, PUT = 1, 2
NOT_FOUND = 404

log = logging.getLogger("service")
store: dict[bytes, bytes] = {}


async def serve_gets(worker: sennit.aio.Worker) -> None:
    async for call in worker.inbox(GET):
        if not call.is_call:
            continue
        if (value := store.get(bytes(call.data))) is None:
            await call.fail("no such key", code=NOT_FOUND)
        else:
            await call.reply(value)


async def serve_puts(worker: sennit.aio.Worker) -> None:
    async for call in worker.inbox(PUT):
        if call.is_call:
            store[call.header] = bytes(call.data)
            await call.reply()


async def watch_clients(worker: sennit.aio.Worker) -> None:
    async for event in worker.events():
        client = event.endpoint
        log.info("%s port %d has %s", client.peer_host, client.peer_port, event.kind)
        if event.kind == "ended":
            client.drop_leftovers()


async def main(port: int = 0) -> None:
    async with sennit.aio.Worker() as worker, asyncio.TaskGroup() as tasks:
        for task in serve_gets, serve_puts, watch_clients:
            tasks.create_task(task(worker))
        listener = worker.listen("127.0.0.1", port)
        print(f"listening on port {listener.port}", flush=True)
        # The worker keeps each client's endpoint until that ends.
        async for _ in listener:
            pass


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    asyncio.run(main(*map(int, sys.argv[1:])))
