//! Messages and one-sided access between processes, over shared memory and TCP.
//!
//! ```
//! # fn main() -> sennit::Result<()> {
//! let worker = sennit::Worker::new()?;
//! let address = worker.address()?; // Hand this to the peer in any way you like.
//!
//! let peer = std::thread::spawn(move || -> sennit::Result<()> {
//!     let worker = sennit::Worker::new()?;
//!     let endpoint = worker.connect(&address)?;
//!     endpoint.send(7, "ping").wait()?;
//!     assert_eq!(worker.recv(7).wait()?.data(), b"pong");
//!     Ok(())
//! });
//!
//! let ping = worker.recv(7).wait()?;
//! ping.source()?.send(7, "pong").wait()?;
//! # peer.join().unwrap() }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Connect | [`Worker::connect`] by address; [`Worker::listen`] and [`Worker::dial`] by port |
//! | Send and match by tag | [`Endpoint::send`], [`Worker::recv`], [`Worker::recv_into`] |
//! | Send to an inbox or a callback | [`Endpoint::send_active`], [`Worker::inbox`] |
//! | Request and reply | [`Endpoint::call`], [`Message::reply`] |
//! | Stream bytes | [`Endpoint::stream`] |
//! | Reach a peer's memory | [`Region`], [`Key`] |
//! | Reduce, gather and broadcast among many | [`Group`] |
//! | Learn of failures | Each operation's [`Error`], and [`Worker::events`] |
//! | See what it is doing | [`Worker::pending`], [`Worker::stats`], and the feature `log` |
//!
//! # Operations own their buffers
//!
//! A call such as [`Endpoint::send`] takes a [`Buffer`] by value and returns an [`Operation`],
//! which hands the buffer back when it ends: in its result, or in its [`Error`]. No drop,
//! `mem::forget` or panic can free or expose memory that a transfer still uses. Memory that peers
//! can write is a [`Memory`], never a slice.
//!
//! # Dropping
//!
//! | What is dropped | What happens |
//! |---|---|
//! | An operation that has had no effect | It is cancelled. |
//! | An operation under way | It runs on, and the worker frees its buffer when it ends. |
//! | `recv`, `recv_into` or `claim` | Its message goes back to its place. A later one can overtake it only if an RDMA device is writing it into your buffer. |
//! | `stream_recv`, `recv_many` or `fetch` | What it had taken is dropped with its buffer. |
//! | An [`Inbox`] or a [`Binding`] | Arrivals wait for the next one with that id. |
//! | An [`Arrival`] or a connection [`Request`] | It is declined or rejected. |
//! | The last clone of an [`Endpoint`] | It closes gracefully, unless the peer made it by address. |
//! | A [`Region`] | Its keys are revoked. |
//!
//! `mem::forget` leaks the buffer and the worker. A panic in a callback stops only that callback,
//! and [`Binding::finish`] returns the panic.
//!
//! # Closing
//!
//! Once a send has succeeded, a peer that goes on receiving gets it. Dropping the last object of a
//! [`Worker`] waits for that and for detached sends. [`Worker::close`] does the same, can be
//! awaited, and returns an error if it gives up. [`Worker::abort`] waits for nothing.
//!
//! # Threads
//!
//! A [`Worker<Single>`] has no locks, and the compiler keeps it and its objects on one thread. A
//! [`Worker<Shared>`] and its objects are `Send` and `Sync`.
//!
//! # Tokio
//!
//! With the feature `tokio`, whatever has a `wait` method can be awaited instead, in a runtime with
//! I/O enabled. Tasks sleep on the worker's descriptor. A shared worker gets a task that progresses
//! it. A single-owner worker is progressed by its futures, all of which wake when it has work, so
//! it suits a few tasks and not thousands.
//!
//! ```
//! # #[cfg(feature = "tokio")] #[tokio::main]
//! # async fn main() -> sennit::Result<()> {
//! let worker = sennit::Worker::shared()?;
//! let endpoint = worker.connect(&worker.address()?)?;
//! tokio::spawn(async move { endpoint.send(7, vec![1; 1 << 20]).await });
//!
//! let mut ticks = tokio::time::interval(std::time::Duration::from_millis(1));
//! let message = loop {
//!     tokio::select! {
//!         message = worker.recv(7) => break message?,
//!         _ = ticks.tick() => {} // The receive is dropped, and no message is lost.
//!     }
//! };
//! assert_eq!(message.data().len(), 1 << 20);
//! # Ok(()) }
//! # #[cfg(not(feature = "tokio"))] fn main() {}
//! ```

#![warn(missing_docs, missing_debug_implementations)]

mod active;
mod binding;
mod buffer;
mod call;
mod checked;
mod completion;
mod context;
mod counter;
#[cfg(feature = "tokio")]
mod driver;
mod element;
mod endpoint;
mod envelope;
mod error;
mod event;
mod extent;
mod ffi;
mod filter;
mod group;
mod group_call;
mod in_flight;
mod inbox;
#[cfg(feature = "tokio")]
mod incoming;
mod key;
mod listener;
mod loan;
mod log_line;
#[cfg(feature = "log")]
mod logging;
mod memory;
mod message;
mod mode;
mod multi;
mod next;
mod op_table;
mod operation;
mod path;
mod payload;
mod pending;
#[cfg_attr(not(feature = "tokio"), path = "no_reactor.rs")]
mod reactor;
mod region;
mod sharing;
mod shutdown;
mod stats;
mod stream;
mod tag;
mod unfinished;
mod worker;
mod worker_state;

pub use binding::Binding;
pub use buffer::{Buffer, BufferMut};
pub use context::{
    Context, ContextBuilder, DeviceInfo, LibraryInfo, Origin, SettingInfo, TransportInfo, library,
};
pub use counter::{Counter, Counts};
pub use element::{Bf16, Element, Elements, F16, Reduction};
pub use endpoint::{Endpoint, EndpointInfo, EndpointOptions, EndpointState};
pub use envelope::{EndpointId, Envelope};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use extent::Extent;
pub use filter::Filter;
pub use group::{Blocks, Group, GroupInfo, GroupOptions};
pub use inbox::Inbox;
pub use key::{Atomic, Key, KeyInfo};
pub use listener::{Listener, Request};
pub use loan::Loan;
pub use log_line::{LogLevel, LogLine};
pub use memory::Memory;
pub use message::{Arrival, Message};
pub use mode::{Mode, Runs};
pub use multi::MultiRecv;
pub use next::Next;
pub use operation::{Level, Operation};
pub use path::PathInfo;
pub use payload::Payload;
pub use pending::Pending;
pub use region::{Region, RegionPart, Rights};
pub use sharing::{Shared, Single};
pub use stats::Stats;
pub use stream::Stream;
pub use unfinished::{Unfinished, UnfinishedKind, WaitsFor};
pub use worker::{Portable, WakeHandle, Worker, WorkerBuilder, WorkerInfo};
