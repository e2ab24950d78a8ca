//! The library's calls that form groups and post collectives, before they are made.

use std::ffi::{CString, c_void};
use std::sync::atomic::AtomicPtr;

use sennit_sys as sys;

use crate::ffi::{Handle, length32};

pub(crate) type GroupHandle = Handle<sys::sennit_group>;

pub(crate) enum Members<'a> {
    Listed { addresses: Vec<&'a [u8]>, rank: u32 },
    Joining { host: CString, port: u16, rank: u32, size: u32 },
    Subset { parent: GroupHandle, ranks: &'a [u32] },
}

pub(crate) struct Forming<'a> {
    pub members: Members<'a>,
    pub options: sys::sennit_group_options,
    pub group: &'a AtomicPtr<sys::sennit_group>,
}

impl Forming<'_> {
    /// # Safety
    /// The caller holds `worker`.
    pub unsafe fn post(
        &self,
        worker: Handle<sys::sennit_worker>,
        op: &sys::sennit_op_options,
        token: u64,
    ) -> i32 {
        let (worker, options, group) = (worker.0, &self.options, self.group.as_ptr());
        let piece = |address: &&[u8]| sys::sennit_iovec {
            data: address.as_ptr().cast_mut().cast(),
            size: address.len() as u64,
        };
        // SAFETY: the caller's promise. No pointer is used after the call.
        unsafe {
            match self.members {
                Members::Listed { ref addresses, rank } => {
                    let table: Vec<_> = addresses.iter().map(piece).collect();
                    let (size, table) = (length32(&table), table.as_ptr());
                    sys::sennit_group_create(worker, table, rank, size, options, group, op, token)
                }
                Members::Joining { ref host, port, rank, size } => {
                    let (host, port) = (host.as_ptr(), port.into());
                    sys::sennit_group_join(
                        worker, host, port, rank, size, options, group, op, token,
                    )
                }
                Members::Subset { parent, ranks } => {
                    let (size, ranks) = (length32(ranks), ranks.as_ptr());
                    sys::sennit_group_subset(parent.0, ranks, size, options, group, op, token)
                }
            }
        }
    }
}

/// Each list of counts has one for every rank.
pub(crate) enum Collective {
    Barrier,
    Broadcast { count: u64, root: u32 },
    Reduce { count: u64, code: u32, root: u32 },
    AllReduce { count: u64, code: u32 },
    Gather { counts: Vec<u64>, root: u32 },
    Scatter { counts: Vec<u64>, root: u32 },
    AllGather { counts: Vec<u64> },
    ReduceScatter { counts: Vec<u64>, code: u32 },
    AllToAll { sent: Vec<u64>, received: Vec<u64> },
}

/// A collective whose input and output both lie in the operation's one buffer.
pub(crate) struct Posting {
    pub group: GroupHandle,
    pub collective: Collective,
    pub element: sys::sennit_type,
    /// In bytes, from the start of the buffer.
    pub input_at: usize,
    pub output_at: usize,
}

impl Posting {
    /// # Safety
    /// The caller holds the group's worker, and lends `data` until the operation ends. It holds
    /// all that this rank reads and writes.
    pub unsafe fn post(&self, data: *mut c_void, op: &sys::sennit_op_options, token: u64) -> i32 {
        let (group, kind) = (self.group.0, self.element);
        let from = data.wrapping_byte_add(self.input_at).cast_const();
        let to = data.wrapping_byte_add(self.output_at);
        let list = |counts: &Vec<u64>| counts.as_ptr();
        // SAFETY: the caller's promise. The counts are copied before the call returns.
        unsafe {
            match self.collective {
                Collective::Barrier => sys::sennit_barrier(group, op, token),
                Collective::Broadcast { count, root } => {
                    sys::sennit_broadcast(group, to, count, kind, root, op, token)
                }
                Collective::Reduce { count, code, root } => {
                    sys::sennit_reduce(group, from, to, count, kind, code, root, op, token)
                }
                Collective::AllReduce { count, code } => {
                    sys::sennit_all_reduce(group, from, to, count, kind, code, op, token)
                }
                Collective::Gather { ref counts, root } => {
                    sys::sennit_gather(group, from, to, 0, list(counts), kind, root, op, token)
                }
                Collective::Scatter { ref counts, root } => {
                    sys::sennit_scatter(group, from, to, 0, list(counts), kind, root, op, token)
                }
                Collective::AllGather { ref counts } => {
                    sys::sennit_all_gather(group, from, to, 0, list(counts), kind, op, token)
                }
                Collective::ReduceScatter { ref counts, code } => {
                    let counts = list(counts);
                    sys::sennit_reduce_scatter(group, from, to, 0, counts, kind, code, op, token)
                }
                Collective::AllToAll { ref sent, ref received } => {
                    let (sent, received) = (list(sent), list(received));
                    sys::sennit_all_to_all(group, from, to, 0, sent, received, kind, op, token)
                }
            }
        }
    }
}
