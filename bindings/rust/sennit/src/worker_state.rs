//! What all objects of one worker share: the C worker, and the queue where its operations end.
//!
//! A call on a worker's object is sound when the caller holds a `WorkerRef`. That keeps the worker
//! alive, and confines a single-owner one to a thread. Safety comments say "the worker is held".

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::mem::{self, MaybeUninit};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, Thread};

use sennit_sys as sys;

use crate::checked;
use crate::completion::{Completion, STRIDE};
use crate::context::Context;
use crate::error::{Error, Result, check};
use crate::ffi::{self, Deadline, Handle, sized};
use crate::op_table::{Deferred, OpTable};
use crate::reactor::Reactor;
use crate::sharing::Sharing;
use crate::shutdown::{Shutdown, warn_of_loss};

const BATCH: usize = 32;
pub(crate) const EMPTY_BATCH: Batch = [MaybeUninit::uninit(); BATCH];

pub(crate) type Batch = [MaybeUninit<sys::sennit_completion>; BATCH];

/// Keeps a worker alive.
pub(crate) type WorkerRef<M> = <M as Sharing>::Strong<WorkerState<M>>;

thread_local! {
    /// Whether this thread is in a callback of any worker, where it must not wait.
    pub(crate) static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

fn in_callback() -> bool {
    IN_CALLBACK.get()
}

#[expect(missing_debug_implementations, reason = "public only because a sealed trait names it")]
pub struct WorkerState<M: Sharing> {
    pub(crate) handle: Handle<sys::sennit_worker>,
    /// Where operations end.
    pub(crate) queue: Handle<sys::sennit_queue>,
    /// Where events go, if the user wants them. If not, they come to `queue` and are dropped.
    pub(crate) events: Option<Handle<sys::sennit_queue>>,
    /// Tells this worker from every other that the process has had.
    pub(crate) serial: u64,
    pub(crate) context: Context,
    pub(crate) reactor: Reactor,
    descriptor: RawFd,
    state: M::Lock<Locked>,
}

/// The part that is behind the lock.
#[derive(Default)]
pub(crate) struct Locked {
    pub operations: OpTable,
    /// The kinds and ids that have a `Binding`.
    pub bound: BTreeSet<(sys::sennit_kind, u16)>,
    /// Stream bytes that a dropped `Stream` had received and not handed out, for the next one.
    pub unread: HashMap<Handle<sys::sennit_endpoint>, Vec<u8>>,
    /// How many operations were ever detached or dropped.
    pub abandoned: u64,
    /// Whether a thread is reading the queue. Only one does, and stores the completions of all,
    /// since a second could take the entry that the first sleeps for. The others park as followers.
    reading: bool,
    followers: Vec<Thread>,
    /// How often a `WakeHandle` has ended the reader's wait. A change tells followers to end
    /// theirs.
    wakes: u64,
}

/// What a blocked thread does next.
enum Turn<R> {
    Ready(R),
    Read,
    Follow { wakes: u64 },
}

impl<M: Sharing> WorkerState<M> {
    /// `options.mode` is single-owner only if `M` is.
    pub(crate) fn new(context: Context, options: &sys::sennit_worker_options) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        assert_eq!(M::SINGLE, options.mode == sys::SENNIT_MODE_SINGLE);
        // SAFETY: the pointers are valid for the call.
        let create =
            |out: &mut _| unsafe { sys::sennit_worker_create(context.raw(), options, out) };
        let mut this = Self {
            handle: checked::handle(create)?,
            queue: Handle::NULL,
            events: None,
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            context,
            reactor: Reactor::default(),
            descriptor: -1,
            state: M::lock(Locked::default()),
        };
        let info = this.info()?;
        this.descriptor = info.descriptor;
        this.queue = Handle(info.queue);
        if options.flags & sys::SENNIT_WORKER_REPORT_INBOUND != 0 {
            this.read_on_demand(this.queue)?;
            this.events = Some(this.queue);
            this.queue = this.create_queue()?;
        }
        Ok(this)
    }

    pub(crate) fn create_queue(&self) -> Result<Handle<sys::sennit_queue>> {
        // SAFETY: the worker is held.
        checked::handle(|out| unsafe { sys::sennit_queue_create(self.handle.0, out) })
    }

    /// Lets an event loop sleep while entries lie in one of this worker's queues.
    pub(crate) fn read_on_demand(&self, queue: Handle<sys::sennit_queue>) -> Result<()> {
        const FLAGS: u32 = sys::SENNIT_QUEUE_EDGE | sys::SENNIT_QUEUE_FAIR;
        // SAFETY: the worker is held.
        check(unsafe { sys::sennit_queue_set_flags(queue.0, FLAGS) }).map(drop)
    }

    pub(crate) fn info(&self) -> Result<sys::sennit_worker_info> {
        let mut info = sized!(sennit_worker_info);
        // SAFETY: the worker is held, and `info` states its size.
        check(unsafe { sys::sennit_worker_query(self.handle.0, &mut info) })?;
        Ok(info)
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open until the worker is destroyed.
        unsafe { BorrowedFd::borrow_raw(self.descriptor) }
    }

    #[inline(always)]
    pub(crate) fn with<R>(&self, body: impl FnOnce(&mut Locked) -> R) -> R {
        M::with(&self.state, body)
    }

    /// Follows any call that may have given the worker work. A single-owner worker must then be
    /// armed again, and the tasks that sleep on it do that when they are woken.
    #[inline]
    pub(crate) fn wake_tasks(&self) {
        if M::SINGLE {
            self.reactor.wake_tasks();
        }
    }

    /// Checks the result of a call that may have given the worker work.
    #[inline]
    pub(crate) fn done(&self, status: i32) -> Result<u32> {
        let result = check(status);
        self.wake_tasks();
        result
    }

    /// Whether it is now right to sleep on the descriptor.
    pub(crate) fn arm(&self) -> Result<bool> {
        // SAFETY: the worker is held.
        match unsafe { sys::sennit_worker_arm(self.handle.0) } {
            sys::SENNIT_ERR_AGAIN => Ok(false),
            status => check(status).map(|_| true),
        }
    }

    /// Whether the operation has now ended.
    pub(crate) fn cancel(&self, operation: u64) -> bool {
        // SAFETY: the worker is held.
        let ended =
            operation != 0 && unsafe { sys::sennit_worker_cancel(self.handle.0, operation) } == 1;
        self.wake_tasks();
        ended
    }

    /// The same for a tagged receive, whose message then goes back to matching.
    pub(crate) fn abandon_receive(&self, operation: u64) -> bool {
        // SAFETY: the worker is held.
        let status = unsafe { sys::sennit_tag_abandon(self.handle.0, operation) };
        self.done(status).is_ok_and(|ended| ended == 1)
    }

    pub(crate) fn drop_leftovers(&self, from: *mut sys::sennit_endpoint) -> Result<usize> {
        // SAFETY: the worker is held, and the library checks the endpoint's handle.
        let status = unsafe { sys::sennit_worker_drop_leftovers(self.handle.0, from) };
        self.done(status).map(|count| count as usize)
    }

    pub(crate) fn explain(&self, status: i32, detail: u32) -> Error {
        // SAFETY: the worker is held, and `text` passes a buffer with its capacity.
        let text = ffi::text(|text, capacity| unsafe {
            sys::sennit_worker_explain(self.handle.0, status, detail, text, capacity)
        });
        Error::new(status, text.unwrap_or_default())
    }

    #[cold]
    pub(crate) fn failure(&self, completion: &Completion) -> Error {
        let fields = completion.fields();
        let error = self.explain(fields.status, fields.detail);
        error.on(fields.source).about(completion.envelope(self.serial))
    }

    /// For a completion that nobody waits for.
    pub(crate) fn warn_of_loss(&self, completion: &Completion) {
        // SAFETY: the worker is held.
        unsafe { warn_of_loss(self.handle, completion) };
    }

    /// Progresses the worker, and stores every completion that is ready.
    pub(crate) fn poll(&self) -> Result<()> {
        let mut left = None;
        loop {
            if self.with(|state| mem::replace(&mut state.reading, true)) {
                // SAFETY: the worker is held.
                return self.done(unsafe { sys::sennit_worker_progress(self.handle.0) }).map(drop);
            }
            let mut batch = EMPTY_BATCH;
            // SAFETY: the worker is held, and the batch has that much room.
            let status = unsafe {
                sys::sennit_queue_poll(self.queue.0, batch.as_mut_ptr().cast(), STRIDE, BATCH as _)
            };
            // SAFETY: the call has just filled it.
            if unsafe { self.store(&batch, status) }? < BATCH {
                return Ok(());
            }
            // Other threads can refill the queue for ever, which must not starve this one's tasks.
            let left = left.get_or_insert_with(|| self.with(|state| state.operations.most_ready()));
            *left = left.saturating_sub(BATCH);
            if *left == 0 {
                return Ok(());
            }
        }
    }

    /// Waits for one batch. If that is just the success of the operation in `slot`, as it is for a
    /// lone operation, frees the slot and returns the entry, which the caller then owns. Anything
    /// else is stored in the table.
    #[inline(always)]
    pub(crate) fn wait_directly<'b>(
        &self,
        slot: usize,
        batch: &'b mut Batch,
        deadline: Deadline,
    ) -> Result<Option<&'b sys::sennit_completion>> {
        if self
            .with(|state| state.operations.is_done(slot) || mem::replace(&mut state.reading, true))
        {
            return Ok(None);
        }
        let status = self.wait_for_batch(batch, deadline);
        // SAFETY: the status counts the entries that were written.
        let only = (status == 1).then(|| unsafe { batch[0].assume_init_ref() });
        if only.is_some_and(|entry| succeeds(entry, slot)) && self.with(|state| state.bypass(slot))
        {
            self.wake_tasks();
            return Ok(only);
        }
        // SAFETY: the call has just filled it.
        unsafe { self.store(batch, status) }.map(|_| None)
    }

    /// Progresses the worker until `ready` finds what it looks for.
    #[inline(never)]
    pub(crate) fn block<R>(
        &self,
        deadline: Deadline,
        mut ready: impl FnMut(&mut OpTable) -> Option<R>,
    ) -> Result<R> {
        let mut last_look = false;
        loop {
            let turn = self.with(|state| match ready(&mut state.operations) {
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
                    unsafe { self.store(&batch, status) }? == BATCH
                }
                Turn::Follow { wakes } => self.follow(deadline, wakes).map(|()| false)?,
            };
            last_look = !more && deadline.has_passed();
        }
    }

    #[inline(always)]
    fn wait_for_batch(&self, batch: &mut Batch, deadline: Deadline) -> i32 {
        // SAFETY: the worker is held, and the batch has that much room.
        deadline.wait(|timeout| unsafe {
            let out = batch.as_mut_ptr().cast();
            sys::sennit_queue_wait(self.queue.0, out, STRIDE, BATCH as u32, timeout)
        })
    }

    /// Stores a batch in the table, and stops being the reader. Returns how many entries there
    /// were.
    ///
    /// # Safety
    /// `status` is the result of the call that filled `batch`, and nothing else reads the entries.
    unsafe fn store(&self, batch: &Batch, status: i32) -> Result<usize> {
        let result = check(status).map(|count| count as usize);
        let mut after = Deferred::default();
        self.with(|state| {
            for entry in &batch[..status.max(0) as usize] {
                // SAFETY: the caller's promise.
                let completion = unsafe { Completion::new(entry.assume_init()) };
                if let Some(unwanted) = state.operations.store(completion, &mut after) {
                    // Under the lock, so that a new receive finds either the orphan or its message.
                    // SAFETY: the worker is held.
                    let _ = unsafe { unwanted.put_back() };
                }
            }
            state.leave(status == sys::SENNIT_ERR_WOKEN);
        });
        self.wake_tasks();
        if after.multi_receive_changed || !after.wakers.is_empty() || !after.buffers.is_empty() {
            self.run_deferred(after);
        }
        result
    }

    fn run_deferred(&self, after: Deferred) {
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
        && (u32::from(entry.kind) < sys::SENNIT_KIND_MULTI_RECV
            || u32::from(entry.kind) == sys::SENNIT_KIND_CALL)
        && u32::from(entry.flags) & sys::SENNIT_COMPLETION_MORE == 0
}

impl Locked {
    /// Frees the slot and stops being the reader, or does neither.
    #[inline]
    fn bypass(&mut self, slot: usize) -> bool {
        let bypassed = self.followers.is_empty() && self.operations.bypass(slot);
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

impl<M: Sharing> Drop for WorkerState<M> {
    fn drop(&mut self) {
        self.reactor.wake_all();
        let operations = self.with(|state| mem::take(&mut state.operations));
        let (worker, queue, _context) = (self.handle, self.queue, self.context.clone());
        let shutdown = mem::ManuallyDrop::new(Shutdown { worker, queue, operations, _context });
        let run = move || mem::ManuallyDrop::into_inner(shutdown).run();
        if in_callback() {
            // A callback may not wait. If no thread can be made the worker leaks, which is safe.
            let _ = thread::Builder::new().name("sennit-close".into()).spawn(run);
        } else {
            run();
        }
    }
}
