//! What happens to a worker's endpoints.

use std::fmt;

use sennit_sys as sys;

use crate::completion::Completion;
use crate::endpoint::Endpoint;
use crate::envelope::{EndpointId, Envelope};
use crate::error::{Error, Result};
use crate::inbox::Inbox;
use crate::mode::Mode;
use crate::sharing::Single;
use crate::worker::Worker;
use crate::worker_state::WorkerRef;

/// Something that happened to a worker.
#[non_exhaustive]
pub enum Event<M: Mode = Single> {
    /// A peer connected by address.
    Inbound(Endpoint<M>),
    /// An endpoint could not connect, has failed, or was closed by the peer.
    #[non_exhaustive]
    Down {
        /// Which one.
        endpoint: EndpointId,
        /// Its [value](Endpoint::set_value).
        value: u64,
        /// Why.
        error: Error,
    },
    /// A notification whose id is not bound.
    Notification(Envelope),
}

impl<M: Mode> Worker<M> {
    /// The worker's events. It must have been built with
    /// [`report_events`](crate::WorkerBuilder::report_events). All such inboxes share one queue.
    pub fn events(&self) -> Result<Inbox<Event<M>, M>> {
        let queue = self.inner.events.ok_or_else(|| {
            Error::invalid("this worker keeps no events: build it with report_events()")
        })?;
        Inbox::over(&self.inner, queue, decode)
    }
}

fn decode<M: Mode>(completion: Completion, worker: &WorkerRef<M>) -> Option<Event<M>> {
    let envelope = completion.envelope(worker.serial);
    match completion.kind() {
        sys::SENNIT_KIND_ENDPOINT_INBOUND => {
            Endpoint::retain(worker, envelope.source).ok().map(Event::Inbound)
        }
        sys::SENNIT_KIND_ENDPOINT_DOWN => Some(Event::Down {
            endpoint: envelope.source,
            value: envelope.source_value,
            error: worker.failure(&completion),
        }),
        sys::SENNIT_KIND_NOTIFICATION => Some(Event::Notification(envelope)),
        _ => None,
    }
}

impl<M: Mode> fmt::Debug for Event<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inbound(endpoint) => f.debug_tuple("Inbound").field(endpoint).finish(),
            Self::Down { endpoint, value, error } => f
                .debug_struct("Down")
                .field("endpoint", endpoint)
                .field("value", value)
                .field("error", error)
                .finish(),
            Self::Notification(envelope) => f.debug_tuple("Notification").field(envelope).finish(),
        }
    }
}
