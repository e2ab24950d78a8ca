//! Waiting for something that no operation asked for.

use std::fmt;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::ffi::Deadline;
use crate::mode::Mode;
use crate::reactor::Watcher;
use crate::worker_state::WorkerRef;

/// Something that yields items: an inbox, a counter or a multi-receive.
pub trait Source<'a> {
    type Item;
    type Mode: Mode;

    fn worker(&self) -> &WorkerRef<Self::Mode>;
    /// Progresses the worker, and takes an item if there is one.
    fn attempt(&'a self, threshold: u64) -> Result<Option<Self::Item>>;
    fn block(&'a self, threshold: u64, deadline: Deadline) -> Result<Self::Item>;
}

/// The next thing to come from an [`Inbox`](crate::Inbox), a [`Counter`](crate::Counter) or a
/// [`MultiRecv`](crate::MultiRecv). With the feature `tokio` it is a future.
///
/// It takes nothing until it ends, so dropping it loses nothing.
#[must_use = "this does nothing until it is waited for or awaited"]
pub struct Next<'a, S> {
    source: &'a S,
    /// For a counter.
    threshold: u64,
    #[cfg_attr(not(feature = "tokio"), expect(dead_code))]
    watcher: Watcher,
}

impl<'a, S: Source<'a>> Next<'a, S> {
    pub(crate) fn new(source: &'a S, threshold: u64) -> Self {
        Self { source, threshold, watcher: Watcher::default() }
    }

    /// Progresses the worker until it comes. A [`WakeHandle`](crate::WakeHandle) ends the wait
    /// early.
    pub fn wait(self) -> Result<S::Item, Error> {
        self.source.block(self.threshold, Deadline::NEVER)
    }

    /// The same, but fails as [`TimedOut`](crate::ErrorKind::TimedOut) when time runs out.
    pub fn wait_timeout(self, timeout: Duration) -> Result<S::Item> {
        let item = self.source.block(self.threshold, Deadline::after(timeout));
        item.map_err(|error| self.source.worker().diagnose(error, 0))
    }

    /// Progresses the worker without blocking, and takes it only if it has come.
    pub fn now(self) -> Result<Option<S::Item>> {
        self.source.attempt(self.threshold)
    }
}

#[cfg(feature = "tokio")]
pub(crate) use future::poll_source;

#[cfg(feature = "tokio")]
mod future {
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use super::*;
    use crate::driver;
    use crate::sharing::Sharing;

    impl<'a, S: Source<'a>> Future for Next<'a, S> {
        type Output = Result<S::Item>;

        fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
            let Self { source, threshold, watcher } = self.get_mut();
            poll_source(*source, *threshold, watcher, cx)
        }
    }

    pub(crate) fn poll_source<'a, S: Source<'a>>(
        source: &'a S,
        threshold: u64,
        watcher: &mut Watcher,
        cx: &mut Context<'_>,
    ) -> Poll<Result<S::Item>> {
        let worker = source.worker();
        driver::poll::<S::Mode, _>(worker, watcher, cx, |watcher, waker| {
            if !S::Mode::SINGLE {
                watcher.watch(&worker.reactor, waker);
            }
            source.attempt(threshold)
        })
    }
}

impl<S: fmt::Debug> fmt::Debug for Next<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Next").field(self.source).finish()
    }
}
