//! Groups of workers, and their collectives.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::AtomicPtr;
use std::time::Duration;

use sennit_sys as sys;

use crate::checked;
use crate::element::{Element, Elements, Reduction};
use crate::error::{Error, Result, check};
use crate::ffi::{self, Handle, sized};
use crate::group_call::{Collective, Forming, GroupHandle, Members, Posting};
use crate::mode::Mode;
use crate::operation::{Call, Operation};
use crate::sharing::Single;
use crate::worker::Worker;
use crate::worker_state::WorkerRef;

/// Workers, each with a rank, that all post the same collectives in the same order.
///
/// It is usable at once: collectives wait while it forms, and fail if it cannot. A collective
/// cannot be cancelled, so one that is dropped or times out runs on. Dropping the group leaves it.
///
/// ```
/// # fn main() -> sennit::Result<()> {
/// # let (worker, rank) = (sennit::Worker::new()?, 0);
/// # let addresses = [worker.address()?];
/// let group = worker.group(&addresses, rank, &Default::default())?;
/// let sums = group.all_reduce(vec![1.0f32, 2.0], sennit::Reduction::Sum).wait()?;
/// assert_eq!(sums[0], group.size() as f32);
/// # Ok(()) }
/// ```
pub struct Group<M: Mode = Single> {
    handle: GroupHandle,
    worker: WorkerRef<M>,
    rank: u32,
    size: u32,
}

/// How a [`Group`] forms.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupOptions {
    id: u64,
    timeout_ns: i64,
}

impl GroupOptions {
    /// Every member gives the same. Groups with the same members and id are told apart by the
    /// order in which each member makes them.
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// How long forming may take. The default is the setting `connect_timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout_ns: ffi::nanoseconds(timeout).max(1), ..self }
    }
}

/// The state of a [`Group`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Once it has formed: how many members share memory with this one, itself included.
    pub local_members: u32,
    /// Once it has formed: how many such sets there are.
    pub hosts: u32,
    /// The member at fault, if the group has failed.
    pub failed_rank: Option<u32>,
}

/// How many elements each rank's block has.
#[derive(Clone, Copy, Debug)]
pub enum Blocks<'a> {
    /// This many.
    Each(usize),
    /// By rank.
    Counts(&'a [usize]),
}

/// A collective that ends with its result.
type Yielding<'a, T, M> = Operation<'a, Vec<T>, Elements<T>, M>;

/// The checked blocks of a vector.
struct Cut {
    counts: Vec<u64>,
    own: Range<usize>,
    total: usize,
}

/// Where in a collective's memory its input starts, and which part is its result.
type Plan = Result<(Collective, usize, Range<usize>)>;

fn expect(what: &str, found: usize, expected: usize) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(Error::invalid(format!("{what} has {found} elements, but must have {expected}")))
}

fn grow<T: Element>(all: &mut Vec<T>, more: usize) -> Result<()> {
    all.try_reserve_exact(more)
        .map_err(|_| Error::new(sys::SENNIT_ERR_NO_MEMORY, "out of memory"))?;
    all.resize(all.len() + more, T::default());
    Ok(())
}

impl<M: Mode> Worker<M> {
    /// Forms a group. Each member gives its own rank, and the same addresses.
    pub fn group(
        &self,
        addresses: &[impl AsRef<[u8]>],
        rank: u32,
        options: &GroupOptions,
    ) -> Result<Group<M>> {
        let addresses = addresses.iter().map(AsRef::as_ref).collect();
        Group::form(&self.inner, Members::Listed { addresses, rank }, options)
    }

    /// Forms a group at a host and port, where rank 0 listens until the others have come. Blocks
    /// while a name is looked up.
    pub fn join(
        &self,
        host: &str,
        port: u16,
        rank: u32,
        size: u32,
        options: &GroupOptions,
    ) -> Result<Group<M>> {
        let host = checked::c_string("the host", host)?;
        Group::form(&self.inner, Members::Joining { host, port, rank, size }, options)
    }
}

impl<M: Mode> Group<M> {
    fn form(worker: &WorkerRef<M>, members: Members<'_>, given: &GroupOptions) -> Result<Self> {
        let made = AtomicPtr::default();
        let options = sized!(sennit_group_options, id: given.id, timeout_ns: given.timeout_ns);
        let call = Call::Form(Box::new(Forming { members, options, group: &made }));
        Operation::<(), (), M>::bare(worker, call, |(), _, _| ()).detach()?;
        let handle = Handle(made.into_inner());
        let mut group = Self { handle, worker: worker.clone(), rank: 0, size: 0 };
        sys::sennit_group_info { rank: group.rank, members: group.size, .. } = group.query()?;
        Ok(group)
    }

    fn query(&self) -> Result<sys::sennit_group_info> {
        let mut info = sized!(sennit_group_info);
        // SAFETY: the worker is held, and `info` states its size.
        check(unsafe { sys::sennit_group_query(self.handle.0, &mut info) })?;
        Ok(info)
    }

    /// Forms a group of these members, in this order. Only they call it. It also works after this
    /// group has failed, so that its survivors can go on.
    pub fn subset(&self, ranks: &[u32], options: &GroupOptions) -> Result<Self> {
        Self::form(&self.worker, Members::Subset { parent: self.handle, ranks }, options)
    }

    /// This member's rank, counted from 0.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The number of members.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Where its members are, and whether one has failed it.
    pub fn info(&self) -> Result<GroupInfo> {
        let info = self.query()?;
        Ok(GroupInfo {
            local_members: info.local_members,
            hosts: info.hosts,
            failed_rank: (info.status < 0).then_some(info.failed_rank),
        })
    }

    /// The address of a member's worker. After a join it is known once the group has formed.
    pub fn address(&self, rank: u32) -> Result<Vec<u8>> {
        // SAFETY: the worker is held, and `blob` passes a buffer with its capacity.
        checked::blob(|blob, capacity| unsafe {
            sys::sennit_group_address(self.handle.0, rank, blob, capacity)
        })
    }

    /// Fails the group on every member. It is the one way to stop a collective.
    pub fn abort(&self) -> Result<()> {
        // SAFETY: the worker is held.
        self.worker.done(unsafe { sys::sennit_group_abort(self.handle.0) }).map(drop)
    }

    fn cut(&self, blocks: Blocks<'_>) -> Result<Cut> {
        let (rank, size) = (self.rank as usize, self.size as usize);
        let counts = match blocks {
            Blocks::Each(count) => vec![count; size],
            Blocks::Counts(counts) => counts.to_vec(),
        };
        expect("the list of counts", counts.len(), size)?;
        let total = counts.iter().try_fold(0usize, |sum, &count| sum.checked_add(count));
        let total = total.ok_or_else(|| Error::invalid("no buffer could hold these counts"))?;
        let start = counts[..rank].iter().sum();
        let own = start..start + counts[rank];
        Ok(Cut { counts: counts.into_iter().map(|count| count as u64).collect(), own, total })
    }

    /// `plan` leaves the vector large enough for all that the collective reads and writes here.
    fn collective<T: Element>(
        &self,
        mut all: Vec<T>,
        plan: impl FnOnce(&mut Vec<T>) -> Plan,
    ) -> Yielding<'_, T, M> {
        let (call, result) = match plan(&mut all) {
            Ok((collective, input, result)) => {
                let (input_at, output_at) = (input * size_of::<T>(), result.start * size_of::<T>());
                let posting = Posting {
                    group: self.handle,
                    collective,
                    element: T::TYPE,
                    input_at,
                    output_at,
                };
                (Call::Collective(Box::new(posting)), result)
            }
            Err(error) => (Call::Refused(Box::new(error)), 0..0),
        };
        let memory = Elements { all, result };
        Operation::writing(&self.worker, call, memory, |memory, _, _| memory.into_result())
    }

    /// Ends when every member has posted it.
    pub fn barrier(&self) -> Operation<'_, (), (), M> {
        let (group, collective) = (self.handle, Collective::Barrier);
        let posting = Posting { group, collective, element: 0, input_at: 0, output_at: 0 };
        Operation::bare(&self.worker, Call::Collective(Box::new(posting)), |(), _, _| ())
    }

    /// Ends with the root's elements. Every member gives a vector of that length.
    pub fn broadcast<T: Element>(&self, data: Vec<T>, root: u32) -> Yielding<'_, T, M> {
        let collective = Collective::Broadcast { count: data.len() as u64, root };
        self.collective(data, |all| Ok((collective, 0, 0..all.len())))
    }

    /// As [`all_reduce`](Self::all_reduce), but the members other than the root get their own back.
    pub fn reduce<T: Element>(&self, data: Vec<T>, op: Reduction, root: u32) -> Yielding<'_, T, M> {
        let collective = Collective::Reduce { count: data.len() as u64, code: op as u32, root };
        self.collective(data, |all| Ok((collective, 0, 0..all.len())))
    }

    /// Combines all members' vectors, element by element and in place.
    pub fn all_reduce<T: Element>(&self, data: Vec<T>, op: Reduction) -> Yielding<'_, T, M> {
        let collective = Collective::AllReduce { count: data.len() as u64, code: op as u32 };
        self.collective(data, |all| Ok((collective, 0, 0..all.len())))
    }

    fn gathering<T: Element>(
        &self,
        own: &[T],
        blocks: Blocks<'_>,
        root: Option<u32>,
    ) -> Yielding<'_, T, M> {
        self.collective(Vec::new(), |all| {
            let Cut { counts, own: place, total } = self.cut(blocks)?;
            expect("this rank's block", own.len(), place.len())?;
            let receives = root.is_none_or(|root| root == self.rank);
            let (place, result) = if receives { (place, 0..total) } else { (0..own.len(), 0..0) };
            grow(all, result.end.max(place.end))?;
            all[place.clone()].copy_from_slice(own);
            let collective = match root {
                Some(root) => Collective::Gather { counts, root },
                None => Collective::AllGather { counts },
            };
            Ok((collective, place.start, result))
        })
    }

    /// As [`all_gather`](Self::all_gather), but the members other than the root get nothing.
    pub fn gather<T: Element>(
        &self,
        own: &[T],
        blocks: Blocks<'_>,
        root: u32,
    ) -> Yielding<'_, T, M> {
        self.gathering(own, blocks, Some(root))
    }

    /// Ends with all members' blocks, end to end.
    pub fn all_gather<T: Element>(&self, own: &[T], blocks: Blocks<'_>) -> Yielding<'_, T, M> {
        self.gathering(own, blocks, None)
    }

    /// Ends with this member's block of the root's vector. What the others give is not read.
    pub fn scatter<T: Element>(
        &self,
        data: Vec<T>,
        blocks: Blocks<'_>,
        root: u32,
    ) -> Yielding<'_, T, M> {
        self.collective(data, |all| {
            let Cut { counts, mut own, total } = self.cut(blocks)?;
            if root == self.rank {
                expect("the vector", all.len(), total)?;
            } else {
                own = 0..own.len();
                grow(all, own.end.saturating_sub(all.len()))?;
            }
            Ok((Collective::Scatter { counts, root }, 0, own))
        })
    }

    /// Combines all members' vectors, and ends with this member's block of the result.
    pub fn reduce_scatter<T: Element>(
        &self,
        data: Vec<T>,
        blocks: Blocks<'_>,
        op: Reduction,
    ) -> Yielding<'_, T, M> {
        self.collective(data, |all| {
            let Cut { counts, own, total } = self.cut(blocks)?;
            expect("the vector", all.len(), total)?;
            Ok((Collective::ReduceScatter { counts, code: op as u32 }, 0, own))
        })
    }

    /// Sends each member a block of the vector, and ends with the blocks that they sent here.
    pub fn all_to_all<T: Element>(
        &self,
        data: Vec<T>,
        sent: Blocks<'_>,
        received: Blocks<'_>,
    ) -> Yielding<'_, T, M> {
        self.collective(data, |all| {
            let (sent, received) = (self.cut(sent)?, self.cut(received)?);
            expect("the vector", all.len(), sent.total)?;
            grow(all, received.total)?;
            let collective = Collective::AllToAll { sent: sent.counts, received: received.counts };
            Ok((collective, 0, sent.total..all.len()))
        })
    }
}

impl<M: Mode> Drop for Group<M> {
    fn drop(&mut self) {
        // SAFETY: safe from any thread.
        unsafe { sys::sennit_group_release(self.handle.0) };
    }
}

impl<M: Mode> fmt::Debug for Group<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank).field("size", &self.size).finish()
    }
}
