//! An operation before it is posted: its call, its buffer and its options.

use std::ffi::c_void;
use std::time::Duration;
use std::{fmt, ptr};

use sennit_sys as sys;

use crate::buffer::{Buffer, BufferMut, Lent, Span};
use crate::checked;
use crate::completion::Completion;
use crate::counter::Counter;
use crate::error::{Error, Result, check};
use crate::extent::Extent;
use crate::ffi::{Deadline, Handle, length32, sized};
use crate::filter::{Filter, Pattern};
use crate::group_call::{Forming, Posting};
use crate::in_flight::{Finish, InFlight};
use crate::mode::Mode;
use crate::pending::Pending;
use crate::sharing::Single;
use crate::worker_state::WorkerRef;

/// When a send ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Level {
    /// The buffer may be used again. This does not prove arrival.
    #[default]
    Reusable,
    /// The whole message has reached the peer's worker.
    Delivered,
    /// The peer has received it.
    Matched,
}

type EndpointHandle = Handle<sys::sennit_endpoint>;
type KeyHandle = Handle<sys::sennit_key>;

/// A posting function, with the arguments that are its own.
pub(crate) enum Call<'a> {
    TagSend { to: EndpointHandle, tag: u64 },
    TagRecv(Filter),
    ActiveSend { to: EndpointHandle, id: u16, header: &'a [u8] },
    LoanSend { loan: Box<Completion>, size: u64, tag: u64 },
    LoanSendActive { loan: Box<Completion>, size: u64, id: u16, header: &'a [u8] },
    MessageRecv(Box<Completion>),
    MessageRead(Handle<sys::sennit_message>),
    Request { to: EndpointHandle, id: u16, header: &'a [u8] },
    Reply(Handle<sys::sennit_message>),
    StreamSend(EndpointHandle),
    StreamRecv(EndpointHandle),
    Put { key: KeyHandle, offset: u64 },
    Get { key: KeyHandle, offset: u64 },
    PutBatch { key: KeyHandle, extents: &'a [Extent] },
    GetBatch { key: KeyHandle, extents: &'a [Extent] },
    Atomic { key: KeyHandle, offset: u64, code: u32, operand: u64, compare: u64 },
    Flush(EndpointHandle),
    FlushWorker,
    Check(EndpointHandle),
    Close { endpoint: EndpointHandle, timeout_ns: i64 },
    CloseWorker { timeout_ns: i64 },
    Form(Box<Forming<'a>>),
    Collective(Box<Posting>),
    Refused(Box<Error>),
}

/// An operation that has not begun. It ends with a `T`, or with an [`Error`] that holds its buffer.
///
/// Add options, then [`wait`](Self::wait) for it, `.await` it, or [`post`](Self::post) it to run
/// beside others. An option that does not apply to the operation makes it fail.
///
/// ```
/// # fn main() -> sennit::Result<()> {
/// # let worker = sennit::Worker::new()?;
/// # let endpoint = worker.connect(&worker.address()?)?;
/// let receive = worker.recv(7).post();
/// endpoint.send(7, "hello").immediate(42).level(sennit::Level::Matched).wait()?;
/// assert_eq!(receive.wait()?.envelope().immediate, Some(42));
/// # Ok(()) }
/// ```
#[must_use = "an operation does nothing until it is waited for, awaited, posted or detached"]
pub struct Operation<'a, T, B = (), M: Mode = Single> {
    worker: WorkerRef<M>,
    call: Call<'a>,
    buffer: B,
    locate: fn(&mut B) -> Span,
    finish: Finish<T, B, M>,
    flags: u32,
    level: u32,
    notify_id: u16,
    immediate: u64,
    /// For a library-owned receive the most to accept, and for a multi-receive the least room.
    bound: u64,
    /// With the serial number of its worker.
    counter: Option<(Handle<sys::sennit_counter>, u64)>,
}

impl<'a, T, M: Mode> Operation<'a, T, (), M> {
    #[inline]
    pub(crate) fn bare(worker: &WorkerRef<M>, call: Call<'a>, finish: Finish<T, (), M>) -> Self {
        Self::new(worker, call, (), |()| Span::NONE, finish)
    }
}

impl<'a, B: Buffer, M: Mode> Operation<'a, B, B, M> {
    /// An operation that only reads its buffer, and ends with it.
    #[inline]
    pub(crate) fn reading(worker: &WorkerRef<M>, call: Call<'a>, buffer: B) -> Self {
        Self::new(worker, call, buffer, |buffer| buffer.span(), |buffer, _, _| buffer)
    }
}

impl<'a, T, B: BufferMut, M: Mode> Operation<'a, T, B, M> {
    #[inline]
    pub(crate) fn writing(
        worker: &WorkerRef<M>,
        call: Call<'a>,
        buffer: B,
        finish: Finish<T, B, M>,
    ) -> Self {
        Self::new(worker, call, buffer, B::span_mut, finish)
    }
}

impl<'a, T, B: Send + 'static, M: Mode> Operation<'a, T, B, M> {
    #[inline]
    pub(crate) fn new(
        worker: &WorkerRef<M>,
        call: Call<'a>,
        buffer: B,
        locate: fn(&mut B) -> Span,
        finish: Finish<T, B, M>,
    ) -> Self {
        Self {
            worker: worker.clone(),
            call,
            buffer,
            locate,
            finish,
            flags: 0,
            level: 0,
            notify_id: 0,
            immediate: 0,
            bound: 0,
            counter: None,
        }
    }

    #[inline]
    pub(crate) fn flag(mut self, flag: sys::sennit_op_flag) -> Self {
        self.flags |= flag;
        self
    }

    pub(crate) fn bound(mut self, size: usize) -> Self {
        self.bound = size as u64;
        self
    }

    /// Tagged and active sends, checks, and the close of a worker: when the operation ends.
    pub fn level(mut self, level: Level) -> Self {
        self.level = match level {
            Level::Reusable => sys::SENNIT_LEVEL_REUSABLE,
            Level::Delivered => sys::SENNIT_LEVEL_DELIVERED,
            Level::Matched => sys::SENNIT_LEVEL_MATCHED,
        };
        self
    }

    /// Tagged and active sends: carry this value in the envelope.
    pub fn immediate(mut self, value: u64) -> Self {
        self.immediate = value;
        self.flag(sys::SENNIT_OP_IMMEDIATE)
    }

    /// Tagged and active sends: the payload travels with the envelope, up to a quarter of the
    /// peer's `receive_budget`.
    pub fn eager(self) -> Self {
        self.flag(sys::SENNIT_OP_EAGER)
    }

    /// Tagged and active sends: the payload waits here until the receiver asks for it.
    pub fn rendezvous(self) -> Self {
        self.flag(sys::SENNIT_OP_RENDEZVOUS)
    }

    /// Sends and puts: more follows, so the bytes may wait until the next progress.
    pub fn more(self) -> Self {
        self.flag(sys::SENNIT_OP_MORE)
    }

    /// Puts, gets and batches: once done, notify this id at the target, with this value.
    pub fn notify(mut self, id: u16, immediate: u64) -> Self {
        (self.notify_id, self.immediate) = (id, immediate);
        self.flag(sys::SENNIT_OP_NOTIFY)
    }

    /// Stream receives: end only when the buffer is full.
    pub fn fill(self) -> Self {
        self.flag(sys::SENNIT_OP_WAIT_ALL)
    }

    /// Stream sends: these are the last bytes in this direction.
    pub fn end(self) -> Self {
        self.flag(sys::SENNIT_OP_END)
    }

    /// Flushes: first cancel every send and one-sided operation that has not started.
    pub fn cancel_unsent(self) -> Self {
        self.flag(sys::SENNIT_OP_CANCEL_UNSENT)
    }

    /// Any operation: step this counter of the same worker when it ends.
    pub fn counter(mut self, counter: &'a Counter<M>) -> Self {
        self.counter = Some((counter.handle, counter.worker.serial));
        self
    }

    /// Begins the operation and blocks until it ends. See [`Pending::wait`].
    #[inline(always)]
    pub fn wait(self) -> Result<T, Error<B>> {
        self.wait_until(Deadline::NEVER)
    }

    /// The same, for a limited time. See [`Pending::wait_timeout`].
    pub fn wait_timeout(self, timeout: Duration) -> Result<T, Error<B>> {
        self.returnable().wait_until(Deadline::after(timeout))
    }

    #[inline(always)]
    fn wait_until(self, deadline: Deadline) -> Result<T, Error<B>> {
        self.begin(
            #[inline(always)]
            |worker, finish, flight| flight.wait::<T, M>(&worker, finish, deadline),
            |_, _, error| Err(error),
        )
    }

    /// Begins the operation and lets it run unwatched. Fails only if it is refused.
    pub fn detach(self) -> Result<(), Error<B>> {
        self.post().accepted().map(Pending::detach)
    }

    /// Begins the operation. Operations begin in the order posted. If this one is refused, the
    /// result has ended already, with that error.
    pub fn post(self) -> Pending<T, B, M> {
        let awaits_peer = matches!(self.call, Call::Request { .. });
        let mut pending: Pending<T, B, M> =
            self.returnable().begin(Pending::running, Pending::refused);
        pending.awaits_peer = awaits_peer;
        pending.worker.wake_tasks();
        pending
    }

    /// A receive into a buffer that may be given up must end with a message to put back.
    #[inline(always)]
    fn returnable(self) -> Self {
        let is_plain = self.flags & (sys::SENNIT_OP_CLAIM | sys::SENNIT_OP_MULTI) == 0;
        match self.call {
            Call::TagRecv(_) if is_plain => self.flag(sys::SENNIT_OP_WHOLE),
            _ => self,
        }
    }

    /// Posts the call and goes on with one of two functions, which is cheaper than a `Result`.
    #[inline(always)]
    fn begin<R>(
        self,
        accepted: impl FnOnce(WorkerRef<M>, Finish<T, B, M>, InFlight<B>) -> R,
        refused: impl FnOnce(WorkerRef<M>, Finish<T, B, M>, Error<B>) -> R,
    ) -> R {
        if let Err(error) = self.check_owners() {
            return refused(self.worker, self.finish, error.with(Some(self.buffer)));
        }
        let mut id = 0;
        let mut options = self.options(&mut id);
        let pattern = self.pattern();
        let Self { worker, call, buffer, locate, finish, bound, .. } = self;
        let (buffer, span) = Lent::new(buffer, locate);
        let (data, size) = match &span {
            Span::One(_) if options.flags & sys::SENNIT_OP_ALLOCATE != 0 => {
                (ptr::null_mut(), bound)
            }
            Span::One(part) => (part.data, part.size),
            Span::Many(parts) => {
                options.flags |= sys::SENNIT_OP_VECTOR;
                (parts.as_ptr().cast_mut().cast(), parts.len() as u64)
            }
        };

        let (slot, adopted) = worker.with(|state| {
            let matched = pattern
                .filter(Pattern::has_no_buffer)
                .and_then(|pattern| state.operations.adopt(&pattern));
            (matched.unwrap_or_else(|| state.operations.open()), matched.is_some())
        });
        if !adopted {
            // SAFETY: the worker is held. The span is that of `buffer`, writable if the call
            // writes, and the `InFlight` keeps it lent until the completion with this token.
            let posted = unsafe { call.post(worker.handle, data, size, &options, slot as u64) };
            if let Err(error) = posted {
                worker.with(|state| state.operations.close(slot));
                // SAFETY: a refused operation keeps no pointer.
                let buffer = unsafe { buffer.reclaim() };
                return refused(worker, finish, error.with(Some(buffer)));
            }
        }
        accepted(worker, finish, InFlight { slot, id, cancelled: false.into(), buffer, pattern })
    }

    #[inline(always)]
    fn check_owners(&self) -> Result<()> {
        if let Some((_, owner)) = self.counter {
            checked::same_worker("the counter", owner, self.worker.serial)?;
        }
        match &self.call {
            Call::TagRecv(filter) => filter.check(self.worker.serial),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn options(&self, id: *mut u64) -> sys::sennit_op_options {
        sized!(sennit_op_options,
            flags: self.flags,
            // Naming the default queue would cost a look-up.
            queue: self.worker.events.map_or(ptr::null_mut(), |_| self.worker.queue.0),
            counter: self.counter.map_or(ptr::null_mut(), |(counter, _)| counter.0),
            operation: id,
            immediate: self.immediate,
            min_free: if self.flags & sys::SENNIT_OP_MULTI != 0 { self.bound } else { 0 },
            level: self.level,
            notify_id: self.notify_id.into(),
        )
    }

    /// Describes a receive that ends with a message of the library's, which can be put back.
    #[inline(always)]
    fn pattern(&self) -> Option<Pattern> {
        let Call::TagRecv(filter) = self.call else { return None };
        let counter = self.counter.map(|(counter, _)| counter);
        (self.flags & (sys::SENNIT_OP_WHOLE | sys::SENNIT_OP_CLAIM) != 0).then_some(Pattern {
            filter,
            flags: self.flags,
            limit: self.bound,
            counter,
        })
    }
}

impl Call<'_> {
    /// The endpoint that it names, or null.
    #[inline(always)]
    fn endpoint(&self) -> *mut sys::sennit_endpoint {
        match self {
            Self::TagRecv(filter) => filter.arguments().0,
            Self::TagSend { to, .. }
            | Self::ActiveSend { to, .. }
            | Self::Request { to, .. }
            | Self::StreamSend(to)
            | Self::StreamRecv(to)
            | Self::Flush(to)
            | Self::Check(to)
            | Self::Close { endpoint: to, .. } => to.0,
            _ => ptr::null_mut(),
        }
    }

    /// # Safety
    /// The caller holds `worker`, and lends `data` until the operation ends.
    #[inline(always)]
    unsafe fn post(
        self,
        worker: Handle<sys::sennit_worker>,
        data: *mut c_void,
        size: u64,
        options: &sys::sennit_op_options,
        token: u64,
    ) -> Result<()> {
        let endpoint = self.endpoint();
        // SAFETY: the caller's promise. Headers and extents are copied before the call returns.
        let status = unsafe {
            match self {
                Self::TagSend { to, tag } => {
                    sys::sennit_tag_send(to.0, tag, data, size, options, token)
                }
                Self::TagRecv(filter) => {
                    let (from, tag, mask) = filter.arguments();
                    sys::sennit_tag_recv(worker.0, from, tag, mask, data, size, options, token)
                }
                Self::ActiveSend { to, id, header } => {
                    let (header, length) = (header.as_ptr().cast(), length32(header));
                    sys::sennit_am_send(to.0, id.into(), header, length, data, size, options, token)
                }
                Self::LoanSend { loan, size, tag } => {
                    return loan
                        .consume(|it| sys::sennit_loan_tag_send(it, tag, size, options, token));
                }
                Self::LoanSendActive { loan, size, id, header } => {
                    let (id, header, length) =
                        (id.into(), header.as_ptr().cast(), length32(header));
                    return loan.consume(|it| {
                        sys::sennit_loan_am_send(it, id, header, length, size, options, token)
                    });
                }
                Self::MessageRecv(completion) => {
                    return completion
                        .consume(|it| sys::sennit_message_recv(it, data, size, options, token));
                }
                Self::MessageRead(it) => sys::sennit_message_recv(it.0, data, size, options, token),
                Self::Request { to, id, header } => {
                    let (header, length) = (header.as_ptr().cast(), length32(header));
                    sys::sennit_call(to.0, id.into(), header, length, data, size, options, token)
                }
                Self::Reply(call) => sys::sennit_call_reply(call.0, data, size, options, token),
                Self::StreamSend(to) => sys::sennit_stream_send(to.0, data, size, options, token),
                Self::StreamRecv(from) => {
                    sys::sennit_stream_recv(from.0, data, size, options, token)
                }
                Self::Put { key, offset } => {
                    sys::sennit_put(key.0, offset, data, size, options, token)
                }
                Self::Get { key, offset } => {
                    sys::sennit_get(key.0, offset, data, size, options, token)
                }
                Self::PutBatch { key, extents } => {
                    let (extents, count) = Extent::raw(extents);
                    sys::sennit_put_batch(key.0, data, size, extents, count, options, token)
                }
                Self::GetBatch { key, extents } => {
                    let (extents, count) = Extent::raw(extents);
                    sys::sennit_get_batch(key.0, data, size, extents, count, options, token)
                }
                Self::Atomic { key, offset, code, operand, compare } => {
                    let old = ptr::null_mut();
                    sys::sennit_atomic(key.0, offset, code, operand, compare, old, options, token)
                }
                Self::Flush(endpoint) => sys::sennit_endpoint_flush(endpoint.0, options, token),
                Self::FlushWorker => sys::sennit_worker_flush(worker.0, options, token),
                Self::Check(endpoint) => sys::sennit_endpoint_check(endpoint.0, options, token),
                Self::Close { endpoint, timeout_ns } => {
                    sys::sennit_endpoint_close(endpoint.0, timeout_ns, options, token)
                }
                Self::CloseWorker { timeout_ns } => {
                    sys::sennit_worker_close(worker.0, timeout_ns, options, token)
                }
                Self::Form(forming) => forming.post(worker, options, token),
                Self::Collective(posting) => posting.post(data, options, token),
                Self::Refused(error) => return Err(*error),
            }
        };
        check(status).map(drop).map_err(|error| error.on(endpoint))
    }
}

#[cfg(feature = "tokio")]
impl<T, B: Send + 'static, M: Mode> IntoFuture for Operation<'_, T, B, M> {
    type Output = Result<T, Error<B>>;
    type IntoFuture = Pending<T, B, M>;

    fn into_future(self) -> Self::IntoFuture {
        self.post()
    }
}

impl<T, B, M: Mode> fmt::Debug for Operation<'_, T, B, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").finish_non_exhaustive()
    }
}
