//! Where operations end, as numbers.

use std::{fmt, ptr};

use sennit_sys as sys;

use crate::checked;
use crate::error::Result;
use crate::ffi::{Deadline, Handle};
use crate::mode::Mode;
use crate::next::{Next, Source};
use crate::sharing::Single;
use crate::worker_state::WorkerRef;

/// Counts the operations that [name it](crate::Operation::counter) as they end.
///
/// ```
/// # fn main() -> sennit::Result<()> {
/// # let worker = sennit::Worker::new()?;
/// # let endpoint = worker.connect(&worker.address()?)?;
/// let sent = worker.counter()?;
/// for tag in 0..100 {
///     endpoint.send(tag, "hello").counter(&sent).detach()?;
/// }
/// sent.reach(100).wait()?;
/// # assert_eq!(sent.read()?.successes, 100);
/// # Ok(()) }
/// ```
pub struct Counter<M: Mode = Single> {
    pub(crate) handle: Handle<sys::sennit_counter>,
    pub(crate) worker: WorkerRef<M>,
}

/// The two values of a [`Counter`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Counts {
    /// Operations that succeeded.
    pub successes: u64,
    /// Operations that failed.
    pub errors: u64,
}

impl<M: Mode> Counter<M> {
    pub(crate) fn new(worker: &WorkerRef<M>) -> Result<Self> {
        // SAFETY: the worker is held.
        let create = |out: &mut _| unsafe { sys::sennit_counter_create(worker.handle.0, out) };
        Ok(Self { handle: checked::handle(create)?, worker: worker.clone() })
    }

    /// Progresses the worker, then reads.
    pub fn read(&self) -> Result<Counts> {
        let mut counts = Counts::default();
        // SAFETY: the worker is held.
        self.worker.done(unsafe {
            sys::sennit_counter_read(self.handle.0, &mut counts.successes, &mut counts.errors)
        })?;
        Ok(counts)
    }

    /// Adds to both values.
    pub fn add(&self, successes: u64, errors: u64) -> Result<()> {
        // SAFETY: the worker is held.
        let status = unsafe { sys::sennit_counter_add(self.handle.0, successes, errors) };
        self.worker.done(status).map(drop)
    }

    /// Sets each value that is given.
    pub fn set(&self, successes: Option<u64>, errors: Option<u64>) -> Result<()> {
        let pointer = |value: &Option<u64>| value.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the worker is held, and the pointers are null or valid for the call.
        let status = unsafe {
            sys::sennit_counter_set(self.handle.0, pointer(&successes), pointer(&errors))
        };
        self.worker.done(status).map(drop)
    }

    /// Ends, with `()`, when the successes reach `threshold`. Until then, errors that no read or
    /// wait has reported yet end it as [`Counter`](crate::ErrorKind::Counter).
    pub fn reach(&self, threshold: u64) -> Next<'_, Self> {
        Next::new(self, threshold)
    }

    fn wait(&self, threshold: u64, timeout_ns: i64) -> i32 {
        // SAFETY: the worker is held.
        unsafe { sys::sennit_counter_wait(self.handle.0, threshold, timeout_ns) }
    }
}

impl<M: Mode> Source<'_> for Counter<M> {
    type Item = ();
    type Mode = M;

    fn worker(&self) -> &WorkerRef<M> {
        &self.worker
    }

    fn attempt(&self, threshold: u64) -> Result<Option<()>> {
        self.worker.poll()?;
        loop {
            match self.wait(threshold, 0) {
                sys::SENNIT_ERR_WOKEN | sys::SENNIT_ERR_INTERRUPTED => {}
                sys::SENNIT_ERR_TIMED_OUT => return self.worker.done(0).map(|_| None),
                status => return self.worker.done(status).map(|_| Some(())),
            }
        }
    }

    fn block(&self, threshold: u64, deadline: Deadline) -> Result<()> {
        self.worker.done(deadline.wait(|timeout| self.wait(threshold, timeout)))?;
        // This frees the buffers of the detached operations that were counted.
        self.worker.poll()
    }
}

impl<M: Mode> Drop for Counter<M> {
    fn drop(&mut self) {
        // SAFETY: safe from any thread.
        unsafe { sys::sennit_counter_release(self.handle.0) };
    }
}

impl<M: Mode> fmt::Debug for Counter<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Counter").field(&self.handle).finish()
    }
}
