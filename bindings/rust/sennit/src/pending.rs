//! An operation after it is posted.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, mem};

use sennit_sys as sys;

use crate::buffer::Lent;
use crate::error::{Error, Result};
use crate::ffi::Deadline;
use crate::mode::Link;
use crate::reactor::Ticket;
use crate::record::Record;
use crate::tag::Pattern;
use crate::{Mode, Single};

/// Orphans' buffers are freed at least this often, even if nobody ever waits.
const REAP_EVERY: u64 = 64;

/// Makes the result of an operation that succeeded.
pub(crate) type Finish<T, B, M> = fn(B, Record, &Link<M>) -> T;

pub(crate) struct Flight<B> {
    pub slot: usize,
    /// For cancelling; 0 if that is too late.
    pub id: u64,
    pub cancelled: AtomicBool,
    pub buffer: Lent<B>,
    /// Set if the operation ends with a message that can go back to matching.
    pub pattern: Option<Pattern>,
}

impl<B> Flight<B> {
    fn cancel<M: Mode>(&self, engine: &Link<M>) -> bool {
        let ended = engine.cancel(self.id);
        self.cancelled.fetch_or(ended, Relaxed);
        ended
    }

    /// Its pattern, unless it is known to have matched nothing.
    fn stray(&self) -> Option<Pattern> {
        self.pattern.filter(|_| !self.cancelled.load(Relaxed))
    }
}

enum Stage<B> {
    Running(Flight<B>),
    Refused(Error<B>),
    Over,
}

/// An operation that has begun. With the feature `tokio` it is a future.
///
/// Dropping it cancels the operation if that has had no effect yet. Otherwise the operation runs
/// on, and the worker frees the buffer when it ends. Forgetting it leaks the buffer and the worker.
///
/// ```
/// # fn main() -> sennit::Result<()> {
/// # let worker = sennit::Worker::new()?;
/// let receive = worker.recv_into(7, vec![0; 4096]).post();
/// assert!(receive.cancel());
/// let error = receive.wait().unwrap_err();
/// assert_eq!(error.kind(), sennit::ErrorKind::Cancelled);
/// assert_eq!(error.into_buffer().unwrap().len(), 4096);
/// # Ok(()) }
/// ```
#[must_use = "dropping a pending operation cancels it"]
pub struct Pending<T, B: Send + 'static = (), M: Mode = Single> {
    stage: Stage<B>,
    finish: Finish<T, B, M>,
    #[cfg_attr(not(feature = "tokio"), expect(dead_code))]
    ticket: Ticket,
    pub(crate) engine: Link<M>,
}

impl<T, B: Send + 'static, M: Mode> Pending<T, B, M> {
    #[inline(always)]
    pub(crate) fn running(engine: Link<M>, finish: Finish<T, B, M>, flight: Flight<B>) -> Self {
        Self { stage: Stage::Running(flight), finish, ticket: Ticket::default(), engine }
    }

    #[cold]
    pub(crate) fn refused(engine: Link<M>, finish: Finish<T, B, M>, error: Error<B>) -> Self {
        Self { stage: Stage::Refused(error), finish, ticket: Ticket::default(), engine }
    }

    pub(crate) fn accepted(mut self) -> Result<Self, Error<B>> {
        if self.slot().is_some() { Ok(self) } else { Err(self.refusal()) }
    }

    #[inline]
    pub(crate) fn slot(&self) -> Option<usize> {
        match &self.stage {
            Stage::Running(flight) => Some(flight.slot),
            _ => None,
        }
    }

    /// Progresses the worker until the operation ends. A [`WakeHandle`](crate::WakeHandle) ends the
    /// wait early, in the way that a timeout does.
    #[inline(always)]
    pub fn wait(self) -> Result<T, Error<B>> {
        self.wait_until(Deadline::NEVER)
    }

    /// The same, but when time runs out it cancels the operation and fails as
    /// [`TimedOut`](crate::ErrorKind::TimedOut). An operation that is under way cannot be cancelled:
    /// it runs on as if dropped, and the error holds no buffer. To keep hold of it instead, use
    /// [`wait_done`](Self::wait_done).
    pub fn wait_timeout(self, timeout: Duration) -> Result<T, Error<B>> {
        self.wait_until(Deadline::after(timeout))
    }

    /// Waits for a limited time, and leaves the operation as it is. After success,
    /// [`wait`](Self::wait) returns at once.
    pub fn wait_done(&self, timeout: Duration) -> Result<()> {
        let Some(slot) = self.slot() else { return Ok(()) };
        self.engine.block(Deadline::after(timeout), |ledger| ledger.is_done(slot).then_some(()))
    }

    /// Progresses the worker without blocking, and says whether [`wait`](Self::wait) would return
    /// at once.
    pub fn is_done(&self) -> bool {
        let Some(slot) = self.slot() else { return true };
        let is_done = || self.engine.with(|state| state.ledger.is_done(slot));
        is_done() || self.engine.poll().is_err() || is_done()
    }

    /// Asks the operation to stop, and says whether that has ended it. Either way its result, with
    /// the buffer, is still to be collected.
    pub fn cancel(&self) -> bool {
        matches!(&self.stage, Stage::Running(flight) if flight.cancel::<M>(&self.engine))
    }

    /// Lets the operation run to its end unwatched, for as long as the worker lives.
    pub fn detach(mut self) {
        if let Stage::Running(flight) = mem::replace(&mut self.stage, Stage::Over) {
            self.abandon(Flight { pattern: None, ..flight });
        }
    }

    #[inline(always)]
    fn wait_until(mut self, deadline: Deadline) -> Result<T, Error<B>> {
        let Some(slot) = self.slot() else { return Err(self.refusal()) };
        let stage = mem::replace(&mut self.stage, Stage::Over);
        // A panic from here on leaks the buffer, and cannot free the slot twice.
        match self.engine.await_slot(slot, deadline) {
            Ok(record) => self.conclude(stage, record),
            Err(error) => self.give_up(stage, error),
        }
    }

    #[cold]
    fn refusal(&mut self) -> Error<B> {
        match mem::replace(&mut self.stage, Stage::Over) {
            Stage::Refused(error) => error,
            _ => Error::invalid("the operation's result has been taken already").with(None),
        }
    }

    /// `record` is the operation's completion.
    #[inline(always)]
    fn conclude(&self, stage: Stage<B>, record: Record) -> Result<T, Error<B>> {
        let Stage::Running(flight) = stage else { unreachable!("only a running operation ends") };
        // SAFETY: a completion gives the buffer back.
        let buffer = unsafe { flight.buffer.reclaim() };
        let status = record.fields().status;
        let stopped =
            status == sys::SENNIT_ERR_CANCELLED && record.kind() == sys::SENNIT_KIND_MULTI_RECV;
        if status == sys::SENNIT_OK || stopped {
            Ok((self.finish)(buffer, record, &self.engine))
        } else {
            Err(self.engine.failure(&record).with(Some(buffer)))
        }
    }

    /// Ends a wait that failed with `error`, with the buffer if that can be had.
    #[cold]
    fn give_up(&self, stage: Stage<B>, error: Error) -> Result<T, Error<B>> {
        let Stage::Running(flight) = stage else { unreachable!("only a running operation waits") };
        let slot = flight.slot;
        let ended = flight.cancel::<M>(&self.engine);
        let _ = self.engine.poll();
        let record = if ended {
            // Another thread may have the completion in its hands.
            self.engine.block(Deadline::NEVER, |ledger| ledger.take(slot)).ok()
        } else {
            self.engine.with(|state| state.ledger.take(slot))
        };
        let Some(record) = record else {
            self.abandon(flight);
            return Err(error.with(None));
        };
        self.conclude(Stage::Running(flight), record).map_err(|failure| match failure.status() {
            sys::SENNIT_ERR_CANCELLED => error.with(failure.into_buffer()),
            _ => failure,
        })
    }

    /// Leaves the operation to the worker, or clears it away if it has ended.
    fn abandon(&self, flight: Flight<B>) {
        let pattern = flight.stray();
        let Flight { slot, buffer, .. } = flight;
        let mut waker = None;
        let (ended, reap) = self.engine.with(|state| {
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
            if pattern.is_some() && record.has_message() {
                // SAFETY: linked.
                let _ = unsafe { record.put_back() };
                self.engine.stir();
            }
            // SAFETY: a completion gives the buffer back.
            drop(unsafe { buffer.reclaim() });
        }
        if reap {
            let _ = self.engine.poll();
        }
    }

    #[cold]
    fn drop_running(&mut self) {
        let Stage::Running(flight) = mem::replace(&mut self.stage, Stage::Over) else { return };
        flight.cancel::<M>(&self.engine);
        let has_matched = flight.stray().is_some();
        self.abandon(flight);
        if has_matched {
            // If the message is whole, it is back in its place before the next receive or probe.
            let _ = self.engine.poll();
        }
    }
}

impl<T, B: Send + 'static, M: Mode> Drop for Pending<T, B, M> {
    #[inline]
    fn drop(&mut self) {
        if self.slot().is_some() {
            self.drop_running();
        }
    }
}

/// The bytes lie elsewhere, so nothing here is ever pinned.
impl<T, B: Send + 'static, M: Mode> Unpin for Pending<T, B, M> {}

#[cfg(feature = "tokio")]
mod future {
    use std::pin::Pin;
    use std::task::{Context, Poll, ready};

    use super::*;
    use crate::reactor;

    impl<T, B: Send + 'static, M: Mode> Future for Pending<T, B, M> {
        type Output = Result<T, Error<B>>;

        fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
            let this = self.get_mut();
            let Some(slot) = this.slot() else { return Poll::Ready(Err(this.refusal())) };
            let engine = &this.engine;
            let done = ready!(reactor::poll::<M, _>(engine, &mut this.ticket, cx, |_, waker| {
                if engine.with(|state| state.ledger.is_done(slot)) {
                    return Ok(Some(()));
                }
                engine.poll()?;
                let mut waker = Some(waker.clone());
                Ok(engine.with(|state| {
                    state.ledger.swap_waker(slot, &mut waker);
                    state.ledger.is_done(slot).then_some(())
                }))
            }));
            let stage = mem::replace(&mut this.stage, Stage::Over);
            Poll::Ready(match done.map(|()| engine.with(|state| state.ledger.take(slot))) {
                Ok(record) => this.conclude(stage, record.expect("the operation has ended")),
                Err(error) => this.give_up(stage, error),
            })
        }
    }
}

impl<T, B: Send + 'static, M: Mode> fmt::Debug for Pending<T, B, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
