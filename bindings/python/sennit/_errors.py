"""An exception for each kind of failure."""

import errno
import threading
from collections.abc import Callable
from typing import Any, cast

from ._native import ffi, lib


class Error(Exception):
    """The base of every failure. Its text names the cause."""

    rank: int | None = None
    """The member at fault, if this is the failure of a group."""
    endpoint: Any = None
    """The Endpoint concerned, if an operation failed after it had begun. It is not pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        maker, arguments = cast("tuple[Any, ...]", super().__reduce__())[:2]
        return maker, arguments, {k: v for k, v in vars(self).items() if k != "endpoint"}


class InvalidArgumentError(Error, ValueError):
    """An argument is wrong."""


class BadBufferError(InvalidArgumentError, BufferError):
    """A buffer holds objects, is read-only where it must be filled, or has an unusable layout."""


class BadSettingError(InvalidArgumentError):
    """A setting has an unknown name or a bad value."""


class BadAddressError(InvalidArgumentError):
    """A worker address is damaged, or a host does not resolve or cannot be bound."""


class TooLargeError(InvalidArgumentError):
    """A size is past a stated limit."""


class UnsupportedError(Error):
    """This object, or this version of the library, cannot do that."""


class ResourceError(Error, OSError):
    """The system ran out of memory, descriptors or threads, or a system call failed."""


class AddressInUseError(Error, OSError):
    """Something else listens on that port."""


class TimedOutError(Error, TimeoutError):
    """Time ran out."""

    request: Any = None
    """The operation's Request if it could not be stopped at once, or else None."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args


class CancelledError(Error):
    """The operation was cancelled before it had any effect."""


class PartialError(Error):
    """A batch was cancelled after some of its extents had been done."""


class TruncatedError(Error):
    """The message was longer than the buffer, which holds its beginning."""


class DeclinedError(Error):
    """The receiver declined or dropped the message."""


class CallError(Error):
    """The peer answered a call with an error. The text is the peer's."""

    code: int = 0
    """The number that the peer gave."""


class ClosedError(Error, ConnectionError):
    """The object was closed: by this side or, for an endpoint, by the peer."""


class AbortedError(Error, ConnectionAbortedError):
    """This side aborted the endpoint. The operation's outcome is unknown."""


class UnreachableError(Error, ConnectionError):
    """No route led to the peer."""


class RejectedError(Error, ConnectionRefusedError):
    """The peer refused the connection."""

    private_data: bytes = b""
    """What the listener sent with its refusal."""


class PeerLostError(Error, ConnectionResetError):
    """The peer died, aborted or was cut off. The operation's outcome is unknown."""


class ProtocolError(Error, ConnectionError):
    """The peer sent bytes that break the protocol."""


class AuthenticationError(Error, ConnectionError):
    """The two sides do not accept each other's key or certificate, or one of them has none."""


class TamperedError(ProtocolError):
    """Encrypted bytes were altered, replayed or left out on the way."""


class BadKeyError(Error):
    """A remote key is damaged, revoked, or for another peer."""


class DeniedError(Error, PermissionError):
    """The key lacks the right for this access."""


class OutOfBoundsError(Error, IndexError):
    """An access reaches outside the region or the buffer."""


class MisalignedError(InvalidArgumentError):
    """An atomic's word is not naturally aligned."""


class CounterError(Error):
    """An operation that steps the counter failed during the wait."""


class MismatchError(Error, ValueError):
    """The members of a group disagree on a collective, or on the group itself."""


_KINDS: dict[int, type[Error]] = {
    lib.SENNIT_ERR_INVALID: InvalidArgumentError,
    lib.SENNIT_ERR_NO_MEMORY: ResourceError,
    lib.SENNIT_ERR_NO_RESOURCE: ResourceError,
    lib.SENNIT_ERR_SYSTEM: ResourceError,
    lib.SENNIT_ERR_UNSUPPORTED: UnsupportedError,
    lib.SENNIT_ERR_BAD_SETTING: BadSettingError,
    lib.SENNIT_ERR_BAD_ADDRESS: BadAddressError,
    lib.SENNIT_ERR_ADDRESS_IN_USE: AddressInUseError,
    lib.SENNIT_ERR_TOO_LARGE: TooLargeError,
    lib.SENNIT_ERR_TIMED_OUT: TimedOutError,
    lib.SENNIT_ERR_CANCELLED: CancelledError,
    lib.SENNIT_ERR_ABORTED: AbortedError,
    lib.SENNIT_ERR_PARTIAL: PartialError,
    lib.SENNIT_ERR_TRUNCATED: TruncatedError,
    lib.SENNIT_ERR_DECLINED: DeclinedError,
    lib.SENNIT_ERR_CLOSED: ClosedError,
    lib.SENNIT_ERR_UNREACHABLE: UnreachableError,
    lib.SENNIT_ERR_REJECTED: RejectedError,
    lib.SENNIT_ERR_PEER_LOST: PeerLostError,
    lib.SENNIT_ERR_PROTOCOL: ProtocolError,
    lib.SENNIT_ERR_BAD_KEY: BadKeyError,
    lib.SENNIT_ERR_DENIED: DeniedError,
    lib.SENNIT_ERR_OUT_OF_BOUNDS: OutOfBoundsError,
    lib.SENNIT_ERR_MISALIGNED: MisalignedError,
    lib.SENNIT_ERR_COUNTER: CounterError,
    lib.SENNIT_ERR_AUTHENTICATION: AuthenticationError,
    lib.SENNIT_ERR_TAMPERED: TamperedError,
    lib.SENNIT_ERR_MISMATCH: MismatchError,
    lib.SENNIT_ERR_CALL_FAILED: CallError,
}

exiting = threading.Event()
"""Set when the interpreter's exit closes the workers that are left."""


def read_text(call: Callable[..., int], *arguments: object) -> str:
    """The result of a call that ends in (char *text, uint32_t capacity), or "" if it fails."""
    text = ffi.new("char[2048]")
    if (length := call(*arguments, text, len(text))) >= len(text):
        text = ffi.new("char[]", length + 1)
        call(*arguments, text, len(text))
    return decode(text)


def decode(text: Any) -> str:
    raw: bytes = ffi.string(text)
    return raw.decode(errors="replace")


def _end_daemon_at_exit() -> None:
    """A daemon thread that prints a traceback while the interpreter exits can abort it."""
    if exiting.is_set() and threading.current_thread().daemon:
        raise SystemExit


def closed_error() -> ClosedError:
    _end_daemon_at_exit()
    return ClosedError("this object or its worker is closed, or was inherited through fork")


def make_error(status: int, text: str) -> Error:
    _end_daemon_at_exit()
    if status == lib.SENNIT_ERR_BAD_HANDLE:
        return closed_error()
    if status == lib.SENNIT_ERR_ADDRESS_IN_USE:
        return AddressInUseError(errno.EADDRINUSE, text)
    text = text or f"{read_text(lib.sennit_status_name, status)}, on a worker that is now closed"
    return _KINDS.get(status, Error)(text)


def check(result: int) -> int:
    """Raises for the failure of the calling thread's latest call."""
    if result < 0:
        raise make_error(result, read_text(lib.sennit_last_error))
    return result


def check_wait(result: int) -> bool:
    """Whether a poll or a wait succeeded. Raises unless it failed only for the time being."""
    if result in _NOT_YET:
        return False
    check(result)
    return True


_NOT_YET = (
    lib.SENNIT_ERR_AGAIN,
    lib.SENNIT_ERR_TIMED_OUT,
    lib.SENNIT_ERR_WOKEN,
    lib.SENNIT_ERR_INTERRUPTED,
)
