//! The memory that an operation can own.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use sennit_sys::sennit_iovec;

use crate::error::Error;
use crate::payload::Payload;

/// Bytes that an operation can own and read. A `Vec` of buffers is gathered into one payload.
///
/// The trait is sealed. Any other `AsRef<[u8]>` becomes a buffer through [`Bytes::from_owner`].
pub trait Buffer: Readable {}

/// Bytes that an operation can own and write, up to their `len`. The length never changes: the
/// operation reports how much it wrote. A `Vec` of such buffers is filled in order.
pub trait BufferMut: Buffer + Writable {}

/// # Safety
/// The bytes stay where they are when the value is moved or forgotten. Only a region's may change,
/// so only the library may read them.
pub unsafe trait Readable: Send + Sync + 'static {
    fn span(&self) -> Span;
}

/// # Safety
/// As for `Readable`, and nothing else refers to the bytes.
pub unsafe trait Writable {
    fn span_mut(&mut self) -> Span;
}

/// Where the bytes of a buffer lie.
#[derive(Debug)]
pub enum Span {
    One(sennit_iovec),
    Many(Vec<sennit_iovec>),
}

impl Span {
    pub(crate) const NONE: Self = Self::One(sennit_iovec { data: ptr::null_mut(), size: 0 });

    #[inline]
    pub(crate) fn one(data: *const u8, size: usize) -> Self {
        Self::One(sennit_iovec { data: data.cast_mut().cast(), size: size as u64 })
    }

    fn join(spans: impl Iterator<Item = Self>) -> Self {
        let mut parts = Vec::with_capacity(spans.size_hint().0);
        for span in spans {
            match span {
                Self::One(part) => parts.push(part),
                Self::Many(more) => parts.extend(more),
            }
        }
        Self::Many(parts)
    }
}

macro_rules! buffers {
    ($($type:ty),*) => {$(
        impl Buffer for $type {}

        // SAFETY: each of these points to its bytes, and frees them only when it is dropped.
        unsafe impl Readable for $type {
            #[inline]
            fn span(&self) -> Span {
                Span::one(self.as_ptr(), self.len())
            }
        }
    )*};
}

macro_rules! mutable_buffers {
    ($($type:ty),*) => {$(
        buffers!($type);

        impl BufferMut for $type {}

        // SAFETY: each of these is the only owner of its bytes.
        unsafe impl Writable for $type {
            #[inline]
            fn span_mut(&mut self) -> Span {
                let size = self.len();
                Span::one(self.as_mut_ptr(), size)
            }
        }
    )*};
}

buffers!(Bytes, Arc<[u8]>, String, &'static [u8], &'static str);
mutable_buffers!(Vec<u8>, Box<[u8]>, BytesMut, Payload);

impl<const N: usize> Buffer for &'static [u8; N] {}

// SAFETY: static bytes neither move nor change.
unsafe impl<const N: usize> Readable for &'static [u8; N] {
    fn span(&self) -> Span {
        Span::one(self.as_ptr(), N)
    }
}

impl<B: Buffer> Buffer for Vec<B> {}
impl<B: BufferMut> BufferMut for Vec<B> {}

// SAFETY: it holds for each part.
unsafe impl<B: Buffer> Readable for Vec<B> {
    fn span(&self) -> Span {
        Span::join(self.iter().map(B::span))
    }
}

// SAFETY: it holds for each part.
unsafe impl<B: BufferMut> Writable for Vec<B> {
    fn span_mut(&mut self) -> Span {
        Span::join(self.iter_mut().map(B::span_mut))
    }
}

/// Lets `?` turn the error of an operation into a plain one, which drops the buffer.
impl<B: Buffer> From<Error<B>> for Error {
    fn from(error: Error<B>) -> Self {
        error.with(None)
    }
}

/// A buffer that the library may be using. If it is dropped it leaks, so no panic can free it
/// early. `MaybeUninit` also keeps a move from asserting that a `Box` is the only way to its bytes.
pub(crate) struct Lent<B>(MaybeUninit<B>);

impl<B> Lent<B> {
    #[inline(always)]
    pub fn new(buffer: B, locate: fn(&mut B) -> Span) -> (Self, Span) {
        let mut place = MaybeUninit::uninit();
        let span = locate(place.write(buffer));
        (Self(place), span)
    }

    /// # Safety
    /// The library has given the buffer back, or never took it.
    #[inline]
    pub unsafe fn reclaim(self) -> B {
        // SAFETY: `new` wrote it.
        unsafe { self.0.assume_init() }
    }
}

/// A lent buffer of any type, which nobody wants back.
pub(crate) trait Abandoned: Send {
    /// # Safety
    /// As for `Lent::reclaim`.
    unsafe fn free(self: Box<Self>);
}

impl<B: Send> Abandoned for Lent<B> {
    unsafe fn free(self: Box<Self>) {
        // SAFETY: the caller's promise.
        drop(unsafe { self.reclaim() });
    }
}
