//! A queue of the library's that is read only on demand, so that what waits in it still counts
//! against the worker's budgets and slows its senders.

use std::fmt;

use sennit_sys as sys;

use crate::binding::Binding;
use crate::completion::{Completion, STRIDE};
use crate::error::{Error, Result, check};
use crate::ffi::{Deadline, Handle};
use crate::mode::Mode;
use crate::next::{Next, Source};
use crate::sharing::Single;
use crate::worker_state::WorkerRef;

/// Makes an item of an entry, or passes it over.
pub(crate) type Decode<T, M> = fn(Completion, &WorkerRef<M>) -> Option<T>;

/// Where active messages, notifications, connection requests or events wait, in order of arrival.
///
/// Messages that wait here count against the worker's budgets, so a slow reader slows the senders.
/// A sender with very many waiting takes turns with the others.
/// When the inbox is dropped, they are held for the next inbox or callback with their id.
pub struct Inbox<T, M: Mode = Single> {
    pub(crate) binding: Option<Binding<M>>,
    pub(crate) queue: Handle<sys::sennit_queue>,
    decode: Decode<T, M>,
    /// Its entries are read one at a time, so that none overtakes one that is to come again.
    pub(crate) prefetches: bool,
    pub(crate) worker: WorkerRef<M>,
}

impl<T, M: Mode> Inbox<T, M> {
    pub(crate) fn new(worker: &WorkerRef<M>, decode: Decode<T, M>) -> Result<Self> {
        Self::over(worker, worker.create_queue()?, decode)
    }

    /// `queue` belongs to this worker.
    pub(crate) fn over(
        worker: &WorkerRef<M>,
        queue: Handle<sys::sennit_queue>,
        decode: Decode<T, M>,
    ) -> Result<Self> {
        let inbox =
            Self { binding: None, queue, decode, prefetches: false, worker: worker.clone() };
        worker.read_on_demand(queue).map(|()| inbox)
    }

    /// The next item: a `T`.
    pub fn recv(&self) -> Next<'_, Self> {
        Next::new(self, 0)
    }

    /// Progresses the worker without blocking, and takes up to `limit` of the items that have come.
    pub fn take(&self, limit: usize) -> Result<Vec<T>> {
        self.worker.poll()?;
        let mut items = Vec::new();
        let mut batch = [sys::sennit_completion::default(); 32];
        while items.len() < limit {
            let room = if self.prefetches { 1 } else { batch.len().min(limit - items.len()) };
            // SAFETY: the worker is held, and `batch` has that much room.
            let count = self.worker.done(unsafe {
                sys::sennit_queue_poll(self.queue.0, batch.as_mut_ptr(), STRIDE, room as u32)
            })? as usize;
            items.extend(batch[..count].iter().filter_map(|&entry| {
                // SAFETY: the library wrote this many, and each is read once.
                (self.decode)(unsafe { Completion::new(entry) }, &self.worker)
            }));
            if count == 0 {
                break;
            }
        }
        Ok(items)
    }

    /// A worker that reports events holds no notifications, so unread ones become events, like any
    /// whose id is not bound.
    fn move_entries(&self, events: Handle<sys::sennit_queue>) {
        let mut entry = sys::sennit_completion::default();
        // SAFETY: the worker is held, there is room for one entry, and a notification owns no
        // message.
        unsafe {
            while sys::sennit_queue_poll(self.queue.0, &mut entry, STRIDE, 1) == 1 {
                sys::sennit_queue_add(events.0, &entry, STRIDE);
            }
        }
        self.worker.wake_tasks();
    }

    /// Reads entries with `call`, one at a time, until there is an item or no entry.
    fn read(&self, call: impl Fn(&mut sys::sennit_completion) -> i32) -> Result<Option<T>> {
        // A program that only reads an inbox must still have its detached buffers freed.
        if !self.worker.reactor.is_driven() {
            self.worker.poll()?;
        }
        loop {
            let mut entry = sys::sennit_completion::default();
            // SAFETY: the library has just written it.
            let completion = check(call(&mut entry))
                .map(|n| (n == 1).then(|| unsafe { Completion::new(entry) }));
            self.worker.wake_tasks();
            let Some(completion) = completion? else { return Ok(None) };
            if let Some(item) = (self.decode)(completion, &self.worker) {
                return Ok(Some(item));
            }
        }
    }
}

impl<T, M: Mode> Source<'_> for Inbox<T, M> {
    type Item = T;
    type Mode = M;

    fn worker(&self) -> &WorkerRef<M> {
        &self.worker
    }

    fn attempt(&self, _: u64) -> Result<Option<T>> {
        // SAFETY: the worker is held, and there is room for one entry.
        self.read(|out| unsafe { sys::sennit_queue_poll(self.queue.0, out, STRIDE, 1) })
    }

    fn block(&self, _: u64, deadline: Deadline) -> Result<T> {
        let item = self.read(|out| {
            // SAFETY: the worker is held, and there is room for one entry.
            deadline.wait(|ns| unsafe { sys::sennit_queue_wait(self.queue.0, out, STRIDE, 1, ns) })
        });
        item?.ok_or_else(Error::timed_out)
    }
}

impl<T, M: Mode> Drop for Inbox<T, M> {
    fn drop(&mut self) {
        if let Some(events) = self.worker.events {
            if events == self.queue {
                return;
            }
            if self.binding.take_if(|it| it.kind() == sys::SENNIT_KIND_NOTIFICATION).is_some() {
                self.move_entries(events);
            }
        }
        // SAFETY: safe from any thread.
        unsafe { sys::sennit_queue_release(self.queue.0) };
        // Only now, or a later arrival could reach the next inbox ahead of those in this one.
        self.binding = None;
    }
}

impl<T, M: Mode> fmt::Debug for Inbox<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inbox").field(&self.queue).finish()
    }
}
