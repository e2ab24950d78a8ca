//! Making a worker, and keeping it going.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::Duration;

use sennit_sys as sys;

use crate::checked;
use crate::context::Context;
use crate::counter::Counter;
use crate::error::{Error, Result, check};
use crate::ffi::{self, Deadline, Handle, sized};
use crate::mode::Mode;
use crate::operation::{Call, Operation};
use crate::sharing::{Shared, Single};
use crate::stats::Stats;
use crate::worker_state::{WorkerRef, WorkerState};

/// Progresses transfers, and has an address and a tag space. Clones refer to the same worker.
///
/// Its endpoints, operations, messages and other objects keep it alive. Dropping the last of them
/// blocks in a [`close`](Self::close), also during a panic, and writes to standard error how much
/// that gave up on, if anything. Async code should await a close first.
///
/// It works while something waits on it, unless it is [`threaded`](Worker::threaded), or is
/// [`shared`](Worker::shared) and has been awaited.
pub struct Worker<M: Mode = Single> {
    pub(crate) inner: WorkerRef<M>,
}

/// The options of a [`Worker`].
#[derive(Clone, Debug)]
#[must_use]
pub struct WorkerBuilder {
    context: Context,
    name: Option<String>,
    alignment: u32,
    flags: u32,
}

/// A single-owner worker on its way to another thread.
pub struct Portable(Box<WorkerState<Single>>);

/// Ends a worker's blocking waits from any thread. It does not keep the worker alive.
#[derive(Clone, Debug)]
pub struct WakeHandle(Handle<sys::sennit_worker>);

/// A worker's name and limits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerInfo {
    /// For logs and peers.
    pub name: String,
    /// What peers see as [`peer_identity`](crate::EndpointInfo::peer_identity).
    pub identity: u64,
    /// Of the payloads of [`Message`](crate::Message)s.
    pub alignment: usize,
    /// The longest header of an active message.
    pub max_header: usize,
    /// The most that one `inject` call takes.
    pub max_inject: usize,
    /// The most private data that a connection carries.
    pub max_private_data: usize,
    /// A larger message may go by rendezvous. See the setting of this name.
    pub max_eager: usize,
}

impl Context {
    /// Begins a worker of this context.
    pub fn worker(&self) -> WorkerBuilder {
        let flags = sys::SENNIT_WORKER_HOLD_NOTIFICATIONS;
        WorkerBuilder { context: self.clone(), name: None, alignment: 0, flags }
    }
}

impl WorkerBuilder {
    /// For logs and peers, up to 63 bytes. The default is `host:pid`.
    pub fn name(mut self, name: &str) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Aligns the payloads of messages: a power of two up to 4096. They always have at least 16.
    pub fn alignment(mut self, alignment: usize) -> Self {
        self.alignment = alignment.try_into().unwrap_or(u32::MAX);
        self
    }

    /// Keeps events for [`Worker::events`], where they pile up until they are read. Notifications
    /// whose id is not bound are then events, and are not held for a later binding.
    pub fn report_events(mut self) -> Self {
        self.flags = sys::SENNIT_WORKER_REPORT_INBOUND;
        self
    }

    /// Makes a worker without locks, for one thread.
    pub fn single(self) -> Result<Worker<Single>> {
        self.build(sys::SENNIT_MODE_SINGLE)
    }

    /// Makes a worker for any number of threads.
    pub fn shared(self) -> Result<Worker<Shared>> {
        self.build(sys::SENNIT_MODE_SHARED)
    }

    /// Makes a shared worker that a thread of its own progresses.
    pub fn threaded(self) -> Result<Worker<Shared>> {
        self.build(sys::SENNIT_MODE_THREADED)
    }

    fn build<M: Mode>(self, mode: sys::sennit_worker_mode) -> Result<Worker<M>> {
        let name =
            self.name.map(|name| checked::c_string("the worker's name", &name)).transpose()?;
        let options = sized!(sennit_worker_options,
            flags: self.flags,
            mode: mode,
            alignment: self.alignment,
            name: name.as_ref().map_or(std::ptr::null(), |name| name.as_ptr()),
        );
        Ok(Worker { inner: M::share(WorkerState::new(self.context, &options)?) })
    }
}

impl Worker<Single> {
    /// A worker for one thread, in a context of its own.
    pub fn new() -> Result<Self> {
        Context::new()?.worker().single()
    }

    /// Packs the worker to be sent to another thread. Gives it back if it still has a clone or any
    /// other object, whose calls could then overlap with that thread's.
    ///
    /// ```
    /// let portable = sennit::Worker::new().unwrap().into_portable().unwrap();
    /// std::thread::spawn(move || portable.into_worker().progress()).join().unwrap().unwrap();
    /// ```
    pub fn into_portable(self) -> Result<Portable, Self> {
        match Rc::try_unwrap(self.inner) {
            Ok(worker) => Ok(Portable(Box::new(worker))),
            Err(inner) => Err(Self { inner }),
        }
    }
}

impl Portable {
    /// Unpacks the worker in this thread.
    pub fn into_worker(self) -> Worker<Single> {
        Worker { inner: self.0.into() }
    }
}

impl Worker<Shared> {
    /// A worker for any number of threads, in a context of its own.
    pub fn shared() -> Result<Self> {
        Context::new()?.worker().shared()
    }

    /// The same, progressed by a thread of its own.
    pub fn threaded() -> Result<Self> {
        Context::new()?.worker().threaded()
    }
}

impl<M: Mode> Worker<M> {
    /// The worker's context.
    pub fn context(&self) -> &Context {
        &self.inner.context
    }

    /// What a peer needs to [`connect`](Self::connect). Whoever holds it can: treat it as a secret.
    /// The first call opens the worker's ports.
    pub fn address(&self) -> Result<Vec<u8>> {
        self.address_as(sys::SENNIT_ADDRESS_FULL)
    }

    /// The same in exactly 64 bytes, with only the best routes.
    pub fn compact_address(&self) -> Result<Vec<u8>> {
        self.address_as(sys::SENNIT_ADDRESS_COMPACT)
    }

    fn address_as(&self, form: sys::sennit_address_form) -> Result<Vec<u8>> {
        // SAFETY: the worker is held, and `blob` passes a buffer with its capacity.
        checked::blob(|blob, capacity| unsafe {
            sys::sennit_worker_address(self.inner.handle.0, form, blob, capacity)
        })
    }

    /// The worker's name and limits.
    pub fn info(&self) -> Result<WorkerInfo> {
        let info = self.inner.info()?;
        Ok(WorkerInfo {
            name: ffi::array_string(&info.name),
            identity: info.identity,
            alignment: info.alignment as usize,
            max_header: info.max_am_header as usize,
            max_inject: info.max_inject as usize,
            max_private_data: info.max_private_data as usize,
            max_eager: info.max_eager as usize,
        })
    }

    /// Totals over all of the worker's endpoints, past and present.
    pub fn stats(&self) -> Result<Stats> {
        // SAFETY: the worker is held, and the struct states its size.
        Stats::query(|stats| unsafe { sys::sennit_worker_stats(self.inner.handle.0, stats) })
    }

    /// Makes a counter, at zero.
    pub fn counter(&self) -> Result<Counter<M>> {
        Counter::new(&self.inner)
    }

    /// Ends when the one-sided operations posted before it, on every endpoint, have ended and their
    /// targets can see them.
    pub fn flush(&self) -> Operation<'_, (), (), M> {
        Operation::bare(&self.inner, Call::FlushWorker, |(), _, _| ())
    }

    /// Closes every endpoint gracefully. It finishes the operations under way, and ends once all
    /// that was sent is safe in the peers' rings or hosts.
    ///
    /// It takes as long as transfers keep moving, and gives up as [`Endpoint::close`] does. It
    /// fails only if that loses something, or an earlier close in the background did. The error
    /// says how much, and the `size` of its [envelope](Error::envelope) is the number of bytes.
    ///
    /// ```
    /// # fn main() -> sennit::Result<()> {
    /// # let (worker, peer) = (sennit::Worker::new()?, sennit::Worker::threaded()?);
    /// # let receive = peer.recv(7).post();
    /// let endpoint = worker.connect(&peer.address()?)?;
    /// endpoint.send(7, vec![1; 1 << 20]).detach()?;
    /// worker.close().wait()?;
    /// # assert_eq!(receive.wait()?.data().len(), 1 << 20);
    /// # Ok(()) }
    /// ```
    ///
    /// [`Endpoint::close`]: crate::Endpoint::close
    pub fn close(&self) -> Operation<'_, (), (), M> {
        Operation::bare(&self.inner, Call::CloseWorker { timeout_ns: 0 }, |(), _, _| ())
    }

    /// The same, but it gives up after this long, even if transfers are still moving.
    pub fn close_within(&self, timeout: Duration) -> Operation<'_, (), (), M> {
        let timeout_ns = ffi::nanoseconds(timeout).max(1);
        Operation::bare(&self.inner, Call::CloseWorker { timeout_ns }, |(), _, _| ())
    }

    /// [Aborts](crate::Endpoint::abort) every endpoint, so that dropping the worker has nothing to
    /// wait for or to report.
    pub fn abort(&self) -> Result<()> {
        // SAFETY: the worker is held.
        self.inner.done(unsafe { sys::sennit_worker_abort(self.inner.handle.0) }).map(drop)
    }

    /// Does the work that is ready, without blocking.
    pub fn progress(&self) -> Result<()> {
        self.inner.poll()
    }

    /// Serves peers until an operation ends, something comes to an inbox, a counter changes or a
    /// callback runs. It may also return early.
    ///
    /// Fails as [`TimedOut`](crate::ErrorKind::TimedOut) or [`Woken`](crate::ErrorKind::Woken).
    /// `Duration::MAX` has no limit.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        Self::wait_any(&[self], timeout).map(drop)
    }

    /// The same for up to 1024 workers at once. Returns the index of one that is ready or, if there
    /// are several workers, was woken.
    pub fn wait_any(workers: &[&Self], timeout: Duration) -> Result<usize> {
        if let Some(index) = workers.iter().position(|worker| worker.has_unseen()) {
            return Ok(index);
        }
        let handles: Vec<_> = workers.iter().map(|worker| worker.inner.handle.0).collect();
        // SAFETY: each worker is held.
        let ready = check(Deadline::after(timeout).wait(|timeout| unsafe {
            match handles[..] {
                [only] => sys::sennit_worker_wait(only, timeout),
                _ => {
                    sys::sennit_worker_wait_any(handles.as_ptr(), ffi::length32(&handles), timeout)
                }
            }
        }));
        // The wait has cleared the descriptor, so tasks that sleep on it would miss this work.
        workers.iter().for_each(|worker| worker.inner.reactor.wake_all());
        let index = ready? as usize;
        workers[index].progress()?;
        // Clears the flag: the caller is about to check its operations, and needs no second notice.
        workers[index].has_unseen();
        Ok(index)
    }

    fn has_unseen(&self) -> bool {
        self.inner.with(|state| state.operations.take_unseen())
    }

    /// For another event loop: prepares to sleep until [the descriptor](AsFd) is readable. `false`
    /// means do not sleep: [`progress`](Self::progress), look at what you wait for, and arm again.
    /// On a single-owner worker, also arm again after any other call.
    pub fn arm(&self) -> Result<bool> {
        let armed = !self.has_unseen() && self.inner.arm()?;
        self.inner.reactor.wake_all();
        Ok(armed)
    }

    /// A way for other threads to end this worker's blocking waits.
    pub fn wake_handle(&self) -> WakeHandle {
        WakeHandle(self.inner.handle)
    }

    /// Keeps the worker going until the future is dropped, and ends only if that fails. A task
    /// needs this when it serves one-sided access or callbacks, and awaits nothing else.
    #[cfg(feature = "tokio")]
    pub async fn run(&self) -> Error {
        use crate::driver;
        use crate::reactor::Watcher;

        let (worker, mut watcher) = (&self.inner, Watcher::default());
        let serve =
            |_: &mut Watcher, _: &_| worker.poll().map(|()| None::<std::convert::Infallible>);
        let Err(error) =
            std::future::poll_fn(|cx| driver::poll::<M, _>(worker, &mut watcher, cx, serve)).await;
        error
    }
}

impl WakeHandle {
    /// Ends the blocking waits under way as [`Woken`](crate::ErrorKind::Woken), or the next one if
    /// there is none. Futures take no notice. Fails if the worker is gone.
    pub fn wake(&self) -> Result<(), Error> {
        // SAFETY: safe from any thread, and a stale handle gives an error.
        check(unsafe { sys::sennit_worker_wake(self.0.0) }).map(drop)
    }
}

/// The wait descriptor: only ever poll it for reading, after [`Worker::arm`].
impl<M: Mode> AsFd for Worker<M> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.descriptor()
    }
}

impl<M: Mode> Clone for Worker<M> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone() }
    }
}

impl<M: Mode> fmt::Debug for Worker<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(&self.inner.handle).finish()
    }
}

impl fmt::Debug for Portable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Portable").field(&self.0.handle).finish()
    }
}
