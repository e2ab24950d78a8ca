//! What happens when the last object of a worker is dropped: its endpoints close gracefully, it is
//! destroyed, and any data that was given up on is reported on standard error.

use std::io::{self, Write};
use std::mem;

use sennit_sys as sys;

use crate::completion::{Completion, STRIDE};
use crate::context::Context;
use crate::error::Error;
use crate::ffi::{self, Handle, sized};
use crate::op_table::OpTable;

/// Tells the close that is posted here from the user's operations, whose tokens are slot indexes.
const CLOSE_TOKEN: u64 = u64::MAX;

/// A worker that no object refers to any more, so no other call can overlap those made here.
pub(crate) struct Shutdown {
    pub worker: Handle<sys::sennit_worker>,
    /// Where its operations end.
    pub queue: Handle<sys::sennit_queue>,
    pub operations: OpTable,
    /// Keeps the log, which the worker writes to until it is destroyed.
    pub _context: Context,
}

impl Shutdown {
    pub fn run(self) {
        self.close();
        // SAFETY: no other call overlaps this.
        match unsafe { sys::sennit_worker_destroy(self.worker.0) } {
            sys::SENNIT_OK => {}
            // It was not destroyed, as in a forked child, and may still use its buffers and its
            // log.
            sys::SENNIT_ERR_BAD_HANDLE | sys::SENNIT_ERR_INVALID => return mem::forget(self),
            status => warn(&Error::last(status)),
        }
        // SAFETY: destroying the worker gave every buffer back.
        self.operations.into_buffers().for_each(|buffer| unsafe { buffer.free() });
    }

    /// If this cannot be done, destroying the worker still waits for the sends that succeeded.
    fn close(&self) {
        let options = sized!(sennit_op_options, queue: self.queue.0);
        // SAFETY: no other call overlaps this, and `options` states its size.
        let post = || unsafe { sys::sennit_worker_close(self.worker.0, 0, &options, CLOSE_TOKEN) };
        let mut status = post();
        // A close that the user left running must end before another can be posted.
        while status == sys::SENNIT_ERR_CLOSED && self.next_close().is_some() {
            status = post();
        }
        while status == sys::SENNIT_OK && self.next_close().is_some_and(|it| it != CLOSE_TOKEN) {}
    }

    /// Waits for any close to end, reports its loss, and returns its token.
    fn next_close(&self) -> Option<u64> {
        loop {
            let mut entry = sys::sennit_completion::default();
            let forever = sys::SENNIT_FOREVER.into();
            // SAFETY: no other call overlaps this, and there is room for one entry.
            match unsafe { sys::sennit_queue_wait(self.queue.0, &mut entry, STRIDE, 1, forever) } {
                1 => {}
                sys::SENNIT_ERR_WOKEN | sys::SENNIT_ERR_INTERRUPTED => continue,
                _ => return None,
            }
            // SAFETY: the library has just written it.
            let completion = unsafe { Completion::new(entry) };
            if completion.kind() == sys::SENNIT_KIND_CLOSE {
                // SAFETY: no other call overlaps this.
                unsafe { warn_of_loss(self.worker, &completion) };
                return Some(entry.token);
            }
        }
    }
}

/// Reports a completion that nobody waits for, if it is that of a close that gave up on data.
///
/// # Safety
/// The call keeps to the thread rule of `worker`.
pub(crate) unsafe fn warn_of_loss(worker: Handle<sys::sennit_worker>, completion: &Completion) {
    let sys::sennit_completion { status, detail, size, token, .. } = *completion.fields();
    // An endpoint's close also fails if only the peer's answer is missing, which loses nothing.
    let has_loss = status < 0 && (size > 0 || token == CLOSE_TOKEN);
    if completion.kind() == sys::SENNIT_KIND_CLOSE && has_loss {
        // SAFETY: the caller's promise, and `text` passes a buffer with its capacity.
        let text = ffi::text(|text, capacity| unsafe {
            sys::sennit_worker_explain(worker.0, status, detail, text, capacity)
        });
        warn(&Error::new(status, text.unwrap_or_default()));
    }
}

/// `eprintln!` panics if it cannot write, and this may run during a panic.
fn warn(loss: &Error) {
    let _ = writeln!(io::stderr(), "sennit: {loss}");
}
