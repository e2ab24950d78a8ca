//! The way to one peer: connecting, closing and asking about it.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use sennit_sys as sys;

use crate::checked;
use crate::envelope::EndpointId;
use crate::error::{Error, Result, check};
use crate::ffi::{self, Handle, sized};
use crate::mode::Mode;
use crate::operation::{Call, Operation};
use crate::sharing::Single;
use crate::stats::Stats;
use crate::worker::Worker;
use crate::worker_state::WorkerRef;

/// The way to one peer worker. Clones refer to the same endpoint.
///
/// It is usable at once: operations wait while it connects, and fail if it cannot. When the last
/// clone goes it closes gracefully in the background, unless the peer made it by address.
pub struct Endpoint<M: Mode = Single> {
    pub(crate) handle: Handle<sys::sennit_endpoint>,
    pub(crate) worker: WorkerRef<M>,
}

/// The options of a new [`Endpoint`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct EndpointOptions<'a> {
    value: u64,
    private_data: &'a [u8],
    timeout_ns: i64,
}

/// Where an endpoint is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EndpointState {
    /// Operations wait.
    Connecting,
    /// Operations run.
    Open,
    /// New sends are refused.
    Closing,
    /// It was closed or has failed.
    Ended,
}

/// An endpoint's peer and state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EndpointInfo {
    /// Where it is in its life.
    pub state: EndpointState,
    /// Why it ended.
    pub error: Option<Error>,
    /// See [`Endpoint::set_value`].
    pub value: u64,
    /// Such as `shm` or `tcp`. Empty until it has connected.
    pub transport: String,
    /// The identity of the peer's worker.
    pub peer_identity: u64,
    /// The name of the peer's worker. Empty until it has connected.
    pub peer_name: String,
    /// The listener that was dialled, the client that was accepted, or else the far end of a TCP
    /// connection.
    pub peer_address: Option<SocketAddr>,
    /// Whether its bytes travel in TLS. Within a host, on `shm`, they need not.
    pub encrypted: bool,
    /// The name in the peer's certificate. Empty if this side has verified none.
    pub verified_name: String,
}

impl<'a> EndpointOptions<'a> {
    /// All defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// See [`Endpoint::set_value`]. Zero leaves the value of an existing endpoint as it is.
    pub fn value(self, value: u64) -> Self {
        Self { value, ..self }
    }

    /// For the other side of a listener's connection.
    pub fn private_data(self, private_data: &'a [u8]) -> Self {
        Self { private_data, ..self }
    }

    /// How long connecting may take. The default is the setting `connect_timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout_ns: ffi::nanoseconds(timeout).max(1), ..self }
    }

    pub(crate) fn raw(&self) -> sys::sennit_endpoint_options {
        let data = self.private_data;
        sized!(sennit_endpoint_options,
            value: self.value,
            private_data: if data.is_empty() { std::ptr::null() } else { data.as_ptr().cast() },
            private_size: data.len() as u64,
            timeout_ns: self.timeout_ns,
        )
    }
}

impl<M: Mode> Worker<M> {
    /// Connects to the worker with this [address](Self::address), which may be this one's own.
    /// There is one endpoint for each pair of workers, so connecting again returns it again.
    pub fn connect(&self, address: &[u8]) -> Result<Endpoint<M>> {
        self.connect_with(address, EndpointOptions::new())
    }

    /// The same, with options.
    pub fn connect_with(&self, address: &[u8], options: EndpointOptions) -> Result<Endpoint<M>> {
        let (worker, length) = (self.inner.handle, ffi::length32(address));
        // SAFETY: the worker is held, and the pointers are valid for the call.
        let handle = checked::handle(|out| unsafe {
            sys::sennit_endpoint_connect(
                worker.0,
                address.as_ptr().cast(),
                length,
                &options.raw(),
                out,
            )
        })?;
        Ok(Endpoint::own(&self.inner, handle))
    }

    /// Connects to a [`Listener`](crate::Listener), always with a new endpoint. `host` is an IP
    /// address or a name; the call blocks while a name is looked up.
    pub fn dial(&self, host: &str, port: u16) -> Result<Endpoint<M>> {
        self.dial_with(host, port, EndpointOptions::new())
    }

    /// The same, with options.
    pub fn dial_with(
        &self,
        host: &str,
        port: u16,
        options: EndpointOptions,
    ) -> Result<Endpoint<M>> {
        let (worker, host) = (self.inner.handle, checked::c_string("the host", host)?);
        // SAFETY: the worker is held, and the pointers are valid for the call.
        let handle = checked::handle(|out| unsafe {
            sys::sennit_endpoint_dial(worker.0, host.as_ptr(), port.into(), &options.raw(), out)
        })?;
        Ok(Endpoint::own(&self.inner, handle))
    }

    /// The endpoint with this id. Fails as [`BadHandle`](crate::ErrorKind::BadHandle) if it is
    /// gone.
    pub fn endpoint(&self, id: EndpointId) -> Result<Endpoint<M>> {
        Endpoint::retain(&self.inner, id)
    }
}

impl<M: Mode> Endpoint<M> {
    /// Takes over a new reference to an endpoint of this worker.
    pub(crate) fn own(worker: &WorkerRef<M>, handle: Handle<sys::sennit_endpoint>) -> Self {
        worker.wake_tasks();
        Self { handle, worker: worker.clone() }
    }

    pub(crate) fn retain(worker: &WorkerRef<M>, id: EndpointId) -> Result<Self> {
        checked::same_worker("the endpoint", id.worker, worker.serial)?;
        // SAFETY: safe from any thread, and a stale handle gives an error.
        check(unsafe { sys::sennit_endpoint_retain(id.handle.0) })?;
        Ok(Self { handle: id.handle, worker: worker.clone() })
    }

    /// The name by which envelopes and events refer to this endpoint.
    pub fn id(&self) -> EndpointId {
        EndpointId { handle: self.handle, worker: self.worker.serial }
    }

    /// The endpoint's worker.
    pub fn worker(&self) -> Worker<M> {
        Worker { inner: self.worker.clone() }
    }

    /// Closes both directions: refuses new sends, finishes those under way, and ends when the peer
    /// has acknowledged them all.
    ///
    /// It gives up after the setting `close_timeout` with no headway, or three times that while
    /// bytes that were sent have not reached the peer's host. The error says how much was left.
    pub fn close(&self) -> Operation<'_, (), (), M> {
        self.simple(Call::Close { endpoint: self.handle, timeout_ns: 0 })
    }

    /// The same, but it gives up after this long, even if transfers are still moving.
    pub fn close_within(&self, timeout: Duration) -> Operation<'_, (), (), M> {
        let timeout_ns = ffi::nanoseconds(timeout).max(1);
        self.simple(Call::Close { endpoint: self.handle, timeout_ns })
    }

    /// Ends the endpoint and all of its operations now, with no help from the peer.
    pub fn abort(&self) -> Result<()> {
        // SAFETY: the worker is held.
        self.worker.done(unsafe { sys::sennit_endpoint_abort(self.handle.0) }).map(drop)
    }

    /// Ends when the endpoint is connected and the peer is shown to be alive. At
    /// [`Level::Delivered`](crate::Level::Delivered) its worker must answer, not just its kernel.
    pub fn check(&self) -> Operation<'_, (), (), M> {
        self.simple(Call::Check(self.handle))
    }

    /// One-sided operations posted after this take effect after those posted before it.
    pub fn fence(&self) -> Result<()> {
        // SAFETY: the worker is held.
        self.done(unsafe { sys::sennit_endpoint_fence(self.handle.0) })
    }

    /// Ends when the one-sided operations posted before it have ended and their target can see
    /// them.
    pub fn flush(&self) -> Operation<'_, (), (), M> {
        self.simple(Call::Flush(self.handle))
    }

    fn simple(&self, call: Call<'static>) -> Operation<'_, (), (), M> {
        Operation::bare(&self.worker, call, |(), _, _| ())
    }

    /// Sets the number that envelopes from this endpoint carry as
    /// [`source_value`](crate::Envelope::source_value).
    pub fn set_value(&self, value: u64) -> Result<()> {
        // SAFETY: the worker is held.
        check(unsafe { sys::sennit_endpoint_set_value(self.handle.0, value) }).map(drop)
    }

    /// The peer and the state.
    pub fn info(&self) -> Result<EndpointInfo> {
        let mut info = sized!(sennit_endpoint_info);
        // SAFETY: the worker is held, and `info` states its size.
        check(unsafe { sys::sennit_endpoint_query(self.handle.0, &mut info) })?;
        // SAFETY: the worker is held, and `text` passes a buffer with its capacity.
        let verified_name = ffi::text(|text, capacity| unsafe {
            sys::sennit_endpoint_verified_name(self.handle.0, text, capacity)
        });
        Ok(EndpointInfo {
            state: match info.state {
                sys::SENNIT_STATE_CONNECTING => EndpointState::Connecting,
                sys::SENNIT_STATE_OPEN => EndpointState::Open,
                sys::SENNIT_STATE_CLOSING => EndpointState::Closing,
                _ => EndpointState::Ended,
            },
            error: (info.status < 0)
                .then(|| self.worker.explain(info.status, info.detail).on(self.handle.0)),
            value: info.value,
            transport: ffi::array_string(&info.transport),
            peer_identity: info.peer_identity,
            peer_name: ffi::array_string(&info.peer_name),
            peer_address: socket_address(&info),
            encrypted: info.flags & sys::SENNIT_ENDPOINT_ENCRYPTED != 0,
            verified_name: verified_name.map_err(Error::last)?,
        })
    }

    /// The peer, the state, the transport, and why each faster one was passed over.
    pub fn describe(&self) -> Result<String> {
        // SAFETY: the worker is held, and `text` passes a buffer with its capacity.
        let text = ffi::text(|text, capacity| unsafe {
            sys::sennit_endpoint_describe(self.handle.0, text, capacity)
        });
        text.map_err(Error::last)
    }

    /// What the listener's side sent when it accepted or rejected; empty until then.
    pub fn private_data(&self) -> Result<Vec<u8>> {
        // SAFETY: the worker is held, and `blob` passes a buffer with its capacity.
        checked::blob(|blob, capacity| unsafe {
            sys::sennit_endpoint_private_data(self.handle.0, blob, capacity)
        })
    }

    /// The endpoint's running totals.
    pub fn stats(&self) -> Result<Stats> {
        // SAFETY: the worker is held, and the struct states its size.
        Stats::query(|stats| unsafe { sys::sennit_endpoint_stats(self.handle.0, stats) })
    }

    /// Runs a send with the flag that makes it copy its bytes and keep no pointer.
    #[inline]
    pub(crate) fn inject_by(
        &self,
        call: impl FnOnce(&sys::sennit_op_options) -> i32,
    ) -> Result<()> {
        match call(&sized!(sennit_op_options, flags: sys::SENNIT_OP_INJECT)) {
            status @ sys::SENNIT_ERR_AGAIN => {
                self.worker.wake_tasks();
                Err(Error::new(status, "no room now: progress the worker and try again"))
            }
            status => self.done(status),
        }
    }

    /// Checks the result of a call that fails if the endpoint has.
    #[inline]
    pub(crate) fn done(&self, status: i32) -> Result<()> {
        self.worker.done(status).map(drop).map_err(|error| error.on(self.handle.0))
    }
}

/// A link-local address loses the name of its interface, which a `SocketAddr` cannot hold.
fn socket_address(info: &sys::sennit_endpoint_info) -> Option<SocketAddr> {
    let host = ffi::array_string(&info.peer_host).split('%').next()?.parse().ok()?;
    Some(SocketAddr::new(host, info.peer_port.try_into().ok()?))
}

impl<M: Mode> Clone for Endpoint<M> {
    fn clone(&self) -> Self {
        // SAFETY: safe from any thread. If the handle is stale, so is the clone.
        unsafe { sys::sennit_endpoint_retain(self.handle.0) };
        Self { handle: self.handle, worker: self.worker.clone() }
    }
}

impl<M: Mode> Drop for Endpoint<M> {
    fn drop(&mut self) {
        // SAFETY: safe from any thread.
        unsafe { sys::sennit_endpoint_release(self.handle.0) };
    }
}

impl<M: Mode> fmt::Debug for Endpoint<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.handle).finish()
    }
}
