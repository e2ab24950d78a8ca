//! Request and reply.

use std::ffi::CString;

use sennit_sys as sys;

use crate::buffer::{Buffer, BufferMut};
use crate::endpoint::Endpoint;
use crate::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::ffi::Handle;
use crate::message::{Arrival, Message, with_envelope};
use crate::mode::Mode;
use crate::operation::{Call, Operation};

impl<M: Mode> Endpoint<M> {
    /// Sends a request to the peer's [inbox](crate::Worker::inbox) or callback with this id, and
    /// ends with the reply.
    ///
    /// It fails as [`CallFailed`](ErrorKind::CallFailed) if the peer answers with
    /// [`fail`](Message::fail), and as [`Declined`](ErrorKind::Declined) if it drops the request.
    /// A call that times out or is dropped frees both sides, though it may have been served.
    ///
    /// ```
    /// # fn main() -> sennit::Result<()> {
    /// # let worker = sennit::Worker::new()?;
    /// # let endpoint = worker.connect(&worker.address()?)?;
    /// let inbox = worker.inbox(1)?;
    /// let call = endpoint.call(1, "ping").post();
    ///
    /// let request = inbox.recv().wait()?.fetch().wait()?;
    /// request.reply(request.data().to_ascii_uppercase())?;
    ///
    /// assert_eq!(call.wait_timeout(std::time::Duration::from_secs(5))?.data(), b"PING");
    /// # Ok(()) }
    /// ```
    pub fn call<B: Buffer>(&self, id: u16, data: B) -> Operation<'_, Message<M>, B, M> {
        self.call_with_header(id, &[], data)
    }

    /// The same with a header, which is copied. See [`send_active`](Self::send_active).
    pub fn call_with_header<'a, B: Buffer>(
        &'a self,
        id: u16,
        header: &'a [u8],
        data: B,
    ) -> Operation<'a, Message<M>, B, M> {
        let call = Call::Request { to: self.handle, id, header };
        Operation::new(
            &self.worker,
            call,
            data,
            |data| data.span(),
            |_, completion, worker| Message::new(completion, worker),
        )
    }
}

/// A caller that has given up or gone is no fault of the server's.
fn unless_caller_is_gone(error: Error) -> Result<()> {
    match error.kind() {
        ErrorKind::Invalid | ErrorKind::BadHandle | ErrorKind::NoMemory => Err(error),
        _ => Ok(()),
    }
}

impl<M: Mode> Message<M> {
    /// Whether it came by [`Endpoint::call`], and so takes one answer. If it is dropped with none,
    /// the call fails as [`Declined`](ErrorKind::Declined).
    pub fn is_call(&self) -> bool {
        self.completion.has(sys::SENNIT_COMPLETION_CALL)
    }

    /// Answers a call. The caller cannot hold this up or make it fail: what cannot leave at once
    /// goes on as the worker progresses, and is dropped if the caller has given up or gone.
    /// On Tokio, replies in quick succession may wait for the runtime's next turn.
    pub fn reply<B: Buffer>(&self, data: B) -> Result<()> {
        // A task is about to progress the worker, so the reply may wait to share a write.
        let more = if self.worker.reactor.is_driven() { sys::SENNIT_OP_MORE } else { 0 };
        self.send_reply(data)
            .flag(more)
            .detach()
            .or_else(|error| unless_caller_is_gone(error.into()))
    }

    /// The same as an operation, which ends with the buffer. A large one ends only when the caller
    /// has taken it, and fails if that has given up or gone.
    pub fn send_reply<B: Buffer>(&self, data: B) -> Operation<'_, B, B, M> {
        Operation::reading(&self.worker, Call::Reply(self.handle()), data)
    }

    /// Answers a call with an error, whose [code](Error::code) and text the caller gets. The text is
    /// cut to 480 bytes. Otherwise it is [`reply`](Self::reply).
    pub fn fail(&self, code: u64, text: &str) -> Result<()> {
        let text = CString::new(text.replace('\0', "\\x00")).unwrap_or_default();
        // SAFETY: the worker is held, and the text is copied.
        let status = unsafe { sys::sennit_call_fail(self.handle().0, code, text.as_ptr()) };
        self.worker.done(status).map(drop).or_else(unless_caller_is_gone)
    }

    fn handle(&self) -> Handle<sys::sennit_message> {
        Handle(self.completion.fields().message)
    }
}

impl<M: Mode> Arrival<M> {
    /// See [`Message::is_call`]. What [`fetch`](Self::fetch) gives is then a call too.
    pub fn is_call(&self) -> bool {
        self.0.is_call()
    }

    /// See [`Message::reply`]. A payload that has not been fetched is passed up.
    pub fn reply<B: Buffer>(&self, data: B) -> Result<()> {
        self.0.reply(data)
    }

    /// See [`Message::fail`]. A payload that has not been fetched is passed up.
    pub fn fail(&self, code: u64, text: &str) -> Result<()> {
        self.0.fail(code, text)
    }

    /// As [`fetch_into`](Self::fetch_into), but it keeps the arrival, so that a call can still be
    /// answered.
    pub fn read_into<B: BufferMut>(&self, buffer: B) -> Operation<'_, (B, Envelope), B, M> {
        let call = Call::MessageRead(self.0.handle());
        Operation::writing(&self.0.worker, call, buffer, with_envelope::<B, M>)
            .flag(sys::SENNIT_OP_KEEP)
    }
}
