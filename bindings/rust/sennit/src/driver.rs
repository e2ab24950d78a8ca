//! Puts a worker's futures to sleep on its descriptor, through Tokio.
//!
//! A shared worker gets a task that progresses it. A single-owner one cannot be given to a task, so
//! whichever of its futures is polled does that work, and all of them are woken when there is more.

use std::future::poll_fn;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::{io, mem};

use sennit_sys as sys;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::runtime;

use crate::error::{Error, Result, check};
use crate::reactor::{Descriptor, Watcher};
use crate::sharing::{Shared, Sharing, Single, lock};
use crate::worker_state::{WorkerRef, WorkerState};

/// The driver holds its thread for this long at a time, and sleeps after so many turns in vain.
const TURN_NS: i64 = 10_000;
const IDLE_TURNS: u32 = 5;

/// How a mode's worker is progressed while its tasks sleep.
pub trait Driven: Sharing {
    fn keep_progressing(worker: &WorkerRef<Self>) -> Result<()>;
}

/// Holds the reactor's `polling` flag, and restores its earlier value when the poll ends.
struct Polling<'a>(&'a AtomicBool, bool);

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.0.store(self.1, Relaxed);
    }
}

/// The body of every future: tries once, and otherwise keeps the worker going. On a shared worker,
/// `attempt` must first have arranged to be woken.
pub(crate) fn poll<M: Driven, R>(
    worker: &WorkerRef<M>,
    watcher: &mut Watcher,
    cx: &mut Context<'_>,
    attempt: impl FnOnce(&mut Watcher, &Waker) -> Result<Option<R>>,
) -> Poll<Result<R>> {
    let budget = ready!(tokio::task::coop::poll_proceed(cx));
    let flag = &worker.reactor.polling;
    let polling = M::SINGLE.then(|| Polling(flag, flag.swap(true, Relaxed)));
    let result = match attempt(watcher, cx.waker()).transpose() {
        Some(result) => result,
        None => {
            if M::SINGLE {
                watcher.watch(&worker.reactor, cx.waker());
            }
            match M::keep_progressing(worker) {
                Ok(()) => return Poll::Pending,
                Err(error) => Err(error),
            }
        }
    };
    budget.made_progress();
    *watcher = Watcher::default();
    drop(polling);
    worker.wake_tasks();
    Poll::Ready(result)
}

impl Driven for Single {
    /// Arms the worker, so that all of its tasks wake when it has work.
    fn keep_progressing(worker: &WorkerRef<Self>) -> Result<()> {
        let runtime = current_runtime()?.id();
        let mut registered = lock(&worker.reactor.registered);
        let descriptor = match &*registered {
            Some((id, descriptor)) if *id == runtime => descriptor.clone(),
            _ => registered.insert((runtime, register(worker)?)).1.clone(),
        };
        drop(registered);
        let everyone = Waker::from(worker.reactor.watchers.clone());
        prepare_to_sleep(worker, &descriptor, &everyone)
    }
}

impl Driven for Shared {
    /// Spawns a task for that, unless this runtime has one.
    fn keep_progressing(worker: &WorkerRef<Self>) -> Result<()> {
        let runtime = current_runtime()?;
        let mut drivers = lock(&worker.reactor.drivers);
        drivers.retain(|(_, descriptor)| descriptor.strong_count() > 0);
        if drivers.iter().all(|&(id, _)| id != runtime.id()) {
            let descriptor = register(worker)?;
            drivers.push((runtime.id(), Arc::downgrade(&descriptor)));
            drop(drivers);
            runtime.spawn(drive(Arc::downgrade(worker), descriptor));
        }
        Ok(())
    }
}

/// Progresses a shared worker for as long as anything else keeps it alive.
async fn drive(worker: Weak<WorkerState<Shared>>, descriptor: Arc<Descriptor>) {
    while sleep(&worker, &descriptor).await.is_some() && spin(&worker).await.is_some() {}
    // The runtime is ending, or the worker is unusable, as its futures will find.
    if let Some(worker) = worker.upgrade() {
        worker.reactor.wake_all();
    }
}

/// Polls the worker between the runtime's other work until it has been idle for a while, since a
/// wake-up costs more than a message. Gives `None` if the worker is gone or has failed.
async fn spin(worker: &Weak<WorkerState<Shared>>) -> Option<()> {
    let _spinning = Spinning::new(worker.upgrade()?.reactor.spinners.clone());
    let mut idle_turns = 0;
    while idle_turns < IDLE_TURNS {
        let had_news = worker.upgrade()?.take_turn(TURN_NS).ok()?;
        idle_turns = if had_news { 0 } else { idle_turns + 1 };
        tokio::task::yield_now().await;
    }
    Some(())
}

/// Ends when the worker may have work.
async fn sleep(worker: &Weak<WorkerState<Shared>>, descriptor: &Descriptor) -> Option<()> {
    let (mut watcher, mut has_slept) = (Watcher::default(), false);
    poll_fn(|cx| {
        let Some(worker) = worker.upgrade() else { return Poll::Ready(None) };
        if mem::replace(&mut has_slept, true) {
            return Poll::Ready(Some(()));
        }
        watcher.watch(&worker.reactor, cx.waker());
        match prepare_to_sleep(&worker, descriptor, cx.waker()) {
            Ok(()) => Poll::Pending,
            Err(_) => Poll::Ready(None),
        }
    })
    .await
}

/// Counts a driver among those that will soon poll.
struct Spinning(Arc<AtomicUsize>);

impl Spinning {
    fn new(spinners: Arc<AtomicUsize>) -> Self {
        spinners.fetch_add(1, Relaxed);
        Self(spinners)
    }
}

impl Drop for Spinning {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl WorkerState<Shared> {
    /// Waits briefly for news, and hands it to the tasks. Returns whether there was any.
    fn take_turn(&self, timeout_ns: i64) -> Result<bool> {
        // SAFETY: the worker is held.
        match unsafe { sys::sennit_worker_wait(self.handle.0, timeout_ns) } {
            sys::SENNIT_ERR_TIMED_OUT | sys::SENNIT_ERR_INTERRUPTED => return Ok(false),
            sys::SENNIT_ERR_WOKEN => {}
            status => drop(check(status)?),
        }
        self.poll()?;
        self.reactor.wake_all();
        Ok(true)
    }
}

/// Leaves `waker` to be woken when the worker has work, or wakes every watcher if it has some now.
fn prepare_to_sleep<M: Sharing>(
    worker: &WorkerState<M>,
    descriptor: &Descriptor,
    waker: &Waker,
) -> Result<()> {
    let mut cx = Context::from_waker(waker);
    if let Poll::Ready(guard) = descriptor.poll_read_ready(&mut cx) {
        guard.map_err(system_error)?.clear_ready();
    }
    // Tokio is edge-triggered, so it would never report a descriptor that is readable already.
    if descriptor.poll_read_ready(&mut cx).is_ready() || !worker.arm()? || is_readable(descriptor) {
        worker.poll()?;
        worker.reactor.wake_all();
    }
    Ok(())
}

fn is_readable(descriptor: &Descriptor) -> bool {
    let mut entry = libc::pollfd { fd: descriptor.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: one valid entry.
    unsafe { libc::poll(&mut entry, 1, 0) != 0 }
}

/// Registers a duplicate, which can outlive the worker and leaves the original to the user.
fn register<M: Sharing>(worker: &WorkerState<M>) -> Result<Arc<Descriptor>> {
    let duplicate = worker.descriptor().try_clone_to_owned().map_err(system_error)?;
    // SAFETY: the duplicate is owned, so it stays open for as long as it is registered.
    let registered = unsafe { AsyncFd::register_with_interest(duplicate, Interest::READABLE) };
    registered.map(Arc::new).map_err(|refusal| system_error(refusal.into()))
}

fn current_runtime() -> Result<runtime::Handle> {
    runtime::Handle::try_current().map_err(|_| {
        Error::new(sys::SENNIT_ERR_UNSUPPORTED, "await needs a Tokio runtime: start one, or wait()")
    })
}

fn system_error(cause: io::Error) -> Error {
    Error::new(sys::SENNIT_ERR_SYSTEM, format!("cannot watch the worker's descriptor: {cause}"))
}
