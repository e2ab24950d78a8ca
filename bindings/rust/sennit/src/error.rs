//! Failures, with their cause and the buffer that they hand back.

use std::borrow::Cow;
use std::{fmt, io};

use sennit_sys as sys;

use crate::envelope::Envelope;
use crate::ffi::{self, sized};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Not now: progress the worker and try again.
    Again,
    /// An argument or an option is wrong.
    Invalid,
    /// The object is gone, or was inherited through `fork`.
    BadHandle,
    /// Out of memory.
    NoMemory,
    /// Out of descriptors, threads or another resource of the system.
    NoResource,
    /// A system call failed for another reason.
    System,
    /// This object or this library cannot do that.
    Unsupported,
    /// A setting has an unknown name or a bad value.
    BadSetting,
    /// A worker address is damaged, or a host does not resolve or cannot be bound.
    BadAddress,
    /// The port, or the id to bind, is taken.
    AddressInUse,
    /// There is no such item.
    NotFound,
    /// A buffer is too small.
    TooSmall,
    /// A size is past a stated limit.
    TooLarge,
    /// Time ran out.
    TimedOut,
    /// A [`WakeHandle`](crate::WakeHandle) ended the wait.
    Woken,
    /// The operation ended before it had any effect.
    Cancelled,
    /// The operation was under way when its endpoint was aborted: its outcome is unknown.
    Aborted,
    /// A batch was cancelled after some of its entries had been done.
    Partial,
    /// The message was longer than the buffer.
    Truncated,
    /// The receiver dropped the message.
    Declined,
    /// The endpoint or stream was closed, by either side.
    Closed,
    /// No route led to the peer.
    Unreachable,
    /// The peer refused the connection.
    Rejected,
    /// The peer died, aborted or was cut off.
    PeerLost,
    /// The peer sent bytes that break the protocol.
    Protocol,
    /// A remote key is damaged, revoked, or for another peer.
    BadKey,
    /// The key lacks the right for this access.
    Denied,
    /// The access goes past the end of the region.
    OutOfBounds,
    /// The word is not naturally aligned.
    Misaligned,
    /// The counter's error value rose during a wait.
    Counter,
    /// The members of a group disagree on a collective, or on the group itself.
    Mismatch,
    /// A status from a newer library: see [`Error::status`].
    Other,
    /// The two sides do not accept each other's key or certificate, or one of them has none.
    Authentication,
    /// Encrypted bytes were altered, replayed or left out on the way.
    Tampered,
    /// The peer answered a call with an error. The text and the [code](Error::code) are the peer's.
    CallFailed,
}

impl ErrorKind {
    pub(crate) fn of(status: i32) -> Self {
        match status {
            sys::SENNIT_ERR_AGAIN => Self::Again,
            sys::SENNIT_ERR_INVALID => Self::Invalid,
            sys::SENNIT_ERR_BAD_HANDLE => Self::BadHandle,
            sys::SENNIT_ERR_NO_MEMORY => Self::NoMemory,
            sys::SENNIT_ERR_NO_RESOURCE => Self::NoResource,
            sys::SENNIT_ERR_SYSTEM => Self::System,
            sys::SENNIT_ERR_UNSUPPORTED => Self::Unsupported,
            sys::SENNIT_ERR_BAD_SETTING => Self::BadSetting,
            sys::SENNIT_ERR_BAD_ADDRESS => Self::BadAddress,
            sys::SENNIT_ERR_ADDRESS_IN_USE => Self::AddressInUse,
            sys::SENNIT_ERR_NOT_FOUND => Self::NotFound,
            sys::SENNIT_ERR_TOO_SMALL => Self::TooSmall,
            sys::SENNIT_ERR_TOO_LARGE => Self::TooLarge,
            sys::SENNIT_ERR_TIMED_OUT => Self::TimedOut,
            sys::SENNIT_ERR_WOKEN => Self::Woken,
            sys::SENNIT_ERR_CANCELLED => Self::Cancelled,
            sys::SENNIT_ERR_ABORTED => Self::Aborted,
            sys::SENNIT_ERR_PARTIAL => Self::Partial,
            sys::SENNIT_ERR_TRUNCATED => Self::Truncated,
            sys::SENNIT_ERR_DECLINED => Self::Declined,
            sys::SENNIT_ERR_CLOSED => Self::Closed,
            sys::SENNIT_ERR_UNREACHABLE => Self::Unreachable,
            sys::SENNIT_ERR_REJECTED => Self::Rejected,
            sys::SENNIT_ERR_PEER_LOST => Self::PeerLost,
            sys::SENNIT_ERR_PROTOCOL => Self::Protocol,
            sys::SENNIT_ERR_BAD_KEY => Self::BadKey,
            sys::SENNIT_ERR_DENIED => Self::Denied,
            sys::SENNIT_ERR_OUT_OF_BOUNDS => Self::OutOfBounds,
            sys::SENNIT_ERR_MISALIGNED => Self::Misaligned,
            sys::SENNIT_ERR_COUNTER => Self::Counter,
            sys::SENNIT_ERR_AUTHENTICATION => Self::Authentication,
            sys::SENNIT_ERR_TAMPERED => Self::Tampered,
            sys::SENNIT_ERR_MISMATCH => Self::Mismatch,
            sys::SENNIT_ERR_CALL_FAILED => Self::CallFailed,
            _ => Self::Other,
        }
    }
}

/// A failure. It displays as a sentence that names the cause and the cure.
///
/// `B` is the buffer of the operation that failed. `?` drops it and leaves a plain `Error`.
///
/// ```
/// # fn main() -> sennit::Result<()> {
/// let worker = sennit::Worker::new()?;
/// let endpoint = worker.connect(&worker.address()?)?;
/// endpoint.abort()?;
/// let error = endpoint.send(7, vec![1, 2, 3]).wait().unwrap_err();
/// assert_eq!(error.into_buffer(), Some(vec![1, 2, 3]));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Error<B = ()> {
    status: i32,
    /// Nothing listened at the port that was dialled.
    port_closed: bool,
    text: Cow<'static, str>,
    envelope: Option<Box<Envelope>>,
    buffer: Option<B>,
}

impl<B> Error<B> {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        ErrorKind::of(self.status)
    }

    /// The `SENNIT_ERR_` status of the C library.
    pub fn status(&self) -> i32 {
        self.status
    }

    /// What an operation reported as it failed: the tag and full size of a truncated message, the
    /// bytes that a stream receive had got, the peer that was lost, the bytes that a close gave up
    /// on. `None` if it never began.
    pub fn envelope(&self) -> Option<&Envelope> {
        self.envelope.as_deref()
    }

    /// The number that the peer gave to [`fail`](crate::Message::fail), if it answered a call so.
    pub fn code(&self) -> Option<u64> {
        self.envelope().filter(|_| self.kind() == ErrorKind::CallFailed)?.immediate
    }

    /// The operation's buffer. It is `None` only if a wait gave up on an operation that was under
    /// way and could not be cancelled; the worker then frees the buffer when that ends.
    pub fn into_buffer(self) -> Option<B> {
        self.buffer
    }

    pub(crate) fn with<C>(self, buffer: Option<C>) -> Error<C> {
        let Self { status, port_closed, text, envelope, .. } = self;
        Error { status, port_closed, text, envelope, buffer }
    }
}

impl Error {
    pub(crate) fn new(status: i32, text: impl Into<Cow<'static, str>>) -> Self {
        Self { status, port_closed: false, text: text.into(), envelope: None, buffer: None }
    }

    pub(crate) fn invalid(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(sys::SENNIT_ERR_INVALID, text)
    }

    pub(crate) fn timed_out() -> Self {
        Self::new(sys::SENNIT_ERR_TIMED_OUT, "the wait timed out")
    }

    /// The calling thread's latest failure.
    #[cold]
    pub(crate) fn last(status: i32) -> Self {
        // SAFETY: `text` passes a buffer with its capacity.
        let text = ffi::text(|text, capacity| unsafe { sys::sennit_last_error(text, capacity) });
        Self::new(status, text.unwrap_or_default())
    }

    /// Adds a likely cause to the text.
    pub(crate) fn because(self, cause: &str) -> Self {
        Self { text: format!("{}: {cause}", self.text.trim_end_matches('.')).into(), ..self }
    }

    /// Adds what the endpoint knows of its failure. The caller holds that endpoint's worker.
    #[cold]
    pub(crate) fn on(mut self, endpoint: *mut sys::sennit_endpoint) -> Self {
        if self.status == sys::SENNIT_ERR_UNREACHABLE {
            let mut info = sized!(sennit_endpoint_info);
            // SAFETY: the worker is held, the library checks the handle, and `info` states its size.
            unsafe { sys::sennit_endpoint_query(endpoint, &mut info) };
            self.port_closed = info.flags & sys::SENNIT_ENDPOINT_PORT_CLOSED != 0;
        }
        self
    }

    pub(crate) fn about(mut self, envelope: Envelope) -> Self {
        self.envelope = Some(Box::new(envelope));
        self
    }
}

/// Turns what a call returned into its count or its error.
#[inline]
pub(crate) fn check(status: i32) -> Result<u32> {
    u32::try_from(status).map_err(|_| Error::last(status))
}

impl<B> fmt::Display for Error<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl<B> fmt::Debug for Error<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error").field("kind", &self.kind()).field("text", &self.text).finish()
    }
}

impl<B> std::error::Error for Error<B> {}

impl<B> From<Error<B>> for io::Error {
    fn from(error: Error<B>) -> Self {
        let kind = match error.kind() {
            ErrorKind::Again => io::ErrorKind::WouldBlock,
            ErrorKind::Invalid | ErrorKind::BadSetting => io::ErrorKind::InvalidInput,
            ErrorKind::NoMemory => io::ErrorKind::OutOfMemory,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::BadAddress => io::ErrorKind::AddrNotAvailable,
            ErrorKind::AddressInUse => io::ErrorKind::AddrInUse,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Aborted => io::ErrorKind::ConnectionAborted,
            ErrorKind::Closed => io::ErrorKind::BrokenPipe,
            ErrorKind::Unreachable if error.port_closed => io::ErrorKind::ConnectionRefused,
            ErrorKind::Unreachable => io::ErrorKind::HostUnreachable,
            ErrorKind::Rejected => io::ErrorKind::ConnectionRefused,
            ErrorKind::PeerLost => io::ErrorKind::ConnectionReset,
            ErrorKind::Protocol | ErrorKind::Tampered => io::ErrorKind::InvalidData,
            ErrorKind::Denied | ErrorKind::Authentication => io::ErrorKind::PermissionDenied,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error.with::<()>(None))
    }
}
