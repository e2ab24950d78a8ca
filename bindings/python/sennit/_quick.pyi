from asyncio import Future
from typing import final

# An entry of an inbox, or a reply. It owns the message, and its bytes are the payload.
@final
class Arrival:
    # It is 0 while there is no entry.
    kind: int
    flags: int
    source: int
    message: int
    tag: int
    size: int
    header_size: int
    def __buffer__(self, flags: int, /) -> memoryview: ...
    # As inbox_take.
    def take(self, queue: int, timeout_ns: int, /) -> bool: ...
    def move_to(self, slot: int, /) -> None: ...
    def header(self) -> bytes: ...

# As engine_call, but a plain reply that came in time is moved out of the slot and returned.
def call(
    engine: int,
    slot: int,
    endpoint: int,
    id: int,
    header: bytes,
    data: bytes | int,
    size: int,
    flags: int,
    timeout_ns: int,
    /,
) -> memoryview | int: ...

# Collects ended calls for as long as each has a plain reply, and a future to get it.
def hand_out_replies(engine: int, futures: dict[int, Future[memoryview | None]], /) -> None: ...

# As sennit_call_reply, for an inject.
def reply(message: int, data: object, flags: int, /) -> int: ...
