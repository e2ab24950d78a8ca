//! Puts a worker's futures to sleep on its descriptor, through Tokio.
//!
//! A shared worker gets a task that progresses it. A single-owner one cannot be given to a task, so
//! whichever of its futures is polled does that work, and all of them are woken when there is more.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::{io, mem};

use sennit_sys as sys;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::runtime;

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::mode::{Link, Mode, Shared, Sharing, Single, lock};

type Descriptor = AsyncFd<OwnedFd>;

#[derive(Default)]
pub(crate) struct Reactor {
    watchers: Arc<Watchers>,
    /// Single-owner: the descriptor, in the runtime that was last used.
    registered: Mutex<Option<(runtime::Id, Arc<Descriptor>)>>,
    /// Single-owner: a future is being polled, which will see to arming.
    polling: AtomicBool,
    /// Shared: the descriptor of the driver task in each runtime, which is gone when the task is.
    drivers: Mutex<Vec<(runtime::Id, Weak<Descriptor>)>>,
}

/// The tasks to wake when anything has changed.
#[derive(Default)]
struct Watchers {
    wakers: Mutex<BTreeMap<u64, Waker>>,
    any: AtomicBool,
    tickets: AtomicU64,
}

/// One future's place among the watchers.
#[derive(Default)]
pub(crate) struct Ticket(Option<(u64, Arc<Watchers>)>);

impl Reactor {
    #[inline]
    pub fn stir(&self) {
        if self.watchers.any.load(Relaxed) && !self.polling.load(Relaxed) {
            self.wake_all();
        }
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

impl Ticket {
    pub fn watch(&mut self, reactor: &Reactor, waker: &Waker) {
        let (number, watchers) = self.0.get_or_insert_with(|| {
            (reactor.watchers.tickets.fetch_add(1, Relaxed), reactor.watchers.clone())
        });
        let waker = waker.clone();
        let mut guard = lock(&watchers.wakers);
        let earlier = guard.insert(*number, waker);
        watchers.any.store(true, Relaxed);
        // Dropping a waker can drop a task, and with it other tickets.
        drop(guard);
        drop(earlier);
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if let Some((number, watchers)) = &self.0 {
            let waker = lock(&watchers.wakers).remove(number);
            drop(waker);
        }
    }
}

/// Marks a poll for as long as it lasts.
struct Polling<'a>(&'a AtomicBool, bool);

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.0.store(self.1, Relaxed);
    }
}

/// The body of every future: tries once, and otherwise keeps the worker going. On a shared worker,
/// `attempt` must first have arranged to be woken.
pub(crate) fn poll<M: Mode, R>(
    engine: &Link<M>,
    ticket: &mut Ticket,
    cx: &mut Context<'_>,
    attempt: impl FnOnce(&mut Ticket, &Waker) -> Result<Option<R>>,
) -> Poll<Result<R>> {
    let budget = ready!(tokio::task::coop::poll_proceed(cx));
    let flag = &engine.reactor.polling;
    let polling = M::SINGLE.then(|| Polling(flag, flag.swap(true, Relaxed)));
    let result = match attempt(ticket, cx.waker()).transpose() {
        Some(result) => result,
        None => {
            if M::SINGLE {
                ticket.watch(&engine.reactor, cx.waker());
            }
            match M::attend(engine) {
                Ok(()) => return Poll::Pending,
                Err(error) => Err(error),
            }
        }
    };
    budget.made_progress();
    *ticket = Ticket::default();
    drop(polling);
    engine.stir();
    Poll::Ready(result)
}

pub(crate) fn attend_in_place(engine: &Link<Single>) -> Result<()> {
    let runtime = current_runtime()?.id();
    let mut registered = lock(&engine.reactor.registered);
    let descriptor = match &*registered {
        Some((id, descriptor)) if *id == runtime => descriptor.clone(),
        _ => registered.insert((runtime, register(engine)?)).1.clone(),
    };
    drop(registered);
    let everyone = Waker::from(engine.reactor.watchers.clone());
    prepare_to_sleep(engine, &descriptor, &everyone)
}

pub(crate) fn attend_with_task(engine: &Link<Shared>) -> Result<()> {
    let runtime = current_runtime()?;
    let mut drivers = lock(&engine.reactor.drivers);
    drivers.retain(|(_, descriptor)| descriptor.strong_count() > 0);
    if drivers.iter().all(|&(id, _)| id != runtime.id()) {
        let descriptor = register(engine)?;
        drivers.push((runtime.id(), Arc::downgrade(&descriptor)));
        drop(drivers);
        runtime.spawn(drive(Arc::downgrade(engine), descriptor));
    }
    Ok(())
}

/// Progresses a shared worker for as long as anything else keeps it alive.
async fn drive(engine: Weak<Engine<Shared>>, descriptor: Arc<Descriptor>) {
    let mut ticket = Ticket::default();
    poll_fn(|cx| {
        let Some(engine) = engine.upgrade() else { return Poll::Ready(()) };
        ticket.watch(&engine.reactor, cx.waker());
        match engine.poll().and_then(|()| prepare_to_sleep(&engine, &descriptor, cx.waker())) {
            Ok(()) => Poll::Pending,
            Err(_) => {
                // The runtime is ending, or the worker is unusable, as its futures will find.
                engine.reactor.wake_all();
                Poll::Ready(())
            }
        }
    })
    .await;
}

/// Leaves `waker` to be woken when the worker has work, or wakes every watcher if it has some now.
fn prepare_to_sleep<M: Sharing>(
    engine: &Engine<M>,
    descriptor: &Descriptor,
    waker: &Waker,
) -> Result<()> {
    let mut cx = Context::from_waker(waker);
    if let Poll::Ready(guard) = descriptor.poll_read_ready(&mut cx) {
        guard.map_err(system_error)?.clear_ready();
    }
    // Tokio hears only of edges, while the descriptor promises only a level.
    if descriptor.poll_read_ready(&mut cx).is_ready() || !engine.arm()? || is_readable(descriptor) {
        engine.poll()?;
        engine.reactor.wake_all();
    }
    Ok(())
}

fn is_readable(descriptor: &Descriptor) -> bool {
    let mut entry = libc::pollfd { fd: descriptor.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: one valid entry.
    unsafe { libc::poll(&mut entry, 1, 0) != 0 }
}

/// Registers a duplicate, which can outlive the worker and leaves the original to the user.
fn register<M: Sharing>(engine: &Engine<M>) -> Result<Arc<Descriptor>> {
    let duplicate = engine.descriptor().try_clone_to_owned().map_err(system_error)?;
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
