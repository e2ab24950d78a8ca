//! What a receiver gets.

use std::fmt;
use std::ops::{Deref, DerefMut};

use sennit_sys as sys;

use crate::error::Result;
use crate::ffi::Handle;
use crate::mode::Link;
use crate::operation::Call;
use crate::record::Record;
use crate::{BufferMut, Endpoint, EndpointId, Mode, Operation, Single};

/// What is known of a message or a notification, apart from its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The tag, or the id of an active message or a notification.
    pub tag: u64,
    /// The full size of the payload, even if it was truncated or is not here yet.
    pub size: usize,
    /// The sender's [immediate value](Operation::immediate).
    pub immediate: Option<u64>,
    /// Where it came from.
    pub source: EndpointId,
    /// That endpoint's [value](Endpoint::set_value).
    pub source_value: u64,
}

/// A tagged or active message with its payload, in memory that the library provided.
pub struct Message<M: Mode = Single> {
    record: Record,
    engine: Link<M>,
}

/// An active or claimed message, whose payload may still be at the sender. Dropping it declines
/// the message.
pub struct Arrival<M: Mode = Single>(Message<M>);

/// The bytes of a [`Message`], free of its worker and of its thread. It is a
/// [`Buffer`](crate::Buffer), so it can be sent on without a copy.
pub struct Payload(Record);

impl Envelope {
    #[inline]
    pub(crate) fn of(record: &Record, worker: u64) -> Self {
        let fields = record.fields();
        Self {
            tag: fields.tag,
            size: fields.size as usize,
            immediate: record.has(sys::SENNIT_COMPLETION_IMMEDIATE).then_some(fields.immediate),
            source: EndpointId { handle: Handle(fields.source), worker },
            source_value: fields.source_value,
        }
    }
}

impl<M: Mode> Message<M> {
    #[inline]
    pub(crate) fn new(record: Record, engine: &Link<M>) -> Self {
        Self { record, engine: engine.clone() }
    }

    /// The tag, size and source.
    pub fn envelope(&self) -> Envelope {
        Envelope::of(&self.record, self.engine.serial)
    }

    /// The header of an active message; empty for a tagged one.
    pub fn header(&self) -> &[u8] {
        self.record.header()
    }

    /// The payload.
    pub fn data(&self) -> &[u8] {
        self.record.data()
    }

    /// The endpoint that it came from. Fails if that is gone.
    pub fn source(&self) -> Result<Endpoint<M>> {
        Endpoint::retain(&self.engine, self.envelope().source)
    }

    /// Keeps only the payload.
    pub fn into_payload(self) -> Payload {
        Payload(self.record)
    }

    /// Returns a tagged message to matching, in its arrival position.
    pub fn put_back(self) -> Result<()> {
        // SAFETY: linked.
        let result = unsafe { self.record.put_back() };
        self.engine.stir();
        result
    }
}

impl<M: Mode> Arrival<M> {
    #[inline]
    pub(crate) fn new(record: Record, engine: &Link<M>) -> Self {
        Self(Message::new(record, engine))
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
        let call = Call::MessageRecv(Box::new(self.0.record));
        Operation::bare(&self.0.engine, call, |(), record, engine| Message::new(record, engine))
            .flag(sys::SENNIT_OP_ALLOCATE)
    }

    /// Receives the payload, wherever it is, into `buffer`.
    pub fn fetch_into<B: BufferMut>(self, buffer: B) -> Operation<'static, (B, Envelope), B, M> {
        let call = Call::MessageRecv(Box::new(self.0.record));
        Operation::writing(&self.0.engine, call, buffer, with_envelope::<B, M>)
    }

    /// Returns a tagged message to matching, in its arrival position.
    pub fn put_back(self) -> Result<()> {
        self.0.put_back()
    }
}

/// The result of a receive into a buffer.
#[inline]
pub(crate) fn with_envelope<B, M: Mode>(
    buffer: B,
    done: Record,
    engine: &Link<M>,
) -> (B, Envelope) {
    (buffer, Envelope::of(&done, engine.serial))
}

impl Deref for Payload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.data()
    }
}

impl DerefMut for Payload {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.data_mut()
    }
}

impl AsRef<[u8]> for Payload {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Payload> for bytes::Bytes {
    fn from(payload: Payload) -> Self {
        Self::from_owner(payload)
    }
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

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload").field("len", &self.len()).finish()
    }
}
