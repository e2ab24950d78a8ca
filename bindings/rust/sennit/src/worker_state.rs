//! What all objects of one worker share: the worker itself, and the queue where operations end.
//!
//! A call on a worker's object is sound when it is made through a `Link`: that keeps the worker
//! alive, and confines a single-owner one to a thread. Safety comments say "linked" for this.

use std::collections::{BTreeSet, HashMap};
use std::mem::{self, MaybeUninit};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, Thread};

use sennit_sys as sys;

use crate::binding::in_callback;
use crate::error::{Error, Result, check};
use crate::ffi::{self, Deadline, Handle, sized};
use crate::ledger::{Aftermath, Ledger};
use crate::mode::Sharing;
use crate::reactor::Reactor;
use crate::record::{Record, STRIDE};
use crate::shutdown::{Shutdown, warn_of_loss};
use crate::{Context, Envelope};

const BATCH: usize = 32;
pub(crate) const EMPTY_BATCH: Batch = [MaybeUninit::uninit(); BATCH];

pub(crate) type Batch = [MaybeUninit<sys::sennit_completion>; BATCH];

#[expect(missing_debug_implementations, reason = "public only because a sealed trait names it")]
pub struct Engine<M: Sharing> {
    pub(crate) worker: Handle<sys::sennit_worker>,
    /// Where operations end.
    pub(crate) queue: Handle<sys::sennit_queue>,
    /// Where events go, if the user wants them. If not, they come to `queue` and are dropped.
    pub(crate) events: Option<Handle<sys::sennit_queue>>,
    /// Tells this worker from every other that the process has had.
    pub(crate) serial: u64,
    pub(crate) context: Context,
    pub(crate) reactor: Reactor,
    descriptor: RawFd,
    state: M::Lock<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub ledger: Ledger,
    /// The kinds and ids that have a `Binding`.
    pub bound: BTreeSet<(sys::sennit_kind, u16)>,
    /// Stream bytes that a dropped `Stream` had received and not handed out, for the next one.
    pub unread: HashMap<Handle<sys::sennit_endpoint>, Vec<u8>>,
    /// How many operations were ever let go.
    pub abandoned: u64,
    /// One thread at a time reads the queue, for all: a second could take the entry that the first
    /// sleeps for. The others park, as followers.
    reading: bool,
    followers: Vec<Thread>,
    /// How often the reader was woken, so that its followers are too.
    wakes: u64,
}

enum Turn<R> {
    Ready(R),
    Read,
    Follow { wakes: u64 },
}

impl<M: Sharing> Engine<M> {
    /// `options.mode` is single-owner only if `M` is.
    pub(crate) fn new(context: Context, options: &sys::sennit_worker_options) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        assert_eq!(M::SINGLE, options.mode == sys::SENNIT_MODE_SINGLE);
        // SAFETY: the pointers are valid for the call.
        let create =
            |out: &mut _| unsafe { sys::sennit_worker_create(context.raw(), options, out) };
        let mut engine = Self {
            worker: Handle::create(create)?,
            queue: Handle::NULL,
            events: None,
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            context,
            reactor: Reactor::default(),
            descriptor: -1,
            state: M::lock(State::default()),
        };
        let info = engine.info()?;
        engine.descriptor = info.descriptor;
        engine.queue = Handle(info.queue);
        if options.flags & sys::SENNIT_WORKER_REPORT_INBOUND != 0 {
            engine.read_on_demand(engine.queue)?;
            engine.events = Some(engine.queue);
            engine.queue = engine.create_queue()?;
        }
        Ok(engine)
    }

    pub(crate) fn create_queue(&self) -> Result<Handle<sys::sennit_queue>> {
        // SAFETY: linked.
        Handle::create(|out| unsafe { sys::sennit_queue_create(self.worker.0, out) })
    }

    /// Lets an event loop sleep while entries lie in one of this worker's queues.
    pub(crate) fn read_on_demand(&self, queue: Handle<sys::sennit_queue>) -> Result<()> {
        // SAFETY: linked.
        check(unsafe { sys::sennit_queue_set_flags(queue.0, sys::SENNIT_QUEUE_EDGE) }).map(drop)
    }

    pub(crate) fn info(&self) -> Result<sys::sennit_worker_info> {
        let mut info = sized!(sennit_worker_info);
        // SAFETY: linked, and `info` states its size.
        check(unsafe { sys::sennit_worker_query(self.worker.0, &mut info) })?;
        Ok(info)
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open until the worker is destroyed.
        unsafe { BorrowedFd::borrow_raw(self.descriptor) }
    }

    #[inline(always)]
    pub(crate) fn with<R>(&self, body: impl FnOnce(&mut State) -> R) -> R {
        M::with(&self.state, body)
    }

    /// A single-owner worker must be armed again after a call that may have given it work, which
    /// falls to the tasks that sleep on it.
    #[inline]
    pub(crate) fn stir(&self) {
        if M::SINGLE {
            self.reactor.stir();
        }
    }

    /// Checks the result of a call that may have given the worker work.
    #[inline]
    pub(crate) fn done(&self, status: i32) -> Result<u32> {
        let result = check(status);
        self.stir();
        result
    }

    /// Whether it is now right to sleep on the descriptor.
    pub(crate) fn arm(&self) -> Result<bool> {
        // SAFETY: linked.
        match unsafe { sys::sennit_worker_arm(self.worker.0) } {
            sys::SENNIT_ERR_AGAIN => Ok(false),
            status => check(status).map(|_| true),
        }
    }

    /// Whether the operation has now ended.
    pub(crate) fn cancel(&self, operation: u64) -> bool {
        // SAFETY: linked.
        let ended =
            operation != 0 && unsafe { sys::sennit_worker_cancel(self.worker.0, operation) } == 1;
        self.stir();
        ended
    }

    pub(crate) fn explain(&self, status: i32, detail: u32) -> Error {
        // SAFETY: linked, and `text` passes a buffer with its capacity.
        let text = ffi::text(|text, capacity| unsafe {
            sys::sennit_worker_explain(self.worker.0, status, detail, text, capacity)
        });
        Error::new(status, text.unwrap_or_default())
    }

    #[cold]
    pub(crate) fn failure(&self, record: &Record) -> Error {
        let fields = record.fields();
        self.explain(fields.status, fields.detail).about(Envelope::of(record, self.serial))
    }

    /// For a completion that nobody waits for.
    pub(crate) fn warn_of_loss(&self, record: &Record) {
        // SAFETY: linked.
        unsafe { warn_of_loss(self.worker, record) };
    }

    /// Progresses the worker, and files the completions that there are.
    pub(crate) fn poll(&self) -> Result<()> {
        loop {
            if self.with(|state| mem::replace(&mut state.reading, true)) {
                // SAFETY: linked.
                return self.done(unsafe { sys::sennit_worker_progress(self.worker.0) }).map(drop);
            }
            let mut batch = EMPTY_BATCH;
            // SAFETY: linked, and the batch has that much room.
            let status = unsafe {
                sys::sennit_queue_poll(self.queue.0, batch.as_mut_ptr().cast(), STRIDE, BATCH as _)
            };
            // SAFETY: the call has just filled it.
            if unsafe { self.file(&batch, status) }? < BATCH {
                return Ok(());
            }
        }
    }

    /// Waits for one batch. If that is just the success of the operation in `slot`, as it is for a
    /// lone operation, frees the slot and returns the entry, which the caller then owns. Anything
    /// else is filed.
    #[inline(always)]
    pub(crate) fn wait_directly<'b>(
        &self,
        slot: usize,
        batch: &'b mut Batch,
        deadline: Deadline,
    ) -> Result<Option<&'b sys::sennit_completion>> {
        if self.with(|state| state.ledger.is_done(slot) || mem::replace(&mut state.reading, true)) {
            return Ok(None);
        }
        let status = self.wait_for_batch(batch, deadline);
        // SAFETY: the status counts the entries that were written.
        let only = (status == 1).then(|| unsafe { batch[0].assume_init_ref() });
        if only.is_some_and(|entry| succeeds(entry, slot)) && self.with(|state| state.bypass(slot))
        {
            self.stir();
            return Ok(only);
        }
        // SAFETY: the call has just filled it.
        unsafe { self.file(batch, status) }.map(|_| None)
    }

    /// Progresses the worker until `ready` finds what it looks for.
    #[inline(never)]
    pub(crate) fn block<R>(
        &self,
        deadline: Deadline,
        mut ready: impl FnMut(&mut Ledger) -> Option<R>,
    ) -> Result<R> {
        let mut last_look = false;
        loop {
            let turn = self.with(|state| match ready(&mut state.ledger) {
                Some(found) => Some(Turn::Ready(found)),
                None if last_look => None,
                None => Some(state.join()),
            });
            let more = match turn.ok_or_else(Error::timed_out)? {
                Turn::Ready(found) => return Ok(found),
                Turn::Read => {
                    let mut batch = EMPTY_BATCH;
                    let status = self.wait_for_batch(&mut batch, deadline);
                    // SAFETY: the call has just filled it.
                    unsafe { self.file(&batch, status) }? == BATCH
                }
                Turn::Follow { wakes } => self.follow(deadline, wakes).map(|()| false)?,
            };
            last_look = !more && deadline.has_passed();
        }
    }

    #[inline(always)]
    fn wait_for_batch(&self, batch: &mut Batch, deadline: Deadline) -> i32 {
        // SAFETY: linked, and the batch has that much room.
        deadline.wait(|timeout| unsafe {
            let out = batch.as_mut_ptr().cast();
            sys::sennit_queue_wait(self.queue.0, out, STRIDE, BATCH as u32, timeout)
        })
    }

    /// Files a batch, and stops being the reader. Returns how many entries there were.
    ///
    /// # Safety
    /// `status` is the result of the call that filled `batch`, and nothing else reads the entries.
    unsafe fn file(&self, batch: &Batch, status: i32) -> Result<usize> {
        let result = check(status).map(|count| count as usize);
        let mut after = Aftermath::default();
        self.with(|state| {
            for entry in &batch[..status.max(0) as usize] {
                // SAFETY: the caller's promise.
                let record = unsafe { Record::new(entry.assume_init()) };
                if let Some(unwanted) = state.ledger.file(record, &mut after) {
                    // Under the lock, so that a new receive finds either the orphan or its message.
                    // SAFETY: linked.
                    let _ = unsafe { unwanted.put_back() };
                }
            }
            state.leave(status == sys::SENNIT_ERR_WOKEN);
        });
        self.stir();
        if after.multi_receive_changed || !after.wakers.is_empty() || !after.buffers.is_empty() {
            self.settle(after);
        }
        result
    }

    fn settle(&self, after: Aftermath) {
        if after.multi_receive_changed {
            self.reactor.wake_all();
        }
        for waker in after.wakers {
            waker.wake();
        }
        after.closes.iter().for_each(|close| self.warn_of_loss(close));
        for buffer in after.buffers {
            // SAFETY: its operation has ended.
            unsafe { buffer.free() };
        }
    }

    #[cold]
    fn follow(&self, deadline: Deadline, wakes: u64) -> Result<()> {
        // In a callback, the reader may be this very thread.
        if !in_callback() {
            deadline.left().map_or_else(thread::park, thread::park_timeout);
        }
        let this = thread::current().id();
        let woken = self.with(|state| {
            state.followers.retain(|follower| follower.id() != this);
            state.wakes != wakes
        });
        if in_callback() {
            Err(Error::invalid("a callback must not wait: detach the operation instead"))
        } else if woken {
            Err(Error::new(sys::SENNIT_ERR_WOKEN, "the worker was woken"))
        } else {
            Ok(())
        }
    }
}

/// Whether this entry is the successful end of the operation in `slot`.
#[inline]
fn succeeds(entry: &sys::sennit_completion, slot: usize) -> bool {
    entry.token == slot as u64
        && entry.status == sys::SENNIT_OK
        && u32::from(entry.kind) < sys::SENNIT_KIND_MULTI_RECV
        && u32::from(entry.flags) & sys::SENNIT_COMPLETION_MORE == 0
}

impl State {
    /// Frees the slot and stops being the reader, or does neither.
    #[inline]
    fn bypass(&mut self, slot: usize) -> bool {
        let bypassed = self.followers.is_empty() && self.ledger.bypass(slot);
        self.reading = !bypassed;
        bypassed
    }

    #[inline]
    fn join<R>(&mut self) -> Turn<R> {
        if !mem::replace(&mut self.reading, true) {
            return Turn::Read;
        }
        self.followers.push(thread::current());
        Turn::Follow { wakes: self.wakes }
    }

    #[inline]
    fn leave(&mut self, woken: bool) {
        self.reading = false;
        self.wakes += u64::from(woken);
        while let Some(follower) = self.followers.pop() {
            follower.unpark();
        }
    }
}

impl<M: Sharing> Drop for Engine<M> {
    fn drop(&mut self) {
        self.reactor.wake_all();
        let ledger = self.with(|state| mem::take(&mut state.ledger));
        let (worker, queue, _context) = (self.worker, self.queue, self.context.clone());
        let shutdown = mem::ManuallyDrop::new(Shutdown { worker, queue, ledger, _context });
        let run = move || mem::ManuallyDrop::into_inner(shutdown).run();
        if in_callback() {
            // A callback may not wait. If no thread can be made the worker leaks, which is safe.
            let _ = thread::Builder::new().name("sennit-close".into()).spawn(run);
        } else {
            run();
        }
    }
}
