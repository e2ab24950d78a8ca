//! Tagged messages.

use sennit_sys as sys;

use crate::buffer::{Buffer, BufferMut};
use crate::completion::{Completion, STRIDE};
use crate::endpoint::Endpoint;
use crate::envelope::Envelope;
use crate::error::Result;
use crate::filter::Filter;
use crate::message::{Arrival, Message, with_envelope};
use crate::mode::Mode;
use crate::operation::{Call, Operation};
use crate::worker::Worker;
use crate::worker_state::WorkerRef;

impl<M: Mode> Endpoint<M> {
    /// Sends a tagged message, and ends with the buffer. Messages match in the order sent.
    #[inline]
    pub fn send<B: Buffer>(&self, tag: u64, data: B) -> Operation<'_, B, B, M> {
        Operation::reading(&self.worker, Call::TagSend { to: self.handle, tag }, data)
    }

    /// Sends a copy of up to [`max_inject`](crate::WorkerInfo::max_inject) bytes now, or fails as
    /// [`Again`](crate::ErrorKind::Again).
    #[inline]
    pub fn inject(&self, tag: u64, data: &[u8]) -> Result<()> {
        let (size, data) = (data.len() as u64, data.as_ptr().cast());
        // SAFETY: the worker is held, and an inject keeps no pointer.
        self.inject_by(|options| unsafe {
            sys::sennit_tag_send(self.handle.0, tag, data, size, options, 0)
        })
    }

    /// Drops what it has left unreceived, once it has ended. Returns how many messages and
    /// notifications that was.
    pub fn drop_leftovers(&self) -> Result<usize> {
        self.worker.drop_leftovers(self.handle.0)
    }

    /// [`Worker::recv`] from this endpoint alone. It fails when the endpoint ends.
    #[inline]
    pub fn recv(&self, filter: impl Into<Filter>) -> Operation<'_, Message<M>, (), M> {
        recv(&self.worker, filter.into().source(self.id()))
    }

    /// [`Worker::recv_into`] from this endpoint alone. It fails when the endpoint ends.
    #[inline]
    pub fn recv_into<B: BufferMut>(
        &self,
        filter: impl Into<Filter>,
        buffer: B,
    ) -> Operation<'_, (B, Envelope), B, M> {
        let call = Call::TagRecv(filter.into().source(self.id()));
        Operation::writing(&self.worker, call, buffer, with_envelope::<B, M>)
    }
}

#[inline]
fn recv<M: Mode>(worker: &WorkerRef<M>, filter: Filter) -> Operation<'_, Message<M>, (), M> {
    Operation::bare(worker, Call::TagRecv(filter), |(), completion, worker| {
        Message::new(completion, worker)
    })
    .flag(sys::SENNIT_OP_ALLOCATE | sys::SENNIT_OP_WHOLE)
}

impl<M: Mode> Worker<M> {
    /// Receives the earliest message that passes the filter, whatever its size.
    ///
    /// It loses no message when it is dropped, as in `select!`, or times out. A message that it had
    /// matched goes back to its place, even if it is still arriving. It does not wait for one
    /// peer's payload while another's message is whole. A message past the setting `message_limit`
    /// is dropped, and fails it as [`TooLarge`](crate::ErrorKind::TooLarge).
    #[inline]
    pub fn recv(&self, filter: impl Into<Filter>) -> Operation<'_, Message<M>, (), M> {
        recv(&self.inner, filter.into())
    }

    /// Receives into `buffer`, and ends with that and the envelope. A longer message fills the
    /// buffer and fails as [`Truncated`](crate::ErrorKind::Truncated).
    ///
    /// Like [`recv`](Self::recv), it loses no message when it is dropped or times out, unless that
    /// did not fit.
    #[inline]
    pub fn recv_into<B: BufferMut>(
        &self,
        filter: impl Into<Filter>,
        buffer: B,
    ) -> Operation<'_, (B, Envelope), B, M> {
        Operation::writing(&self.inner, Call::TagRecv(filter.into()), buffer, with_envelope::<B, M>)
    }

    /// Takes a message out of matching, and leaves the choice of where its payload goes for later.
    /// Like [`recv`](Self::recv), it loses no message when it is dropped.
    pub fn claim(&self, filter: impl Into<Filter>) -> Operation<'_, Arrival<M>, (), M> {
        let call = Call::TagRecv(filter.into());
        Operation::bare(&self.inner, call, |(), completion, worker| {
            Arrival::new(completion, worker)
        })
        .flag(sys::SENNIT_OP_CLAIM)
    }

    /// Progresses the worker, and claims a message only if one is here now.
    pub fn try_claim(&self, filter: impl Into<Filter>) -> Result<Option<Arrival<M>>> {
        let found = self.look(filter.into(), sys::SENNIT_OP_CLAIM)?;
        Ok(found.map(|completion| Arrival::new(completion, &self.inner)))
    }

    /// Progresses the worker, and describes the message that a receive would take now.
    pub fn probe(&self, filter: impl Into<Filter>) -> Result<Option<Envelope>> {
        let found = self.look(filter.into(), 0)?;
        Ok(found.map(|completion| completion.envelope(self.inner.serial)))
    }

    /// Drops all that endpoints which have ended left unreceived. Returns how many messages and
    /// notifications that was.
    pub fn drop_leftovers(&self) -> Result<usize> {
        self.inner.drop_leftovers(std::ptr::null_mut())
    }

    fn look(&self, filter: Filter, flags: u32) -> Result<Option<Completion>> {
        filter.check(self.inner.serial)?;
        // This returns to matching what dropped receives had taken.
        self.inner.poll()?;
        let (from, tag, mask) = filter.arguments();
        let mut out = sys::sennit_completion::default();
        // SAFETY: the worker is held, and `out` is one stride long.
        let found = self.inner.done(unsafe {
            sys::sennit_tag_probe(self.inner.handle.0, from, tag, mask, flags, &mut out, STRIDE)
        })?;
        // SAFETY: the library has just written it.
        Ok((found == 1).then(|| unsafe { Completion::new(out) }))
    }
}
