//! Connecting by host and port.

use std::fmt;

use sennit_sys as sys;

use crate::checked;
use crate::completion::Completion;
use crate::endpoint::{Endpoint, EndpointOptions};
use crate::error::{Error, Result};
use crate::ffi::{self, Handle, sized};
use crate::inbox::Inbox;
use crate::mode::Mode;
use crate::next::Next;
use crate::sharing::Single;
use crate::worker::Worker;
use crate::worker_state::WorkerRef;

/// A host and port that yields connection requests. Dropping it frees the port, and rejects the
/// requests that wait in it.
///
/// ```
/// # fn main() -> sennit::Result<()> {
/// let (server, client) = (sennit::Worker::new()?, sennit::Worker::threaded()?);
/// let listener = server.listen("127.0.0.1", 0)?;
/// let to_server = client.dial("127.0.0.1", listener.port())?;
/// to_server.send(7, "hello").detach()?;
///
/// let _to_client = listener.request().wait()?.accept()?;
/// assert_eq!(server.recv(7).wait()?.data(), b"hello");
/// # Ok(()) }
/// ```
pub struct Listener<M: Mode = Single> {
    handle: Handle<sys::sennit_listener>,
    host: String,
    port: u16,
    pub(crate) requests: Inbox<Request<M>, M>,
}

/// A client that asks to connect. Dropping it rejects the client.
pub struct Request<M: Mode = Single> {
    completion: Completion,
    peer: String,
    worker: WorkerRef<M>,
}

impl<M: Mode> Worker<M> {
    /// Listens on exactly `host`: `0.0.0.0` is every IPv4 address, `::` every IPv6 address, and the
    /// empty string both. Port 0 picks a free one.
    pub fn listen(&self, host: &str, port: u16) -> Result<Listener<M>> {
        let (worker, host) = (self.inner.handle, checked::c_string("the host", host)?);
        let requests = Inbox::new(&self.inner, Request::decode)?;
        let options = sized!(sennit_listener_options, queue: requests.queue.0);
        // SAFETY: the worker is held, and the pointers are valid for the call.
        let handle = checked::handle(|out| unsafe {
            sys::sennit_listener_create(worker.0, host.as_ptr(), port.into(), &options, out)
        })?;
        let mut listener = Listener { handle, host: String::new(), port, requests };
        let mut info = sized!(sennit_listener_info);
        // SAFETY: the worker is held, and `info` states its size.
        self.inner.done(unsafe { sys::sennit_listener_query(handle.0, &mut info) })?;
        (listener.host, listener.port) = (ffi::array_string(&info.host), info.port as u16);
        Ok(listener)
    }
}

impl<M: Mode> Listener<M> {
    /// The numeric address that was bound.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port that was bound.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The next client: a [`Request`].
    pub fn request(&self) -> Next<'_, Inbox<Request<M>, M>> {
        self.requests.recv()
    }
}

impl<M: Mode> Request<M> {
    fn decode(completion: Completion, worker: &WorkerRef<M>) -> Option<Self> {
        // SAFETY: the header of a request is terminated text.
        let peer = unsafe { ffi::string(completion.fields().header.cast()) };
        Some(Self { completion, peer, worker: worker.clone() })
    }

    /// The client's `host:port`.
    pub fn peer(&self) -> &str {
        &self.peer
    }

    /// The name in the client's certificate. Empty without the setting `tls_client_auth`.
    pub fn verified_name(&self) -> Result<String> {
        let request = self.completion.fields().message;
        // SAFETY: the worker is held, and `text` passes a buffer with its capacity.
        let name = ffi::text(|text, capacity| unsafe {
            sys::sennit_listener_verified_name(request, text, capacity)
        });
        name.map_err(Error::last)
    }

    /// The client's [private data](EndpointOptions::private_data).
    pub fn private_data(&self) -> &[u8] {
        self.completion.data()
    }

    /// Accepts the client. If it has gone, this still succeeds and the endpoint fails.
    pub fn accept(self) -> Result<Endpoint<M>> {
        self.accept_with(EndpointOptions::new())
    }

    /// The same, with options.
    pub fn accept_with(self, options: EndpointOptions) -> Result<Endpoint<M>> {
        let Self { completion, worker, .. } = self;
        let mut handle = Handle::NULL;
        // SAFETY: the worker is held, and the pointers are valid for the call.
        completion.consume(|request| unsafe {
            sys::sennit_listener_accept(request, &options.raw(), &mut handle.0)
        })?;
        Ok(Endpoint::own(&worker, handle))
    }

    /// Rejects the client, which can read these bytes as [`Endpoint::private_data`].
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        let (size, data) = (ffi::length32(private_data), private_data.as_ptr().cast());
        // SAFETY: the worker is held, and the data is valid for the call.
        let result =
            self.completion.consume(|it| unsafe { sys::sennit_listener_reject(it, data, size) });
        self.worker.wake_tasks();
        result
    }
}

impl<M: Mode> Drop for Listener<M> {
    fn drop(&mut self) {
        // SAFETY: safe from any thread.
        unsafe { sys::sennit_listener_release(self.handle.0) };
    }
}

impl<M: Mode> fmt::Debug for Listener<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("host", &self.host).field("port", &self.port).finish()
    }
}

impl<M: Mode> fmt::Debug for Request<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("peer", &self.peer).finish_non_exhaustive()
    }
}
