//! A received message's bytes, as a buffer.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::completion::Completion;

/// The bytes of a [`Message`](crate::Message), free of its worker and of its thread. It is a
/// [`Buffer`](crate::Buffer), so it can be sent on without a copy.
pub struct Payload(pub(crate) Completion);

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

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload").field("len", &self.len()).finish()
    }
}
