//! One receive that takes many messages.

use std::fmt;

use sennit_sys as sys;

use crate::buffer::BufferMut;
use crate::completion::Completion;
use crate::envelope::Envelope;
use crate::error::{Error, Result};
use crate::ffi::{self, Deadline};
use crate::filter::Filter;
use crate::mode::Mode;
use crate::next::{Next, Source};
use crate::op_table::OpTable;
use crate::operation::{Call, Operation};
use crate::pending::Pending;
use crate::sharing::Single;
use crate::worker::Worker;
use crate::worker_state::WorkerRef;

/// A receive that packs many messages into one buffer. Dropping it drops those not yet read.
///
/// ```
/// # fn main() -> sennit::Result<()> {
/// # let worker = sennit::Worker::new()?;
/// # let endpoint = worker.connect(&worker.address()?)?;
/// let many = worker.recv_many(7, vec![0; 4096], 64)?;
/// endpoint.send(7, "one").wait()?;
/// endpoint.send(7, "two").wait()?;
/// assert_eq!(many.recv().wait()?.unwrap().1, b"one");
/// assert_eq!(many.recv().wait()?.unwrap().1, b"two");
/// let buffer = many.finish().wait()?;
/// # assert_eq!(buffer.len(), 4096);
/// # Ok(()) }
/// ```
#[must_use = "dropping a multi-receive cancels it"]
pub struct MultiRecv<B: BufferMut, M: Mode = Single> {
    pending: Pending<B, B, M>,
    slot: usize,
}

impl<M: Mode> Worker<M> {
    /// Receives messages into `buffer` until fewer than `min_free` bytes are left, a message does
    /// not fit, or it is stopped. The buffer must be in one piece.
    pub fn recv_many<B: BufferMut>(
        &self,
        filter: impl Into<Filter>,
        buffer: B,
        min_free: usize,
    ) -> Result<MultiRecv<B, M>, Error<B>> {
        let call = Call::TagRecv(filter.into());
        let operation = Operation::writing(&self.inner, call, buffer, |buffer, _, _| buffer);
        let pending = operation.flag(sys::SENNIT_OP_MULTI).bound(min_free).post().accepted()?;
        Ok(MultiRecv { slot: pending.slot().expect("it was accepted"), pending })
    }
}

impl<B: BufferMut, M: Mode> MultiRecv<B, M> {
    /// The next message: `Some((Envelope, &[u8]))`, or `None` once the receive has ended. A message
    /// that failed gives its error, and the receive may go on.
    pub fn recv(&self) -> Next<'_, Self> {
        Next::new(self, 0)
    }

    /// Takes no more messages. Those that it has taken can still be read.
    pub fn stop(&self) {
        self.pending.cancel();
    }

    /// Stops, and ends with the buffer. To lose nothing, first [`stop`](Self::stop) and read until
    /// `None`.
    pub fn finish(self) -> Pending<B, B, M> {
        self.stop();
        self.pending
    }

    /// A message, or `None` at the end; or nothing yet.
    fn look(&self, operations: &mut OpTable) -> Option<Option<Completion>> {
        let part = operations.take_part(self.slot);
        (part.is_some() || operations.is_done(self.slot)).then_some(part)
    }

    fn show(&self, part: Option<Completion>) -> Result<Option<(Envelope, &[u8])>> {
        let (Some(part), worker) = (part, &self.pending.worker) else { return Ok(None) };
        if part.fields().status != sys::SENNIT_OK {
            return Err(worker.failure(&part));
        }
        let envelope = part.envelope(worker.serial);
        // SAFETY: the library has finished with this part of the buffer, which `self` holds and
        // gives up only by value.
        Ok(Some((envelope, unsafe { ffi::bytes(part.fields().data, envelope.size) })))
    }
}

impl<'a, B: BufferMut, M: Mode> Source<'a> for MultiRecv<B, M> {
    type Item = Option<(Envelope, &'a [u8])>;
    type Mode = M;

    fn worker(&self) -> &WorkerRef<M> {
        &self.pending.worker
    }

    fn attempt(&'a self, _: u64) -> Result<Option<Self::Item>> {
        let look = || self.worker().with(|state| self.look(&mut state.operations));
        let mut found = look();
        if found.is_none() {
            self.worker().poll()?;
            found = look();
        }
        found.map(|part| self.show(part)).transpose()
    }

    fn block(&'a self, _: u64, deadline: Deadline) -> Result<Self::Item> {
        self.show(self.worker().block(deadline, |operations| self.look(operations))?)
    }
}

impl<B: BufferMut, M: Mode> fmt::Debug for MultiRecv<B, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MultiRecv").finish_non_exhaustive()
    }
}
