//! Which tagged messages a receive takes.

use std::ptr;

use sennit_sys as sys;

use crate::checked;
use crate::envelope::EndpointId;
use crate::error::Result;
use crate::ffi::Handle;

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

/// All that was asked of a receive. A new receive can take over a dropped one with an equal
/// pattern.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Pattern {
    pub filter: Filter,
    pub flags: u32,
    pub limit: u64,
    pub counter: Option<Handle<sys::sennit_counter>>,
}

impl Pattern {
    /// Only such a receive can be taken over.
    #[inline]
    pub fn has_no_buffer(&self) -> bool {
        self.flags & (sys::SENNIT_OP_ALLOCATE | sys::SENNIT_OP_CLAIM) != 0
    }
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
        self.source
            .map_or(Ok(()), |source| checked::same_worker("the endpoint", source.worker, worker))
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
