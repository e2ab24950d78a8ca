//! Tagged messages.

use std::ptr;

use sennit_sys as sys;

use crate::error::Result;
use crate::ffi::Handle;
use crate::message::with_envelope;
use crate::operation::Call;
use crate::record::{Record, STRIDE};
use crate::{
    Arrival, Buffer, BufferMut, Endpoint, EndpointId, Envelope, Message, Mode, Operation, Worker,
};

/// Which messages a receive takes. A `u64` converts to the filter for exactly that tag.
///
/// ```
/// # fn main() -> sennit::Result<()> {
/// # let worker = sennit::Worker::new()?;
/// # let endpoint = worker.connect(&worker.address()?)?;
/// endpoint.send(0x0702, "hello").wait()?;
/// let filter = sennit::Filter::masked(0x0700, 0xff00).source(endpoint.id());
/// assert_eq!(worker.recv(filter).wait()?.envelope().tag, 0x0702);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Filter {
    tag: u64,
    mask: u64,
    source: Option<EndpointId>,
}

/// Two receives with equal patterns can stand for each other.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Pattern {
    pub filter: Filter,
    pub flags: u32,
    pub limit: u64,
    pub counter: Option<Handle<sys::sennit_counter>>,
}

impl Filter {
    /// Every message.
    pub const ANY: Self = Self::masked(0, 0);

    /// Messages with exactly this tag.
    pub const fn tag(tag: u64) -> Self {
        Self::masked(tag, u64::MAX)
    }

    /// Messages whose tag equals `tag` in the bits set in `mask`.
    pub const fn masked(tag: u64, mask: u64) -> Self {
        Self { tag: tag & mask, mask, source: None }
    }

    /// Only those from this endpoint. Such a receive fails when the endpoint ends.
    pub const fn source(self, source: EndpointId) -> Self {
        Self { source: Some(source), ..self }
    }

    #[inline]
    pub(crate) fn check(&self, worker: u64) -> Result<()> {
        self.source.map_or(Ok(()), |source| source.check(worker))
    }

    #[inline]
    pub(crate) fn arguments(&self) -> (*mut sys::sennit_endpoint, u64, u64) {
        (self.source.map_or(ptr::null_mut(), |source| source.handle.0), self.tag, self.mask)
    }
}

impl From<u64> for Filter {
    #[inline]
    fn from(tag: u64) -> Self {
        Self::tag(tag)
    }
}

impl<M: Mode> Endpoint<M> {
    /// Sends a tagged message, and ends with the buffer. Messages match in the order sent.
    #[inline]
    pub fn send<B: Buffer>(&self, tag: u64, data: B) -> Operation<'_, B, B, M> {
        Operation::reading(&self.engine, Call::TagSend { to: self.handle, tag }, data)
    }

    /// Sends a copy of up to [`max_inject`](crate::WorkerInfo::max_inject) bytes now, or fails as
    /// [`Again`](crate::ErrorKind::Again).
    #[inline]
    pub fn inject(&self, tag: u64, data: &[u8]) -> Result<()> {
        let (size, data) = (data.len() as u64, data.as_ptr().cast());
        // SAFETY: linked, and an inject keeps no pointer.
        self.inject_by(|options| unsafe {
            sys::sennit_tag_send(self.handle.0, tag, data, size, options, 0)
        })
    }
}

impl<M: Mode> Worker<M> {
    /// Receives the earliest message that passes the filter, whatever its size.
    ///
    /// It loses no message when it is dropped, as in `select!`, or times out. A message that it had
    /// matched goes back to its place. One that it was still fetching goes to the next receive
    /// with the same filter, or else back to its place once it is whole.
    #[inline]
    pub fn recv(&self, filter: impl Into<Filter>) -> Operation<'_, Message<M>, (), M> {
        let call = Call::TagRecv(filter.into());
        Operation::bare(&self.engine, call, |(), record, engine| Message::new(record, engine))
            .flag(sys::SENNIT_OP_ALLOCATE)
    }

    /// Receives into `buffer`, and ends with that and the envelope. A longer message fills the
    /// buffer and fails as [`Truncated`](crate::ErrorKind::Truncated).
    ///
    /// If it is dropped after it has matched a message, that is lost with the buffer.
    #[inline]
    pub fn recv_into<B: BufferMut>(
        &self,
        filter: impl Into<Filter>,
        buffer: B,
    ) -> Operation<'_, (B, Envelope), B, M> {
        Operation::writing(
            &self.engine,
            Call::TagRecv(filter.into()),
            buffer,
            with_envelope::<B, M>,
        )
    }

    /// Takes a message out of matching, and leaves the choice of where its payload goes for later.
    /// Like [`recv`](Self::recv), it loses no message when it is dropped.
    pub fn claim(&self, filter: impl Into<Filter>) -> Operation<'_, Arrival<M>, (), M> {
        let call = Call::TagRecv(filter.into());
        Operation::bare(&self.engine, call, |(), record, engine| Arrival::new(record, engine))
            .flag(sys::SENNIT_OP_CLAIM)
    }

    /// Progresses the worker, and claims a message only if one is here now.
    pub fn try_claim(&self, filter: impl Into<Filter>) -> Result<Option<Arrival<M>>> {
        let found = self.look(filter.into(), sys::SENNIT_OP_CLAIM)?;
        Ok(found.map(|record| Arrival::new(record, &self.engine)))
    }

    /// Progresses the worker, and describes the message that a receive would take now.
    pub fn probe(&self, filter: impl Into<Filter>) -> Result<Option<Envelope>> {
        let found = self.look(filter.into(), 0)?;
        Ok(found.map(|record| Envelope::of(&record, self.engine.serial)))
    }

    fn look(&self, filter: Filter, flags: u32) -> Result<Option<Record>> {
        filter.check(self.engine.serial)?;
        // This returns to matching what dropped receives had taken.
        self.engine.poll()?;
        let (from, tag, mask) = filter.arguments();
        let mut out = sys::sennit_completion::default();
        // SAFETY: linked, and `out` is one stride long.
        let found = self.engine.done(unsafe {
            sys::sennit_tag_probe(self.engine.worker.0, from, tag, mask, flags, &mut out, STRIDE)
        })?;
        // SAFETY: the library has just written it.
        Ok((found == 1).then(|| unsafe { Record::new(out) }))
    }
}
