//! The running totals of a worker or an endpoint.

use std::fmt;

use sennit_sys as sys;

use crate::error::{ErrorKind, Result, check};
use crate::ffi::sized;

/// The running totals of a worker or an endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Endpoints that are connecting, open or closing.
    pub endpoints: u64,
    /// Tagged and active messages whose envelope has left.
    pub messages_sent: u64,
    /// Tagged and active messages whose envelope has arrived.
    pub messages_received: u64,
    /// The payloads of those sent, and stream bytes.
    pub bytes_sent: u64,
    /// The payloads of those received, and stream bytes.
    pub bytes_received: u64,
    /// Messages sent by rendezvous.
    pub rendezvous_sent: u64,
    /// One-sided operations posted here.
    pub one_sided_operations: u64,
    /// The bytes that they name.
    pub one_sided_bytes: u64,
    /// How often sending waited for the transport.
    pub stalls_room: u64,
    /// How often sending waited for the peer's budget.
    pub stalls_credit: u64,
    /// How often sending waited for a connection.
    pub stalls_connecting: u64,
    /// Arrivals that nobody took, or whose endpoint ended before they were whole.
    pub dropped: u64,
    /// What now counts against the setting `envelope_limit`.
    pub held_messages: u64,
    /// What now counts against the setting `receive_budget`.
    pub held_bytes: u64,
    /// On the pooled transports, for a whole worker only: how often sending waited for an
    /// initiator.
    pub stalls_initiator: u64,
    /// The same, for an initiator's slots.
    pub stalls_slots: u64,
    /// The same, for others after a quota.
    pub stalls_quota: u64,
    /// The same, for a grant of the setting `pool_window`.
    pub stalls_window: u64,
    /// The same, for acknowledgements.
    pub stalls_congestion: u64,
    /// Packets that were sent again.
    pub retransmissions: u64,
    /// Initiators that were taken from a silent peer.
    pub initiator_evictions: u64,
    /// Initiators that were reset after a failure.
    pub initiator_resets: u64,
    /// How often memory was registered with an RDMA device for a single operation.
    pub registrations: u64,
    /// How often one of an endpoint's several paths went down.
    pub paths_lost: u64,
    /// The bytes of peers' puts that this worker has served. What a mapping or an RDMA device
    /// carries passes it by.
    pub served_put_bytes: u64,
    /// The same for gets, which on `shm` usually pass it by.
    pub served_get_bytes: u64,
    /// The same for atomics.
    pub served_atomic_bytes: u64,
    /// How often a peer was told to wait, because this side's budget was spent.
    pub credit_denied: u64,
    /// For a whole worker only: the memory of its operations, queues, stream bytes and messages,
    /// also of those that the program holds.
    pub memory_bytes: u64,
    /// For a whole worker only: operations that failed, and endpoints that went down but were not
    /// closed. See [`errors_by_kind`](Self::errors_by_kind).
    pub errors: u64,
    errors_by_status: ByStatus,
}

/// A count at the negation of each status.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ByStatus([u64; 64]);

impl ByStatus {
    fn by_kind(self) -> impl Iterator<Item = (ErrorKind, u64)> {
        (0..)
            .zip(self.0)
            .filter(|&(_, count)| count > 0)
            .map(|(at, count)| (ErrorKind::of(-at), count))
    }
}

impl Default for ByStatus {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl fmt::Debug for ByStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.by_kind()).finish()
    }
}

impl Stats {
    /// Each kind of error that has occurred, with its count.
    pub fn errors_by_kind(&self) -> impl Iterator<Item = (ErrorKind, u64)> + use<> {
        self.errors_by_status.by_kind()
    }

    pub(crate) fn query(call: impl FnOnce(&mut sys::sennit_stats) -> i32) -> Result<Self> {
        let mut stats = sized!(sennit_stats);
        check(call(&mut stats))?;
        Ok(Self {
            endpoints: stats.endpoints.into(),
            messages_sent: stats.messages_sent,
            messages_received: stats.messages_received,
            bytes_sent: stats.bytes_sent,
            bytes_received: stats.bytes_received,
            rendezvous_sent: stats.rendezvous_sent,
            one_sided_operations: stats.one_sided_operations,
            one_sided_bytes: stats.one_sided_bytes,
            stalls_room: stats.stalls_room,
            stalls_credit: stats.stalls_credit,
            stalls_connecting: stats.stalls_connecting,
            dropped: stats.dropped,
            held_messages: stats.held_messages,
            held_bytes: stats.held_bytes,
            stalls_initiator: stats.stalls_initiator,
            stalls_slots: stats.stalls_slots,
            stalls_quota: stats.stalls_quota,
            stalls_window: stats.stalls_window,
            stalls_congestion: stats.stalls_congestion,
            retransmissions: stats.retransmissions,
            initiator_evictions: stats.initiator_evictions,
            initiator_resets: stats.initiator_resets,
            registrations: stats.registrations,
            paths_lost: stats.paths_lost,
            served_put_bytes: stats.served_put_bytes,
            served_get_bytes: stats.served_get_bytes,
            served_atomic_bytes: stats.served_atomic_bytes,
            credit_denied: stats.credit_denied,
            memory_bytes: stats.memory_bytes,
            errors: stats.errors,
            errors_by_status: ByStatus(stats.errors_by_status),
        })
    }
}
