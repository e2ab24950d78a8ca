//! An operation that the library has accepted, and the ways in which its buffer comes back.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sennit_sys as sys;

use crate::buffer::Lent;
use crate::completion::Completion;
use crate::error::{Error, Result};
use crate::ffi::Deadline;
use crate::filter::Pattern;
use crate::mode::Mode;
use crate::worker_state::{EMPTY_BATCH, WorkerRef};

/// Orphans' buffers are freed at least this often, even if nobody ever waits.
const REAP_EVERY: u64 = 64;

/// Makes the result of an operation that succeeded.
pub(crate) type Finish<T, B, M> = fn(B, Completion, &WorkerRef<M>) -> T;

/// It has no destructor, so a panic leaks the buffer and the slot and does nothing worse. Its
/// methods take the worker where it was posted.
pub(crate) struct InFlight<B> {
    pub slot: usize,
    /// For cancelling; 0 if that is too late.
    pub id: u64,
    pub cancelled: AtomicBool,
    pub buffer: Lent<B>,
    /// Set if the operation ends with a message that can go back to matching.
    pub pattern: Option<Pattern>,
}

impl<B: Send + 'static> InFlight<B> {
    pub fn cancel<M: Mode>(&self, worker: &WorkerRef<M>) -> bool {
        let ended = worker.cancel(self.id);
        self.cancelled.fetch_or(ended, Relaxed);
        ended
    }

    /// Its pattern if it may have matched a message, which a cancelled receive has not.
    fn matched(&self) -> Option<Pattern> {
        self.pattern.filter(|_| !self.cancelled.load(Relaxed))
    }

    /// The fast path of the blocking API. It is inlined so that its structs stay in registers.
    /// Reading them back from memory could stall behind the send's store to the shared ring, whose
    /// cache line the peer holds.
    #[inline(always)]
    pub fn wait<T, M: Mode>(
        self,
        worker: &WorkerRef<M>,
        finish: Finish<T, B, M>,
        deadline: Deadline,
    ) -> Result<T, Error<B>> {
        let mut batch = EMPTY_BATCH;
        match worker.wait_directly(self.slot, &mut batch, deadline) {
            // SAFETY: the entry is this operation's completion, which gives the buffer back, and
            // nothing else reads it.
            Ok(Some(entry)) => unsafe {
                Ok(finish(self.buffer.reclaim(), Completion::new(*entry), worker))
            },
            Ok(None) => self.wait_in_table::<T, M>(worker, finish, deadline),
            Err(error) => self.give_up::<T, M>(worker, finish, error),
        }
    }

    #[inline(never)]
    fn wait_in_table<T, M: Mode>(
        self,
        worker: &WorkerRef<M>,
        finish: Finish<T, B, M>,
        deadline: Deadline,
    ) -> Result<T, Error<B>> {
        match worker.block(deadline, |operations| operations.is_done(self.slot).then_some(())) {
            Ok(()) => self.conclude::<T, M>(worker, finish),
            Err(error) => self.give_up::<T, M>(worker, finish, error),
        }
    }

    /// Takes the result of an operation whose slot is done.
    pub fn conclude<T, M: Mode>(
        self,
        worker: &WorkerRef<M>,
        finish: Finish<T, B, M>,
    ) -> Result<T, Error<B>> {
        let completion =
            worker.with(|state| state.operations.take(self.slot)).expect("it has ended");
        // SAFETY: a completion gives the buffer back.
        let buffer = unsafe { self.buffer.reclaim() };
        let status = completion.fields().status;
        let stopped =
            status == sys::SENNIT_ERR_CANCELLED && completion.kind() == sys::SENNIT_KIND_MULTI_RECV;
        if status == sys::SENNIT_OK || stopped {
            Ok(finish(buffer, completion, worker))
        } else {
            Err(worker.failure(&completion).with(Some(buffer)))
        }
    }

    /// Ends a wait that failed with `error`, with the buffer if that can be had.
    #[cold]
    pub fn give_up<T, M: Mode>(
        self,
        worker: &WorkerRef<M>,
        finish: Finish<T, B, M>,
        error: Error,
    ) -> Result<T, Error<B>> {
        let error = worker.diagnose(error, self.id);
        let ended = self.cancel::<M>(worker);
        let _ = worker.poll();
        if ended {
            // Another thread may have read the completion, and not yet stored it.
            let _ = worker
                .block(Deadline::NEVER, |operations| operations.is_done(self.slot).then_some(()));
        }
        if !worker.with(|state| state.operations.is_done(self.slot)) {
            self.abandon::<M>(worker);
            return Err(error.with(None));
        }
        self.conclude::<T, M>(worker, finish).map_err(|failure| match failure.status() {
            sys::SENNIT_ERR_CANCELLED => error.with(failure.into_buffer()),
            _ => failure,
        })
    }

    /// Cancels the operation if it can, and lets it go.
    #[cold]
    pub fn discard<M: Mode>(self, worker: &WorkerRef<M>) {
        self.cancel::<M>(worker);
        let has_matched = self.matched().is_some();
        self.abandon::<M>(worker);
        if has_matched {
            // If the message is whole, it is back in its place before the next receive.
            let _ = worker.poll();
        }
    }

    /// Leaves the operation to the worker, or clears it away if it has ended.
    pub fn abandon<M: Mode>(self, worker: &WorkerRef<M>) {
        let pattern = self.matched().filter(|_| !worker.abandon_receive(self.id));
        let Self { slot, buffer, .. } = self;
        let mut waker = None;
        let (ended, reap) = worker.with(|state| {
            state.abandoned += 1;
            let ended = match state.operations.take(slot) {
                Some(completion) => Some((completion, buffer)),
                None => {
                    state.operations.swap_waker(slot, &mut waker);
                    state.operations.orphan(slot, Box::new(buffer), pattern);
                    None
                }
            };
            (ended, state.abandoned % REAP_EVERY == 0)
        });
        if let Some((completion, buffer)) = ended {
            worker.warn_of_loss(&completion);
            if pattern.is_some() && completion.has_message() {
                // SAFETY: the worker is held.
                let _ = unsafe { completion.put_back() };
                worker.wake_tasks();
            }
            // SAFETY: a completion gives the buffer back.
            drop(unsafe { buffer.reclaim() });
        }
        if reap {
            let _ = worker.poll();
        }
    }
}
