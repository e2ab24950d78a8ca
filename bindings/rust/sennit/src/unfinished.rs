//! What a worker has not finished, and why.

use std::time::Duration;

use sennit_sys as sys;

use crate::envelope::EndpointId;
use crate::error::{Error, ErrorKind, Result, check};
use crate::ffi::{self, Handle, length32};
use crate::mode::Mode;
use crate::sharing::Sharing;
use crate::worker::Worker;
use crate::worker_state::WorkerState;

/// An operation that has not ended, or an arrival that has not been received or answered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unfinished {
    /// What it is.
    pub kind: UnfinishedKind,
    /// Why it has not ended.
    pub waits_for: WaitsFor,
    /// `None` for a receive from any source.
    pub endpoint: Option<EndpointId>,
    /// The name of that endpoint's peer, if it is known.
    pub peer_name: String,
    /// The tag or the id, if it has one.
    pub tag: u64,
    /// The mask of a receive that has not matched.
    pub mask: u64,
    /// Of its payload or, until a receive has matched, its buffer.
    pub size: usize,
    /// Since it was posted or arrived, to within some milliseconds.
    pub age: Duration,
}

/// The kinds of [`Unfinished`]. The first few are arrivals, and the rest are operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is named after its call")]
pub enum UnfinishedKind {
    Message,
    ActiveMessage,
    IncomingCall,
    Notification,
    ConnectionRequest,
    StreamBytes,
    Send,
    Recv,
    SendActive,
    Fetch,
    Call,
    Reply,
    StreamSend,
    StreamRecv,
    Put,
    Get,
    Atomic,
    Flush,
    Check,
    Close,
    Group,
    Collective,
    /// From a newer library.
    Other,
}

/// What an [`Unfinished`] waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitsFor {
    /// Its endpoint to connect.
    Connection,
    /// Room in the ring, socket or device.
    Room,
    /// Credit from the peer's budget.
    Credit,
    /// A message that matches, or stream bytes.
    Message,
    /// The receiving program to receive it.
    Receive,
    /// The rest of a payload that is on its way.
    Payload,
    /// Word from the peer's worker or device.
    Peer,
    /// The peer's program to answer the call.
    Reply,
    /// Earlier operations to end.
    Operations,
    /// The other members of its group.
    Members,
    /// An inbox or a callback for its id.
    Binding,
    /// To be taken from its inbox.
    Poll,
    /// This program to answer.
    Answer,
    /// Its caller to take earlier replies.
    Caller,
    /// From a newer library.
    Other,
}

impl UnfinishedKind {
    fn of(item: &sys::sennit_pending) -> Self {
        let flags = u32::from(item.flags);
        let arrival = flags & sys::SENNIT_PENDING_ARRIVAL != 0;
        match item.kind.into() {
            _ if flags & sys::SENNIT_PENDING_CALL != 0 => Self::IncomingCall,
            sys::SENNIT_KIND_TAG_RECV if arrival => Self::Message,
            sys::SENNIT_KIND_STREAM_RECV if arrival => Self::StreamBytes,
            sys::SENNIT_KIND_AM => Self::ActiveMessage,
            sys::SENNIT_KIND_NOTIFICATION => Self::Notification,
            sys::SENNIT_KIND_CONNECTION_REQUEST => Self::ConnectionRequest,
            sys::SENNIT_KIND_TAG_SEND => Self::Send,
            sys::SENNIT_KIND_TAG_RECV => Self::Recv,
            sys::SENNIT_KIND_AM_SEND => Self::SendActive,
            sys::SENNIT_KIND_MESSAGE_RECV => Self::Fetch,
            sys::SENNIT_KIND_CALL => Self::Call,
            sys::SENNIT_KIND_REPLY => Self::Reply,
            sys::SENNIT_KIND_STREAM_SEND => Self::StreamSend,
            sys::SENNIT_KIND_STREAM_RECV => Self::StreamRecv,
            sys::SENNIT_KIND_PUT => Self::Put,
            sys::SENNIT_KIND_GET => Self::Get,
            sys::SENNIT_KIND_ATOMIC => Self::Atomic,
            sys::SENNIT_KIND_FLUSH => Self::Flush,
            sys::SENNIT_KIND_CHECK => Self::Check,
            sys::SENNIT_KIND_CLOSE => Self::Close,
            sys::SENNIT_KIND_GROUP => Self::Group,
            sys::SENNIT_KIND_COLLECTIVE => Self::Collective,
            _ => Self::Other,
        }
    }
}

impl WaitsFor {
    fn of(item: &sys::sennit_pending) -> Self {
        match item.waits_for {
            sys::SENNIT_WAITS_CONNECTION => Self::Connection,
            sys::SENNIT_WAITS_ROOM => Self::Room,
            sys::SENNIT_WAITS_CREDIT => Self::Credit,
            sys::SENNIT_WAITS_MESSAGE => Self::Message,
            sys::SENNIT_WAITS_RECEIVE => Self::Receive,
            sys::SENNIT_WAITS_PAYLOAD => Self::Payload,
            sys::SENNIT_WAITS_PEER => Self::Peer,
            sys::SENNIT_WAITS_REPLY => Self::Reply,
            sys::SENNIT_WAITS_OPERATIONS => Self::Operations,
            sys::SENNIT_WAITS_MEMBERS => Self::Members,
            sys::SENNIT_WAITS_BINDING => Self::Binding,
            sys::SENNIT_WAITS_POLL => Self::Poll,
            sys::SENNIT_WAITS_ANSWER => Self::Answer,
            sys::SENNIT_WAITS_CALLER => Self::Caller,
            _ => Self::Other,
        }
    }
}

impl<M: Mode> Worker<M> {
    /// The worker's unfinished operations and unreceived messages, oldest first. It does not
    /// progress the worker.
    ///
    /// ```
    /// # fn main() -> sennit::Result<()> {
    /// let worker = sennit::Worker::new()?;
    /// let _receive = worker.recv(7).post();
    /// let pending = worker.pending()?;
    /// assert_eq!((pending[0].tag, pending[0].waits_for), (7, sennit::WaitsFor::Message));
    /// # Ok(()) }
    /// ```
    pub fn pending(&self) -> Result<Vec<Unfinished>> {
        const STRIDE: u32 = size_of::<sys::sennit_pending>() as u32;
        let mut items = Vec::new();
        loop {
            let (worker, room) = (self.inner.handle.0, length32(&items));
            // SAFETY: the worker is held, and `items` has that much room.
            let status =
                unsafe { sys::sennit_worker_pending(worker, items.as_mut_ptr(), STRIDE, room) };
            let count = check(status)? as usize;
            if count <= items.len() {
                items.truncate(count);
                break;
            }
            // More may come before the next try.
            items.resize(2 * count, sys::sennit_pending::default());
        }
        items.sort_by_key(|item| u64::MAX - item.age_ns);
        let describe = |item: &sys::sennit_pending| Unfinished {
            kind: UnfinishedKind::of(item),
            waits_for: WaitsFor::of(item),
            endpoint: (!item.endpoint.is_null())
                .then_some(EndpointId { handle: Handle(item.endpoint), worker: self.inner.serial }),
            peer_name: ffi::array_string(&item.peer_name),
            tag: item.tag,
            mask: item.mask,
            size: item.size as usize,
            age: Duration::from_nanos(item.age_ns),
        };
        Ok(items.iter().map(describe).collect())
    }
}

impl<M: Sharing> WorkerState<M> {
    /// Adds the likely cause to a timeout. `operation` is what was waited for, or 0.
    #[cold]
    pub(crate) fn diagnose(&self, error: Error, operation: u64) -> Error {
        if error.kind() != ErrorKind::TimedOut {
            return error;
        }
        // SAFETY: the worker is held, and `text` passes a buffer with its capacity.
        let cause = ffi::text(|text, capacity| unsafe {
            sys::sennit_worker_diagnose(self.handle.0, operation, text, capacity)
        });
        match cause {
            Ok(cause) if !cause.is_empty() => error.because(&cause),
            _ => error,
        }
    }
}
