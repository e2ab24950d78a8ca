//! The running totals of a worker or an endpoint.

use sennit_sys as sys;

use crate::error::{Result, check};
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
}

impl Stats {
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
        })
    }
}
