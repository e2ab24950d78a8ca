//! An endpoint's byte stream: as operations, and behind the usual I/O traits.

use std::ops::Range;
use std::time::Duration;
use std::{fmt, io, mem};

use sennit_sys as sys;

use crate::buffer::{Buffer, BufferMut};
use crate::endpoint::Endpoint;
use crate::error::{Error, ErrorKind, Result};
use crate::ffi::Handle;
use crate::mode::Mode;
use crate::operation::{Call, Operation};
use crate::pending::Pending;
use crate::sharing::Single;

/// The most that one read or write moves.
const CHUNK: usize = 128 << 10;

type Reading<M> = Pending<(Vec<u8>, usize), Vec<u8>, M>;

impl<M: Mode> Endpoint<M> {
    /// Appends to the endpoint's byte stream, which is independent of its messages, and ends with
    /// the buffer.
    pub fn stream_send<B: Buffer>(&self, data: B) -> Operation<'_, B, B, M> {
        Operation::reading(&self.worker, Call::StreamSend(self.handle), data)
    }

    /// Reads from the byte stream, and ends with the buffer and the count as soon as it has any
    /// bytes. At the end of the stream it fails as [`Closed`](ErrorKind::Closed).
    pub fn stream_recv<B: BufferMut>(&self, buffer: B) -> Operation<'_, (B, usize), B, M> {
        let call = Call::StreamRecv(self.handle);
        Operation::writing(&self.worker, call, buffer, |buffer, completion, _| {
            (buffer, completion.fields().size as usize)
        })
    }

    /// The byte stream behind the usual I/O traits.
    pub fn stream(&self) -> Stream<M> {
        Stream {
            reading: None,
            incoming: Vec::new(),
            unread: 0..0,
            writing: None,
            outgoing: Vec::new(),
            ended: false,
            endpoint: self.clone(),
        }
    }
}

/// An endpoint's byte stream as [`io::Read`] and [`io::Write`], and with the feature `tokio` as
/// `AsyncRead` and `AsyncWrite`.
///
/// It copies through buffers of its own, so a read or a write can be cancelled at any time. It
/// does not read ahead. Bytes that a cancelled read had received go to the next read, through this
/// `Stream` or, once it is dropped, through another of the endpoint.
///
/// ```
/// # fn main() -> std::io::Result<()> {
/// # let worker = sennit::Worker::new()?;
/// # let endpoint = worker.connect(&worker.address()?)?;
/// use std::io::Write;
///
/// let mut stream = endpoint.stream();
/// stream.write_all(b"hello")?;
/// stream.end()?;
/// assert_eq!(std::io::read_to_string(stream)?, "hello");
/// # Ok(()) }
/// ```
pub struct Stream<M: Mode = Single> {
    reading: Option<Reading<M>>,
    incoming: Vec<u8>,
    unread: Range<usize>,
    writing: Option<Pending<Vec<u8>, Vec<u8>, M>>,
    outgoing: Vec<u8>,
    ended: bool,
    endpoint: Endpoint<M>,
}

impl<M: Mode> Stream<M> {
    /// The stream's endpoint.
    pub fn endpoint(&self) -> &Endpoint<M> {
        &self.endpoint
    }

    /// Ends this direction, so that the peer reads to an end. Blocks until that is sent.
    pub fn end(&mut self) -> io::Result<()> {
        io::Write::flush(self)?;
        self.start_end()?;
        io::Write::flush(self)
    }

    fn start_read(&mut self, wanted: usize) -> &mut Reading<M> {
        self.reading.get_or_insert_with(|| {
            let mut buffer = mem::take(&mut self.incoming);
            buffer.resize(wanted.min(CHUNK), 0);
            self.endpoint.stream_recv(buffer).post()
        })
    }

    fn finish_read(&mut self, result: Result<(Vec<u8>, usize), Error<Vec<u8>>>) -> io::Result<()> {
        self.reading = None;
        match result {
            Ok((buffer, size)) => (self.incoming, self.unread) = (buffer, 0..size),
            Err(error) if error.kind() == ErrorKind::Closed => self.unread = 0..0,
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Whether bytes are at hand, which may be those that a dropped stream left behind.
    fn has_unread(&mut self) -> bool {
        if self.unread.is_empty() {
            let Endpoint { handle, worker } = &self.endpoint;
            if let Some(left) = worker.with(|state| state.unread.remove(handle)) {
                (self.unread, self.incoming) = (0..left.len(), left);
            }
        }
        !self.unread.is_empty()
    }

    /// Leaves the bytes that were received and not read for the endpoint's next stream.
    fn leave_unread(&mut self) {
        let mut left = self.take_unread(usize::MAX).to_vec();
        // A stream receive that cannot be cancelled has ended, so this wait does not block.
        let ended = self.reading.take().filter(|reading| !reading.cancel());
        if let Some(Ok((buffer, size))) = ended.map(Pending::wait) {
            left.extend(&buffer[..size]);
        }
        if !left.is_empty() {
            self.endpoint.worker.with(|state| {
                state.unread.retain(|&endpoint, _| exists(endpoint));
                state.unread.entry(self.endpoint.handle).or_default().extend(left);
            });
        }
    }

    fn take_unread(&mut self, most: usize) -> &[u8] {
        let start = self.unread.start;
        self.unread.start += most.min(self.unread.len());
        self.incoming.get(start..self.unread.start).unwrap_or_default()
    }

    /// No earlier write is running.
    fn start_write(&mut self, data: &[u8]) -> io::Result<usize> {
        let data = &data[..data.len().min(CHUNK)];
        if !data.is_empty() {
            let mut buffer = mem::take(&mut self.outgoing);
            buffer.clear();
            buffer.extend_from_slice(data);
            self.writing = Some(self.endpoint.stream_send(buffer).post().accepted()?);
        }
        Ok(data.len())
    }

    /// No earlier write is running.
    fn start_end(&mut self) -> io::Result<()> {
        if !self.ended {
            self.writing = Some(self.endpoint.stream_send(Vec::new()).end().post().accepted()?);
            self.ended = true;
        }
        Ok(())
    }

    fn finish_write(&mut self, result: Result<Vec<u8>, Error<Vec<u8>>>) -> io::Result<()> {
        self.writing = None;
        self.outgoing = result?;
        Ok(())
    }
}

fn exists(endpoint: Handle<sys::sennit_endpoint>) -> bool {
    // SAFETY: both are safe from any thread, and a stale handle gives an error.
    unsafe {
        sys::sennit_endpoint_retain(endpoint.0) == sys::SENNIT_OK
            && sys::sennit_endpoint_release(endpoint.0) == sys::SENNIT_OK
    }
}

impl<M: Mode> io::Read for Stream<M> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if !out.is_empty() && !self.has_unread() {
            // If this is woken the receive stays posted, and no byte is lost.
            self.start_read(out.len()).wait_done(Duration::MAX)?;
            if let Some(reading) = self.reading.take() {
                self.finish_read(reading.wait())?;
            }
        }
        let data = self.take_unread(out.len());
        out[..data.len()].copy_from_slice(data);
        Ok(data.len())
    }
}

impl<M: Mode> io::Write for Stream<M> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let size = self.start_write(data)?;
        // Nothing else may progress the worker, so wait. Even if that is woken the bytes are taken.
        if self.writing.as_ref().is_some_and(|writing| writing.wait_done(Duration::MAX).is_ok()) {
            self.flush()?;
        }
        Ok(size)
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(writing) = &self.writing {
            writing.wait_done(Duration::MAX)?;
        }
        self.writing.take().map_or(Ok(()), |writing| self.finish_write(writing.wait()))
    }
}

#[cfg(feature = "tokio")]
mod asynchronous {
    use std::pin::Pin;
    use std::task::{Context, Poll, ready};

    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    use super::*;

    impl<M: Mode> AsyncRead for Stream<M> {
        fn poll_read(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            out: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            if out.remaining() > 0 && !self.has_unread() {
                let result = ready!(Pin::new(self.start_read(out.remaining())).poll(cx));
                self.finish_read(result)?;
            }
            out.put_slice(self.take_unread(out.remaining()));
            Poll::Ready(Ok(()))
        }
    }

    /// A write returns once its bytes are posted. On a single-owner worker they move only while
    /// something of that worker is awaited, so flush before awaiting anything else.
    impl<M: Mode> AsyncWrite for Stream<M> {
        fn poll_write(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            data: &[u8],
        ) -> Poll<io::Result<usize>> {
            ready!(self.as_mut().poll_flush(cx))?;
            let size = self.start_write(data)?;
            // This sets the worker going. The bytes are taken whether or not they have left.
            let _ = self.poll_flush(cx)?;
            Poll::Ready(Ok(size))
        }

        fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            let Some(writing) = &mut self.writing else { return Poll::Ready(Ok(())) };
            let result = ready!(Pin::new(writing).poll(cx));
            Poll::Ready(self.finish_write(result))
        }

        fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            ready!(self.as_mut().poll_flush(cx))?;
            self.start_end()?;
            self.poll_flush(cx)
        }
    }
}

impl<M: Mode> Unpin for Stream<M> {}

impl<M: Mode> Drop for Stream<M> {
    fn drop(&mut self) {
        self.leave_unread();
        // These bytes were reported as written.
        if let Some(writing) = self.writing.take() {
            writing.detach();
        }
    }
}

impl<M: Mode> fmt::Debug for Stream<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.endpoint).finish()
    }
}
