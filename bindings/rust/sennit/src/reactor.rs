//! The tasks that sleep on a worker, and its descriptor's registrations with Tokio.

use std::collections::BTreeMap;
use std::mem;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};

use tokio::io::unix::AsyncFd;
use tokio::runtime;

use crate::sharing::lock;

pub(crate) type Descriptor = AsyncFd<OwnedFd>;

#[derive(Default)]
pub(crate) struct Reactor {
    pub watchers: Arc<Watchers>,
    /// Single-owner: the descriptor, in the runtime that was last used.
    pub registered: Mutex<Option<(runtime::Id, Arc<Descriptor>)>>,
    /// Single-owner: a future is being polled, and will arm the worker before it sleeps.
    pub polling: AtomicBool,
    /// Shared: the descriptor of the driver task in each runtime, which is gone when the task is.
    pub drivers: Mutex<Vec<(runtime::Id, Weak<Descriptor>)>>,
    /// Shared: how many of those tasks are awake.
    pub spinners: Arc<AtomicUsize>,
}

/// The tasks to wake when anything has changed.
#[derive(Default)]
pub(crate) struct Watchers {
    wakers: Mutex<BTreeMap<u64, Waker>>,
    any: AtomicBool,
    next_number: AtomicU64,
}

/// One future's entry among the watchers. Dropping it removes the entry.
#[derive(Default)]
pub(crate) struct Watcher(Option<(u64, Arc<Watchers>)>);

impl Reactor {
    /// Wakes the tasks, unless one of them is being polled right now.
    #[inline]
    pub fn wake_tasks(&self) {
        if self.watchers.any.load(Relaxed) && !self.polling.load(Relaxed) {
            self.wake_all();
        }
    }

    /// Whether a task is about to read the worker's queue, so that a future need not. Each poll
    /// would write to a socket what could have shared a write with the next.
    #[inline]
    pub fn is_driven(&self) -> bool {
        self.spinners.load(Relaxed) > 0
    }

    pub fn wake_all(&self) {
        self.watchers.wake_by_ref();
    }
}

impl Wake for Watchers {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut guard = lock(&self.wakers);
        let wakers = mem::take(&mut *guard);
        self.any.store(false, Relaxed);
        drop(guard);
        wakers.into_values().for_each(Waker::wake);
    }
}

impl Watcher {
    pub fn watch(&mut self, reactor: &Reactor, waker: &Waker) {
        let (number, watchers) = self.0.get_or_insert_with(|| {
            (reactor.watchers.next_number.fetch_add(1, Relaxed), reactor.watchers.clone())
        });
        let waker = waker.clone();
        let mut guard = lock(&watchers.wakers);
        let earlier = guard.insert(*number, waker);
        watchers.any.store(true, Relaxed);
        // Dropping a waker can drop a task, and with it other watchers.
        drop(guard);
        drop(earlier);
    }
}

impl Drop for Watcher {
    #[inline]
    fn drop(&mut self) {
        if let Some((number, watchers)) = &self.0 {
            let waker = lock(&watchers.wakers).remove(number);
            drop(waker);
        }
    }
}
