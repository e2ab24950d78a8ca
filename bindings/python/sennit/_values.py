"""Plain values, and their forms in the library."""

import dataclasses
import math
import operator
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any, Literal, TypeAlias

from ._errors import InvalidArgumentError, check, read_text
from ._native import ffi, lib

Level: TypeAlias = Literal["reusable", "delivered", "matched"]
State: TypeAlias = Literal["connecting", "open", "closing", "ended"]
Atomic: TypeAlias = Literal["add", "and", "or", "xor", "swap", "compare_swap"]

ALL_BITS = 2**64 - 1

LEVELS: dict[str, int] = {
    "reusable": lib.SENNIT_LEVEL_REUSABLE,
    "delivered": lib.SENNIT_LEVEL_DELIVERED,
    "matched": lib.SENNIT_LEVEL_MATCHED,
}
STATES: dict[int, State] = {
    lib.SENNIT_STATE_CONNECTING: "connecting",
    lib.SENNIT_STATE_OPEN: "open",
    lib.SENNIT_STATE_CLOSING: "closing",
    lib.SENNIT_STATE_ENDED: "ended",
}
ATOMICS: dict[str, int] = {
    "add": lib.SENNIT_ATOMIC_ADD,
    "and": lib.SENNIT_ATOMIC_AND,
    "or": lib.SENNIT_ATOMIC_OR,
    "xor": lib.SENNIT_ATOMIC_XOR,
    "swap": lib.SENNIT_ATOMIC_SWAP,
    "compare_swap": lib.SENNIT_ATOMIC_COMPARE_SWAP,
}
RIGHTS: dict[str, int] = {
    "r": lib.SENNIT_RIGHT_READ,
    "w": lib.SENNIT_RIGHT_WRITE,
    "a": lib.SENNIT_RIGHT_ATOMIC,
}


def choose(what: str, choices: Mapping[Any, int], choice: object) -> int:
    if choice not in choices:
        raise InvalidArgumentError(f"{what} is {choice!r}, but must be one of {list(choices)}")
    return choices[choice]


def rights_bits(rights: str) -> int:
    if not rights:
        raise InvalidArgumentError("rights must have at least one of the letters r, w and a")
    return sum(choose("a right", RIGHTS, letter) for letter in set(rights))


def rights_letters(bits: int) -> str:
    return "".join(letter for letter, bit in RIGHTS.items() if bits & bit)


def c_string(what: str, text: str) -> Any:
    if "\0" in text:
        raise InvalidArgumentError(f"{what} must not hold a NUL character")
    return ffi.new("char[]", text.encode())


def unsigned(what: str, number: int, bits: int = 32) -> int:
    if not 0 <= operator.index(number) < 1 << bits:
        raise InvalidArgumentError(f"{what} is {number}, but must be from 0 to 2**{bits} - 1")
    return operator.index(number)


def deadline_after(timeout: float | None) -> float:
    """A time on the monotonic clock, or infinity."""
    if timeout is None:
        return math.inf
    if math.isnan(timeout):
        raise InvalidArgumentError("timeout is NaN, but must be seconds or None")
    return monotonic() + timeout


def library_timeout(timeout: float | None) -> int:
    """Nanoseconds for the calls in which 0 selects a setting."""
    if timeout is None:
        return 0
    deadline_after(timeout)
    return int(min(max(timeout * 1e9, 1), 2**62))


def sized(struct: str, **fields: object) -> Any:
    """A new options or info struct."""
    return ffi.new(f"{struct} *", {"size": ffi.sizeof(struct), **fields})


def query(call: Callable[..., int], handle: Any, struct: str) -> Any:
    info = sized(struct)
    check(call(handle, info))
    return info


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stats:
    """Totals for a worker or an endpoint. The fields are those of sennit_stats in sennit.h."""

    endpoints: int
    messages_sent: int
    messages_received: int
    bytes_sent: int
    bytes_received: int
    rendezvous_sent: int
    one_sided_operations: int
    one_sided_bytes: int
    stalls_room: int
    stalls_credit: int
    stalls_connecting: int
    dropped: int
    held_messages: int
    held_bytes: int
    stalls_initiator: int
    stalls_slots: int
    stalls_quota: int
    stalls_window: int
    stalls_congestion: int
    retransmissions: int
    initiator_evictions: int
    initiator_resets: int
    registrations: int
    paths_lost: int
    served_put_bytes: int
    served_get_bytes: int
    served_atomic_bytes: int
    credit_denied: int
    memory_bytes: int
    errors: int

    @property
    def errors_by_status(self) -> dict[str, int]:
        """The `errors` of each status that has occurred, by names such as "peer_lost"."""
        counts = enumerate(vars(self).get("_errors_by_status", ()))
        return {_status_name(-at): count for at, count in counts if count}


def _status_name(status: int) -> str:
    return read_text(lib.sennit_status_name, status).removeprefix("SENNIT_ERR_").lower()


def read_stats(call: Callable[..., int], handle: Any) -> Stats:
    stats = query(call, handle, "sennit_stats")
    made = Stats(**{field.name: getattr(stats, field.name) for field in dataclasses.fields(Stats)})
    # It is no field, so that a program can treat all of those as numbers.
    vars(made)["_errors_by_status"] = list(stats.errors_by_status)
    return made


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """A worker's limits, in bytes."""

    max_eager: int
    """A larger send may wait for its receive."""
    max_header: int
    """Of an active message."""
    max_private_data: int
    """Of a connection through a listener."""
