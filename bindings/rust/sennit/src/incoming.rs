//! Inboxes and listeners as streams.
//!
//! An inbox is not a `Stream` itself, because `StreamExt::take` would then hide `Inbox::take`.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;

use crate::error::{ErrorKind, Result};
use crate::inbox::Inbox;
use crate::listener::{Listener, Request};
use crate::mode::Mode;
use crate::next;
use crate::reactor::Watcher;

struct Incoming<O, T, M: Mode> {
    /// Gone once the stream has ended.
    owner: Option<O>,
    inbox: fn(&O) -> &Inbox<T, M>,
    watcher: Watcher,
}

impl<T, M: Mode> Inbox<T, M> {
    /// Its items as a [`Stream`], which loses nothing when a wait for the next is dropped.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> sennit::Result<()> {
    /// use tokio_stream::StreamExt;
    ///
    /// # let worker = sennit::Worker::shared()?;
    /// # let endpoint = worker.connect(&worker.address()?)?;
    /// # endpoint.send_active(3, b"stop", "").await?;
    /// let mut arrivals = worker.inbox(3)?.into_stream();
    /// while let Some(arrival) = arrivals.try_next().await? {
    ///     if arrival.header() == b"stop" {
    ///         break;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn into_stream(self) -> impl Stream<Item = Result<T>> + Unpin {
        Incoming { owner: Some(self), inbox: |inbox| inbox, watcher: Watcher::default() }
    }
}

impl<M: Mode> Listener<M> {
    /// The clients that ask to connect, as a [`Stream`].
    pub fn into_stream(self) -> impl Stream<Item = Result<Request<M>>> + Unpin {
        Incoming { owner: Some(self), inbox: |it| &it.requests, watcher: Watcher::default() }
    }
}

/// Nothing here is ever pinned.
impl<O, T, M: Mode> Unpin for Incoming<O, T, M> {}

impl<O, T, M: Mode> Stream for Incoming<O, T, M> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { owner, inbox, watcher } = self.get_mut();
        let Some(source) = owner.as_ref().map(*inbox) else { return Poll::Ready(None) };
        let item = ready!(next::poll_source(source, 0, watcher, cx));
        // Every later poll would fail in the same way.
        if item.as_ref().is_err_and(|error| error.kind() == ErrorKind::BadHandle) {
            *owner = None;
        }
        Poll::Ready(Some(item))
    }
}
