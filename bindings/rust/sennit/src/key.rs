//! One-sided access to a peer's region.

use std::{fmt, ptr};

use sennit_sys as sys;

use crate::buffer::{Buffer, BufferMut};
use crate::checked;
use crate::endpoint::Endpoint;
use crate::error::{Result, check};
use crate::extent::Extent;
use crate::ffi::{self, Handle, sized};
use crate::memory::Memory;
use crate::mode::Mode;
use crate::operation::{Call, Operation};
use crate::region::Rights;
use crate::sharing::Single;
use crate::worker_state::WorkerRef;

/// The right to reach a peer's region through one endpoint.
///
/// Accesses are unordered until a [fence](Endpoint::fence). One outside the key's bounds or rights
/// is refused.
pub struct Key<M: Mode = Single> {
    handle: Handle<sys::sennit_key>,
    endpoint: Endpoint<M>,
}

/// What a [`Key`] reaches, and how.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct KeyInfo {
    /// The size of the region.
    pub len: u64,
    /// What the key allows.
    pub rights: Rights,
    /// An access ends only when the target's worker progresses.
    pub needs_progress: bool,
    /// The region is mapped here, or will be at its first use.
    pub mappable: bool,
}

/// What to do to a word of a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Atomic<W> {
    /// Add, wrapping around.
    Add(W),
    /// Bitwise and.
    And(W),
    /// Bitwise or.
    Or(W),
    /// Bitwise exclusive or.
    Xor(W),
    /// Store.
    Swap(W),
    /// Store `new` if the word equals `expected`.
    CompareSwap {
        /// What the word must hold.
        expected: W,
        /// What it then gets.
        new: W,
    },
}

impl<W: Into<u64>> Atomic<W> {
    fn call(self, key: Handle<sys::sennit_key>, offset: u64, width: u32) -> Call<'static> {
        let (code, operand, compare) = match self {
            Self::Add(operand) => (sys::SENNIT_ATOMIC_ADD, operand, 0),
            Self::And(operand) => (sys::SENNIT_ATOMIC_AND, operand, 0),
            Self::Or(operand) => (sys::SENNIT_ATOMIC_OR, operand, 0),
            Self::Xor(operand) => (sys::SENNIT_ATOMIC_XOR, operand, 0),
            Self::Swap(operand) => (sys::SENNIT_ATOMIC_SWAP, operand, 0),
            Self::CompareSwap { expected, new } => {
                (sys::SENNIT_ATOMIC_COMPARE_SWAP, new, expected.into())
            }
        };
        Call::Atomic { key, offset, code: code | width, operand: operand.into(), compare }
    }
}

impl<M: Mode> Endpoint<M> {
    /// Makes a key that the peer [packed](crate::Region::pack_key) usable here, with no traffic.
    pub fn unpack_key(&self, packed: &[u8]) -> Result<Key<M>> {
        let (length, blob) = (ffi::length32(packed), packed.as_ptr().cast());
        // SAFETY: the worker is held, and the blob is valid for the call.
        let unpack =
            |out: &mut _| unsafe { sys::sennit_key_unpack(self.handle.0, blob, length, out) };
        Ok(Key { handle: checked::handle(unpack)?, endpoint: self.clone() })
    }

    /// A key to whichever region the peer has [published](crate::Region::publish) under this name.
    /// The peer alone checks each access.
    pub fn key_from_name(&self, name: u64) -> Result<Key<M>> {
        // SAFETY: the worker is held.
        let make = |out: &mut _| unsafe { sys::sennit_key_from_name(self.handle.0, name, out) };
        Ok(Key { handle: checked::handle(make)?, endpoint: self.clone() })
    }
}

impl<M: Mode> Key<M> {
    fn worker(&self) -> &WorkerRef<M> {
        &self.endpoint.worker
    }

    /// The endpoint that it goes through.
    pub fn endpoint(&self) -> &Endpoint<M> {
        &self.endpoint
    }

    /// What the key reaches. The ways can change when the endpoint connects and at first use.
    pub fn info(&self) -> Result<KeyInfo> {
        let mut info = sized!(sennit_key_info);
        // SAFETY: the worker is held, and `info` states its size.
        check(unsafe { sys::sennit_key_query(self.handle.0, &mut info) })?;
        Ok(KeyInfo {
            len: info.length,
            rights: Rights(info.rights),
            needs_progress: info.flags & sys::SENNIT_KEY_NEEDS_PROGRESS != 0,
            mappable: info.flags & sys::SENNIT_KEY_MAPPABLE != 0,
        })
    }

    /// Writes at `offset`, and ends with the buffer once the bytes are in the target's memory.
    pub fn put<B: Buffer>(&self, offset: u64, data: B) -> Operation<'_, B, B, M> {
        Operation::reading(self.worker(), Call::Put { key: self.handle, offset }, data)
    }

    /// The same as a copy, now: see [`Endpoint::inject`]. If the target refuses it, the next
    /// [flush](Endpoint::flush) fails.
    pub fn inject(&self, offset: u64, data: &[u8]) -> Result<()> {
        let (size, data) = (data.len() as u64, data.as_ptr().cast());
        // SAFETY: the worker is held, and an inject keeps no pointer.
        self.endpoint.inject_by(|options| unsafe {
            sys::sennit_put(self.handle.0, offset, data, size, options, 0)
        })
    }

    /// Fills the buffer from `offset`, and ends with it.
    pub fn get<B: BufferMut>(&self, offset: u64, buffer: B) -> Operation<'_, B, B, M> {
        let call = Call::Get { key: self.handle, offset };
        Operation::writing(self.worker(), call, buffer, |buffer, _, _| buffer)
    }

    /// Writes many blocks of one buffer, as one operation. One bad extent refuses them all.
    pub fn put_batch<'a, B: Buffer>(
        &'a self,
        extents: &'a [Extent],
        data: B,
    ) -> Operation<'a, B, B, M> {
        Operation::reading(self.worker(), Call::PutBatch { key: self.handle, extents }, data)
    }

    /// Reads many blocks into one buffer, as one operation. One bad extent refuses them all.
    pub fn get_batch<'a, B: BufferMut>(
        &'a self,
        extents: &'a [Extent],
        buffer: B,
    ) -> Operation<'a, B, B, M> {
        let call = Call::GetBatch { key: self.handle, extents };
        Operation::writing(self.worker(), call, buffer, |buffer, _, _| buffer)
    }

    /// Changes the aligned 64-bit word at `offset` atomically, and ends with its earlier value.
    ///
    /// ```
    /// # fn main() -> sennit::Result<()> {
    /// # let worker = sennit::Worker::new()?;
    /// # let endpoint = worker.connect(&worker.address()?)?;
    /// # let region = worker.context().allocate(8, sennit::Rights::ALL)?;
    /// # let key = endpoint.unpack_key(&region.pack_key(sennit::Rights::ALL)?)?;
    /// use sennit::Atomic;
    ///
    /// assert_eq!(key.atomic_u64(0, Atomic::Add(5)).wait()?, 0);
    /// assert_eq!(key.atomic_u64(0, Atomic::CompareSwap { expected: 5, new: 9 }).wait()?, 5);
    /// # Ok(()) }
    /// ```
    pub fn atomic_u64(&self, offset: u64, atomic: Atomic<u64>) -> Operation<'_, u64, (), M> {
        let call = atomic.call(self.handle, offset, 0);
        Operation::bare(self.worker(), call, |(), completion, _| completion.fields().immediate)
    }

    /// The same for a 32-bit word.
    pub fn atomic_u32(&self, offset: u64, atomic: Atomic<u32>) -> Operation<'_, u32, (), M> {
        let call = atomic.call(self.handle, offset, sys::SENNIT_ATOMIC_32);
        Operation::bare(self.worker(), call, |(), completion, _| {
            completion.fields().immediate as u32
        })
    }

    /// Direct access to a region that is mapped here, which needs the read right. It fails as
    /// [`Again`](crate::ErrorKind::Again) while the mapping is on its way (it has come once any
    /// access has ended), and as [`Unsupported`](crate::ErrorKind::Unsupported) if there is none.
    ///
    /// After the owner drops the region, the view stays valid but no longer reaches the owner, and
    /// may read zeros. What it read is the owner's data if a later call of this still succeeds.
    pub fn memory(&self) -> Result<Memory<'_>> {
        let mut data = ptr::null_mut();
        // SAFETY: the worker is held.
        self.worker().done(unsafe { sys::sennit_key_pointer(self.handle.0, &mut data) })?;
        let KeyInfo { len, rights, .. } = self.info()?;
        let writable = rights.contains(Rights::WRITE) || rights.contains(Rights::ATOMIC);
        // SAFETY: that much is mapped until the key is released or the worker destroyed, and the
        // view borrows the key, which keeps the worker.
        Ok(unsafe { Memory::new(data.cast(), len as usize, writable) })
    }
}

impl<M: Mode> Drop for Key<M> {
    fn drop(&mut self) {
        // SAFETY: safe from any thread, and no view of the memory is left.
        unsafe { sys::sennit_key_release(self.handle.0) };
    }
}

impl<M: Mode> fmt::Debug for Key<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.handle).finish()
    }
}
