//! Active messages and notifications, which go by id to an inbox or a callback.

use sennit_sys as sys;

use crate::binding::Binding;
use crate::buffer::Buffer;
use crate::checked;
use crate::completion::Completion;
use crate::counter::Counter;
use crate::endpoint::Endpoint;
use crate::envelope::Envelope;
use crate::error::Result;
use crate::ffi::{length32, sized};
use crate::inbox::{Decode, Inbox};
use crate::message::{Arrival, Message};
use crate::mode::{Mode, Runs};
use crate::operation::{Call, Operation};
use crate::worker::Worker;
use crate::worker_state::WorkerRef;

impl<M: Mode> Endpoint<M> {
    /// Sends an active message, and ends with the buffer. The header, of up to
    /// [`max_header`](crate::WorkerInfo::max_header) bytes, is copied. The peer holds the message
    /// until it has an [inbox](Worker::inbox) or a [callback](Worker::on_active) for the id.
    pub fn send_active<'a, B: Buffer>(
        &'a self,
        id: u16,
        header: &'a [u8],
        data: B,
    ) -> Operation<'a, B, B, M> {
        Operation::reading(&self.worker, Call::ActiveSend { to: self.handle, id, header }, data)
    }

    /// The same as a copy, now: see [`inject`](Self::inject).
    pub fn inject_active(&self, id: u16, header: &[u8], data: &[u8]) -> Result<()> {
        let (length, header) = (length32(header), header.as_ptr().cast());
        let (size, data) = (data.len() as u64, data.as_ptr().cast());
        // SAFETY: the worker is held, and an inject keeps no pointer.
        self.inject_by(|options| unsafe {
            sys::sennit_am_send(self.handle.0, id.into(), header, length, data, size, options, 0)
        })
    }
}

impl<M: Mode> Worker<M> {
    /// Collects the active messages with this id, for as long as the inbox lives. Those that came
    /// before it was made are the first.
    ///
    /// ```
    /// # fn main() -> sennit::Result<()> {
    /// # let worker = sennit::Worker::new()?;
    /// # let endpoint = worker.connect(&worker.address()?)?;
    /// let inbox = worker.inbox(3)?;
    /// endpoint.send_active(3, b"store", vec![9; 1 << 20]).detach()?;
    /// let arrival = inbox.recv().wait()?;
    /// assert_eq!(arrival.header(), b"store");
    /// assert_eq!(arrival.fetch().wait()?.data().len(), 1 << 20);
    /// # Ok(()) }
    /// ```
    pub fn inbox(&self, id: u16) -> Result<Inbox<Arrival<M>, M>> {
        self.collect(sys::SENNIT_KIND_AM, id, |completion, worker| {
            Some(Arrival::new(completion, worker))
        })
    }

    /// The same, but gives each message only once its payload is here, and each endpoint's in order.
    /// A loop over it never waits for one peer while another's message is whole, as a loop that
    /// [fetches](Arrival::fetch) would. A message past the setting `message_limit` is declined, and
    /// the log says so.
    pub fn whole_inbox(&self, id: u16) -> Result<Inbox<Message<M>, M>> {
        let mut inbox = self.collect(sys::SENNIT_KIND_AM, id, |completion, worker| {
            if !completion.has(sys::SENNIT_COMPLETION_RENDEZVOUS) {
                return Some(Message::new(completion, worker));
            }
            // SAFETY: the worker is held, and the call takes the message if it succeeds.
            let _ = unsafe { completion.consume(|it| sys::sennit_message_prefetch(it)) };
            worker.wake_tasks();
            None
        })?;
        inbox.prefetches = true;
        Ok(inbox)
    }

    /// Calls `callback` with each active message with this id, for as long as the binding lives.
    /// It runs on the thread that progresses the worker, and may post operations but not wait.
    ///
    /// ```
    /// # fn main() -> sennit::Result<()> {
    /// # let worker = sennit::Worker::new()?;
    /// # let endpoint = worker.connect(&worker.address()?)?;
    /// let _greeter = worker.on_active(3, |arrival| {
    ///     let reply = [b"hello, ", arrival.header()].concat();
    ///     arrival.source().unwrap().send(7, reply).detach().unwrap();
    /// })?;
    /// endpoint.send_active(3, b"world", b"").wait()?;
    /// assert_eq!(worker.recv(7).wait()?.data(), b"hello, world");
    /// # Ok(()) }
    /// ```
    pub fn on_active<F>(&self, id: u16, callback: F) -> Result<Binding<M>>
    where
        F: FnMut(Arrival<M>) + 'static,
        M: Runs<F>,
    {
        Binding::with_callback(&self.inner, sys::SENNIT_KIND_AM, id, Arrival::new, callback)
    }

    /// Collects the [notifications](Operation::notify) with this id, for as long as the inbox
    /// lives. Those that came before it was made are the first, unless the worker
    /// [reports events](crate::WorkerBuilder::report_events).
    pub fn notifications(&self, id: u16) -> Result<Inbox<Envelope, M>> {
        let kind = sys::SENNIT_KIND_NOTIFICATION;
        self.collect(kind, id, |completion, worker| Some(completion.envelope(worker.serial)))
    }

    /// Calls `callback` with each notification with this id. See [`on_active`](Self::on_active).
    pub fn on_notification<F>(&self, id: u16, callback: F) -> Result<Binding<M>>
    where
        F: FnMut(Envelope) + 'static,
        M: Runs<F>,
    {
        let kind = sys::SENNIT_KIND_NOTIFICATION;
        let decode =
            |completion: Completion, worker: &WorkerRef<M>| completion.envelope(worker.serial);
        Binding::with_callback(&self.inner, kind, id, decode, callback)
    }

    /// Steps `counter` at each notification with this id, for as long as the binding lives.
    pub fn count_notifications(&self, id: u16, counter: &Counter<M>) -> Result<Binding<M>> {
        checked::same_worker("the counter", counter.worker.serial, self.inner.serial)?;
        let options = sized!(sennit_binding_options,
            flags: sys::SENNIT_OP_COUNTER_ONLY,
            counter: counter.handle.0,
        );
        Binding::new(&self.inner, sys::SENNIT_KIND_NOTIFICATION, id, &options)
    }

    /// Drops the active messages with this id, held ones too, for as long as the binding lives. A
    /// send that waits for one to be delivered fails as [`Declined`](crate::ErrorKind::Declined).
    pub fn discard_active(&self, id: u16) -> Result<Binding<M>> {
        self.discard(sys::SENNIT_KIND_AM, id)
    }

    /// Drops the notifications with this id, held ones too, for as long as the binding lives.
    pub fn discard_notifications(&self, id: u16) -> Result<Binding<M>> {
        self.discard(sys::SENNIT_KIND_NOTIFICATION, id)
    }

    fn discard(&self, kind: u32, id: u16) -> Result<Binding<M>> {
        let options = sized!(sennit_binding_options, flags: sys::SENNIT_OP_DISCARD);
        Binding::new(&self.inner, kind, id, &options)
    }

    fn collect<T>(&self, kind: u32, id: u16, decode: Decode<T, M>) -> Result<Inbox<T, M>> {
        let mut inbox = Inbox::new(&self.inner, decode)?;
        let options = sized!(sennit_binding_options, queue: inbox.queue.0);
        inbox.binding = Some(Binding::new(&self.inner, kind, id, &options)?);
        Ok(inbox)
    }
}
