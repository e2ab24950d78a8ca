//! What a receiver gets.

use std::fmt;

use sennit_sys as sys;

use crate::buffer::BufferMut;
use crate::completion::Completion;
use crate::endpoint::Endpoint;
use crate::envelope::Envelope;
use crate::error::Result;
use crate::mode::Mode;
use crate::operation::{Call, Operation};
use crate::payload::Payload;
use crate::sharing::Single;
use crate::worker_state::WorkerRef;

/// A tagged or active message with its payload, in memory that the library provided.
pub struct Message<M: Mode = Single> {
    pub(crate) completion: Completion,
    pub(crate) worker: WorkerRef<M>,
}

/// An active or claimed message, whose payload may still be at the sender. Dropping it declines
/// the message.
pub struct Arrival<M: Mode = Single>(pub(crate) Message<M>);

impl<M: Mode> Message<M> {
    #[inline]
    pub(crate) fn new(completion: Completion, worker: &WorkerRef<M>) -> Self {
        Self { completion, worker: worker.clone() }
    }

    /// The tag, size and source.
    pub fn envelope(&self) -> Envelope {
        self.completion.envelope(self.worker.serial)
    }

    /// The header of an active message; empty for a tagged one.
    pub fn header(&self) -> &[u8] {
        self.completion.header()
    }

    /// The payload.
    pub fn data(&self) -> &[u8] {
        self.completion.data()
    }

    /// The endpoint that it came from. Fails if that is gone.
    pub fn source(&self) -> Result<Endpoint<M>> {
        Endpoint::retain(&self.worker, self.envelope().source)
    }

    /// Keeps only the payload.
    pub fn into_payload(self) -> Payload {
        Payload(self.completion)
    }

    /// Returns a tagged message to matching, in its arrival position.
    pub fn put_back(self) -> Result<()> {
        // SAFETY: the worker is held.
        let result = unsafe { self.completion.put_back() };
        self.worker.wake_tasks();
        result
    }
}

impl<M: Mode> Arrival<M> {
    #[inline]
    pub(crate) fn new(completion: Completion, worker: &WorkerRef<M>) -> Self {
        Self(Message::new(completion, worker))
    }

    /// The tag or id, size and source.
    pub fn envelope(&self) -> Envelope {
        self.0.envelope()
    }

    /// The header of an active message; empty for a tagged one.
    pub fn header(&self) -> &[u8] {
        self.0.header()
    }

    /// The payload, if it is here. Unless the sender forces [eager](Operation::eager), one of any
    /// size may have to be fetched.
    pub fn data(&self) -> Option<&[u8]> {
        let data = self.0.data();
        (data.len() == self.envelope().size).then_some(data)
    }

    /// The endpoint that it came from. Fails if that is gone.
    pub fn source(&self) -> Result<Endpoint<M>> {
        self.0.source()
    }

    /// Receives the payload, wherever it is, into memory that the library provides. Dropping the
    /// operation drops the message.
    pub fn fetch(self) -> Operation<'static, Message<M>, (), M> {
        let call = Call::MessageRecv(Box::new(self.0.completion));
        Operation::bare(&self.0.worker, call, |(), completion, worker| {
            Message::new(completion, worker)
        })
        .flag(sys::SENNIT_OP_ALLOCATE)
    }

    /// Receives the payload, wherever it is, into `buffer`. That declines a call: see
    /// [`read_into`](Self::read_into).
    pub fn fetch_into<B: BufferMut>(self, buffer: B) -> Operation<'static, (B, Envelope), B, M> {
        let call = Call::MessageRecv(Box::new(self.0.completion));
        Operation::writing(&self.0.worker, call, buffer, with_envelope::<B, M>)
    }

    /// Returns a tagged message to matching, in its arrival position.
    pub fn put_back(self) -> Result<()> {
        self.0.put_back()
    }
}

impl<M: Mode> Operation<'_, Message<M>, (), M> {
    /// Accepts at most this many bytes, at least 1. A longer message is consumed, and ends the
    /// receive as [`Truncated`](crate::ErrorKind::Truncated).
    pub fn limit(self, size: usize) -> Self {
        self.bound(size.max(1))
    }
}

/// The result of a receive into a buffer.
#[inline]
pub(crate) fn with_envelope<B, M: Mode>(
    buffer: B,
    done: Completion,
    worker: &WorkerRef<M>,
) -> (B, Envelope) {
    (buffer, done.envelope(worker.serial))
}

impl<M: Mode> fmt::Debug for Message<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.envelope()).finish()
    }
}

impl<M: Mode> fmt::Debug for Arrival<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Arrival").field(&self.envelope()).finish()
    }
}
