//! An operation that the library has accepted, and the ways in which its buffer comes back.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sennit_sys as sys;

use crate::Mode;
use crate::buffer::Lent;
use crate::engine::EMPTY_BATCH;
use crate::error::{Error, Result};
use crate::ffi::Deadline;
use crate::mode::Link;
use crate::record::Record;
use crate::tag::Pattern;

/// Orphans' buffers are freed at least this often, even if nobody ever waits.
const REAP_EVERY: u64 = 64;

/// Makes the result of an operation that succeeded.
pub(crate) type Finish<T, B, M> = fn(B, Record, &Link<M>) -> T;

/// It has no destructor, so a panic leaks the buffer and the slot and does nothing worse. Its
/// methods take the link to the worker where it was posted.
pub(crate) struct Flight<B> {
    pub slot: usize,
    /// For cancelling; 0 if that is too late.
    pub id: u64,
    pub cancelled: AtomicBool,
    pub buffer: Lent<B>,
    /// Set if the operation ends with a message that can go back to matching.
    pub pattern: Option<Pattern>,
}

impl<B: Send + 'static> Flight<B> {
    pub fn cancel<M: Mode>(&self, engine: &Link<M>) -> bool {
        let ended = engine.cancel(self.id);
        self.cancelled.fetch_or(ended, Relaxed);
        ended
    }

    /// Its pattern, unless it is known to have matched nothing.
    fn stray(&self) -> Option<Pattern> {
        self.pattern.filter(|_| !self.cancelled.load(Relaxed))
    }

    /// This sets the latency of the blocking API. Once it is inlined, the usual case moves no
    /// struct through memory, where a load would wait for the send's store to a line that the peer
    /// holds.
    #[inline(always)]
    pub fn wait<T, M: Mode>(
        self,
        engine: &Link<M>,
        finish: Finish<T, B, M>,
        deadline: Deadline,
    ) -> Result<T, Error<B>> {
        let mut batch = EMPTY_BATCH;
        match engine.wait_directly(self.slot, &mut batch, deadline) {
            // SAFETY: the entry is this operation's completion, which gives the buffer back, and
            // nothing else reads it.
            Ok(Some(entry)) => unsafe {
                Ok(finish(self.buffer.reclaim(), Record::new(*entry), engine))
            },
            Ok(None) => self.wait_for_filing::<T, M>(engine, finish, deadline),
            Err(error) => self.give_up::<T, M>(engine, finish, error),
        }
    }

    #[inline(never)]
    fn wait_for_filing<T, M: Mode>(
        self,
        engine: &Link<M>,
        finish: Finish<T, B, M>,
        deadline: Deadline,
    ) -> Result<T, Error<B>> {
        match engine.block(deadline, |ledger| ledger.is_done(self.slot).then_some(())) {
            Ok(()) => self.conclude::<T, M>(engine, finish),
            Err(error) => self.give_up::<T, M>(engine, finish, error),
        }
    }

    /// Takes the result of an operation whose slot is done.
    pub fn conclude<T, M: Mode>(
        self,
        engine: &Link<M>,
        finish: Finish<T, B, M>,
    ) -> Result<T, Error<B>> {
        let record = engine.with(|state| state.ledger.take(self.slot)).expect("it has ended");
        // SAFETY: a completion gives the buffer back.
        let buffer = unsafe { self.buffer.reclaim() };
        let status = record.fields().status;
        let stopped =
            status == sys::SENNIT_ERR_CANCELLED && record.kind() == sys::SENNIT_KIND_MULTI_RECV;
        if status == sys::SENNIT_OK || stopped {
            Ok(finish(buffer, record, engine))
        } else {
            Err(engine.failure(&record).with(Some(buffer)))
        }
    }

    /// Ends a wait that failed with `error`, with the buffer if that can be had.
    #[cold]
    pub fn give_up<T, M: Mode>(
        self,
        engine: &Link<M>,
        finish: Finish<T, B, M>,
        error: Error,
    ) -> Result<T, Error<B>> {
        let ended = self.cancel::<M>(engine);
        let _ = engine.poll();
        if ended {
            // Another thread may have the completion in its hands.
            let _ = engine.block(Deadline::NEVER, |ledger| ledger.is_done(self.slot).then_some(()));
        }
        if !engine.with(|state| state.ledger.is_done(self.slot)) {
            self.abandon::<M>(engine);
            return Err(error.with(None));
        }
        self.conclude::<T, M>(engine, finish).map_err(|failure| match failure.status() {
            sys::SENNIT_ERR_CANCELLED => error.with(failure.into_buffer()),
            _ => failure,
        })
    }

    /// Cancels the operation if it can, and lets it go.
    #[cold]
    pub fn discard<M: Mode>(self, engine: &Link<M>) {
        self.cancel::<M>(engine);
        let has_matched = self.stray().is_some();
        self.abandon::<M>(engine);
        if has_matched {
            // If the message is whole, it is back in its place before the next receive.
            let _ = engine.poll();
        }
    }

    /// Leaves the operation to the worker, or clears it away if it has ended.
    pub fn abandon<M: Mode>(self, engine: &Link<M>) {
        let (pattern, Self { slot, buffer, .. }) = (self.stray(), self);
        let mut waker = None;
        let (ended, reap) = engine.with(|state| {
            state.abandoned += 1;
            let ended = match state.ledger.take(slot) {
                Some(record) => Some((record, buffer)),
                None => {
                    state.ledger.swap_waker(slot, &mut waker);
                    state.ledger.orphan(slot, Box::new(buffer), pattern);
                    None
                }
            };
            (ended, state.abandoned % REAP_EVERY == 0)
        });
        if let Some((record, buffer)) = ended {
            engine.warn_of_loss(&record);
            if pattern.is_some() && record.has_message() {
                // SAFETY: linked.
                let _ = unsafe { record.put_back() };
                engine.stir();
            }
            // SAFETY: a completion gives the buffer back.
            drop(unsafe { buffer.reclaim() });
        }
        if reap {
            let _ = engine.poll();
        }
    }
}
