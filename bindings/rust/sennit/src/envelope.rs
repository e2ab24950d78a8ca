//! The plain values that describe a message and name its source.

use sennit_sys as sys;

use crate::ffi::Handle;

/// What is known of a message or a notification, apart from its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The tag, or the id of an active message or a notification.
    pub tag: u64,
    /// The full size of the payload, even if it was truncated or is not here yet.
    pub size: usize,
    /// The sender's [immediate value](crate::Operation::immediate).
    pub immediate: Option<u64>,
    /// Where it came from.
    pub source: EndpointId,
    /// That endpoint's [value](crate::Endpoint::set_value).
    pub source_value: u64,
}

/// Names an endpoint without keeping it. [`Worker::endpoint`](crate::Worker::endpoint) turns it
/// back into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EndpointId {
    pub(crate) handle: Handle<sys::sennit_endpoint>,
    /// The serial number of its worker.
    pub(crate) worker: u64,
}
