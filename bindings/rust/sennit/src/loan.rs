//! Buffers that are borrowed from an endpoint, and that `shm` sends without a copy.

use std::ops::{Deref, DerefMut};
use std::{fmt, ptr};

use sennit_sys as sys;

use crate::completion::Completion;
use crate::endpoint::Endpoint;
use crate::error::{Result, check};
use crate::mode::Mode;
use crate::operation::{Call, Operation};
use crate::sharing::Single;
use crate::worker_state::WorkerRef;

/// A buffer to fill and send to the endpoint that it was borrowed from. On `shm` the receiver's
/// [`Message`](crate::Message) is that very memory. Dropping it gives it back unsent.
///
/// ```
/// # fn main() -> sennit::Result<()> {
/// # let worker = sennit::Worker::new()?;
/// # let endpoint = worker.connect(&worker.address()?)?;
/// let mut loan = endpoint.loan(5)?;
/// loan.copy_from_slice(b"hello");
/// loan.send(7).wait()?;
/// assert_eq!(worker.recv(7).wait()?.data(), b"hello");
/// # Ok(()) }
/// ```
pub struct Loan<M: Mode = Single> {
    message: Box<Completion>,
    len: usize,
    worker: WorkerRef<M>,
}

impl<M: Mode> Endpoint<M> {
    /// Borrows a buffer, which holds zeros or what earlier messages left in it. The setting
    /// `loan_limit` bounds those that are not yet sent.
    pub fn loan(&self, len: usize) -> Result<Loan<M>> {
        let (mut message, mut data, size) = (ptr::null_mut(), ptr::null_mut(), len as u64);
        // SAFETY: the worker is held, and the pointers are valid for the call.
        check(unsafe { sys::sennit_endpoint_loan(self.handle.0, size, &mut message, &mut data) })
            .map_err(|error| error.on(self.handle.0))?;
        let fields = sys::sennit_completion { message, data, size, ..Default::default() };
        // SAFETY: a loan is a message with that many writable bytes, and nothing else owns it.
        let message = Box::new(unsafe { Completion::new(fields) });
        Ok(Loan { message, len, worker: self.worker.clone() })
    }
}

impl<M: Mode> Loan<M> {
    /// Shortens it, so that only its first `len` bytes are sent.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Sends it as a tagged message. The loan is gone however that ends.
    pub fn send(self, tag: u64) -> Operation<'static, (), (), M> {
        let call = Call::LoanSend { loan: self.message, size: self.len as u64, tag };
        Operation::bare(&self.worker, call, |(), _, _| ())
    }

    /// Sends it as an active message, with a header that is copied.
    pub fn send_active(self, id: u16, header: &[u8]) -> Operation<'_, (), (), M> {
        let call = Call::LoanSendActive { loan: self.message, size: self.len as u64, id, header };
        Operation::bare(&self.worker, call, |(), _, _| ())
    }
}

impl<M: Mode> Deref for Loan<M> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.message.data()[..self.len]
    }
}

impl<M: Mode> DerefMut for Loan<M> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.message.data_mut()[..self.len]
    }
}

impl<M: Mode> fmt::Debug for Loan<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").field("len", &self.len).finish()
    }
}
