//! An operation after it is posted.

use std::time::Duration;
use std::{fmt, mem};

use crate::error::{Error, Result};
use crate::ffi::Deadline;
use crate::in_flight::{Finish, InFlight};
use crate::mode::Mode;
use crate::reactor::Watcher;
use crate::sharing::Single;
use crate::worker_state::WorkerRef;

enum Stage<B> {
    Running(InFlight<B>),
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
    watcher: Watcher,
    /// It cannot end before the peer has answered, so there is no hurry to look.
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    pub(crate) awaits_peer: bool,
    pub(crate) worker: WorkerRef<M>,
}

impl<T, B: Send + 'static, M: Mode> Pending<T, B, M> {
    #[inline]
    pub(crate) fn running(
        worker: WorkerRef<M>,
        finish: Finish<T, B, M>,
        flight: InFlight<B>,
    ) -> Self {
        Self::new(worker, finish, Stage::Running(flight))
    }

    #[cold]
    pub(crate) fn refused(worker: WorkerRef<M>, finish: Finish<T, B, M>, error: Error<B>) -> Self {
        Self::new(worker, finish, Stage::Refused(error))
    }

    #[inline]
    fn new(worker: WorkerRef<M>, finish: Finish<T, B, M>, stage: Stage<B>) -> Self {
        Self { stage, finish, watcher: Watcher::default(), awaits_peer: false, worker }
    }

    pub(crate) fn accepted(mut self) -> Result<Self, Error<B>> {
        self.stage = Stage::Running(self.take_flight()?);
        Ok(self)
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
    #[inline]
    pub fn wait(self) -> Result<T, Error<B>> {
        self.wait_until(Deadline::NEVER)
    }

    /// The same, but when time runs out it cancels the operation and fails as
    /// [`TimedOut`](crate::ErrorKind::TimedOut). An operation that is under way cannot be
    /// cancelled: it runs on as if dropped, and the error holds no buffer. To keep hold of it
    /// instead, use [`wait_done`](Self::wait_done).
    pub fn wait_timeout(self, timeout: Duration) -> Result<T, Error<B>> {
        self.wait_until(Deadline::after(timeout))
    }

    /// Waits for a limited time, and leaves the operation as it is. After success,
    /// [`wait`](Self::wait) returns at once.
    pub fn wait_done(&self, timeout: Duration) -> Result<()> {
        let Stage::Running(InFlight { slot, id, .. }) = self.stage else { return Ok(()) };
        self.worker
            .block(Deadline::after(timeout), |operations| operations.is_done(slot).then_some(()))
            .map_err(|error| self.worker.diagnose(error, id))
    }

    /// Progresses the worker without blocking, and says whether [`wait`](Self::wait) would return
    /// at once.
    pub fn is_done(&self) -> bool {
        let Some(slot) = self.slot() else { return true };
        let is_done = || self.worker.with(|state| state.operations.is_done(slot));
        is_done() || self.worker.poll().is_err() || is_done()
    }

    /// Asks the operation to stop, and says whether that has ended it. Either way its result, with
    /// the buffer, is still to be collected.
    pub fn cancel(&self) -> bool {
        matches!(&self.stage, Stage::Running(flight) if flight.cancel::<M>(&self.worker))
    }

    /// Lets the operation run to its end unwatched, for as long as the worker lives.
    pub fn detach(mut self) {
        if let Ok(flight) = self.take_flight() {
            InFlight { pattern: None, ..flight }.abandon::<M>(&self.worker);
        }
    }

    #[inline]
    fn wait_until(mut self, deadline: Deadline) -> Result<T, Error<B>> {
        self.take_flight()?.wait::<T, M>(&self.worker, self.finish, deadline)
    }

    #[inline]
    fn take_flight(&mut self) -> Result<InFlight<B>, Error<B>> {
        match mem::replace(&mut self.stage, Stage::Over) {
            Stage::Running(flight) => Ok(flight),
            Stage::Refused(error) => Err(error),
            Stage::Over => {
                Err(Error::invalid("the operation's result was taken already").with(None))
            }
        }
    }
}

impl<T, B: Send + 'static, M: Mode> Drop for Pending<T, B, M> {
    #[inline]
    fn drop(&mut self) {
        if let Stage::Running(flight) = mem::replace(&mut self.stage, Stage::Over) {
            flight.discard::<M>(&self.worker);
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
    use crate::driver;

    impl<T, B: Send + 'static, M: Mode> Future for Pending<T, B, M> {
        type Output = Result<T, Error<B>>;

        fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
            let this = self.get_mut();
            let done = match this.slot() {
                Some(slot) => {
                    let polls = !(this.awaits_peer && this.worker.reactor.is_driven());
                    ready!(poll_slot::<M>(&this.worker, slot, polls, &mut this.watcher, cx))
                }
                None => Ok(()),
            };
            let flight = this.take_flight()?;
            Poll::Ready(match done {
                Ok(()) => flight.conclude::<T, M>(&this.worker, this.finish),
                Err(error) => flight.give_up::<T, M>(&this.worker, this.finish, error),
            })
        }
    }

    fn poll_slot<M: Mode>(
        worker: &WorkerRef<M>,
        slot: usize,
        polls: bool,
        watcher: &mut Watcher,
        cx: &mut Context<'_>,
    ) -> Poll<Result<()>> {
        driver::poll::<M, _>(worker, watcher, cx, |_, waker| {
            if worker.with(|state| state.operations.is_done(slot)) {
                return Ok(Some(()));
            }
            if polls {
                worker.poll()?;
            }
            let mut waker = Some(waker.clone());
            Ok(worker.with(|state| {
                state.operations.swap_waker(slot, &mut waker);
                state.operations.is_done(slot).then_some(())
            }))
        })
    }
}

impl<T, B: Send + 'static, M: Mode> fmt::Debug for Pending<T, B, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
