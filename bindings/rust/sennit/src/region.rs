//! Memory that peers may be given access to.

use std::sync::atomic::{AtomicPtr, Ordering};
use std::{fmt, ops};

use sennit_sys as sys;

use crate::buffer::{BufferMut, Lent, Span};
use crate::checked;
use crate::context::Context;
use crate::error::{Error, Result, check};
use crate::ffi::{Handle, sized};
use crate::memory::Memory;

/// What the holder of a key may do. Combine them with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rights(pub(crate) u32);

impl Rights {
    /// Gets.
    pub const READ: Self = Self(sys::SENNIT_RIGHT_READ);
    /// Puts.
    pub const WRITE: Self = Self(sys::SENNIT_RIGHT_WRITE);
    /// Atomics.
    pub const ATOMIC: Self = Self(sys::SENNIT_RIGHT_ATOMIC);
    /// All three.
    pub const ALL: Self = Self(Self::READ.0 | Self::WRITE.0 | Self::ATOMIC.0);

    /// Whether these include all of `other`.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl ops::BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Memory that the holders of its keys can reach, through any worker of its context. `B` is the
/// buffer that was registered, if one was. Dropping the region revokes every key.
///
/// ```
/// # fn main() -> sennit::Result<()> {
/// # let worker = sennit::Worker::new()?;
/// # let endpoint = worker.connect(&worker.address()?)?;
/// use sennit::Rights;
///
/// let region = worker.context().allocate(4096, Rights::ALL)?;
/// let packed = region.pack_key(Rights::WRITE)?;
///
/// // At the peer:
/// let key = endpoint.unpack_key(&packed)?;
/// key.put(100, b"hello").wait()?;
///
/// let mut seen = [0; 5];
/// region.memory().read(100, &mut seen)?;
/// assert_eq!(&seen, b"hello");
/// # Ok(()) }
/// ```
pub struct Region<B = ()> {
    handle: Handle<sys::sennit_region>,
    data: AtomicPtr<u8>,
    len: usize,
    /// Gone once the region is released.
    buffer: Option<Lent<B>>,
    rights: Rights,
    _context: Context,
}

impl Context {
    /// Makes a region of new, zeroed memory. Peers on this host map it, so their accesses need no
    /// progress here.
    pub fn allocate(&self, size: usize, rights: Rights) -> Result<Region> {
        self.allocate_with(size, rights, 0)
    }

    /// The same, but the context's RDMA device applies its atomics, with no progress here. They are
    /// not atomic against the owner's own.
    ///
    /// ```
    /// # use sennit::{Context, ErrorKind, Rights};
    /// let context = Context::builder().setting("transports", "shm").build()?;
    /// let refusal = context.allocate_for_device_atomics(8, Rights::ALL).unwrap_err();
    /// assert_eq!(refusal.kind(), ErrorKind::Unsupported);
    /// # Ok::<(), sennit::Error>(())
    /// ```
    pub fn allocate_for_device_atomics(&self, size: usize, rights: Rights) -> Result<Region> {
        self.allocate_with(size, rights, sys::SENNIT_REGION_DEVICE_ATOMICS)
    }

    fn allocate_with(&self, size: usize, rights: Rights, flags: u32) -> Result<Region> {
        let options = sized!(sennit_region_options, rights: rights.0, flags: flags);
        // SAFETY: safe from any thread.
        let handle = checked::handle(|out| unsafe {
            sys::sennit_region_allocate(self.raw(), size as u64, &options, out)
        })?;
        Region::new(self, handle, Lent::new((), |()| Span::NONE).0)
    }

    /// Makes a region of a buffer in one piece. [`Region::into_buffer`] gives that back.
    pub fn register<B: BufferMut>(&self, buffer: B, rights: Rights) -> Result<Region<B>, Error<B>> {
        let options = sized!(sennit_region_options, rights: rights.0);
        let (buffer, span) = Lent::new(buffer, B::span_mut);
        let registered = match span {
            // SAFETY: the buffer stays lent until the region is released.
            Span::One(part) => checked::handle(|out| unsafe {
                sys::sennit_region_register(self.raw(), part.data, part.size, &options, out)
            }),
            Span::Many(_) => Err(Error::invalid("a region's buffer must be in one piece")),
        };
        match registered {
            Ok(handle) => Region::new(self, handle, buffer).map_err(|error| error.with(None)),
            // SAFETY: the library never took it.
            Err(error) => Err(error.with(Some(unsafe { buffer.reclaim() }))),
        }
    }
}

impl<B> Region<B> {
    fn new(context: &Context, handle: Handle<sys::sennit_region>, buffer: Lent<B>) -> Result<Self> {
        let mut info = sized!(sennit_region_info);
        // SAFETY: safe from any thread, and `info` states its size.
        let queried = check(unsafe { sys::sennit_region_query(handle.0, &mut info) });
        let region = Self {
            handle,
            data: AtomicPtr::new(info.data.cast()),
            len: info.length as usize,
            buffer: Some(buffer),
            rights: Rights(info.rights),
            _context: context.clone(),
        };
        queried.map(|_| region)
    }

    /// The owner's way to read and write it.
    pub fn memory(&self) -> Memory<'_> {
        // SAFETY: the memory is there until the release, and a buffer is out of reach until then.
        unsafe { Memory::new(self.data.load(Ordering::Relaxed), self.len, true) }
    }

    /// The most that its keys can allow.
    pub fn rights(&self) -> Rights {
        self.rights
    }

    /// A key for a peer to [unpack](crate::Endpoint::unpack_key), with some of the region's rights.
    pub fn pack_key(&self, rights: Rights) -> Result<Vec<u8>> {
        // SAFETY: safe from any thread, and `blob` passes a buffer with its capacity.
        checked::blob(|blob, capacity| unsafe {
            sys::sennit_region_pack_key(self.handle.0, rights.0, blob, capacity)
        })
    }

    /// Gives it one name, for as long as it lives. Any connected peer that knows or guesses the
    /// name has all of its rights.
    ///
    /// ```
    /// # let worker = sennit::Worker::new()?;
    /// # let endpoint = worker.connect(&worker.address()?)?;
    /// let region = worker.context().allocate(64, sennit::Rights::ALL)?;
    /// region.publish(42)?;
    /// endpoint.key_from_name(42)?.put(0, b"hi").wait()?;
    ///
    /// let mut seen = [0; 2];
    /// region.memory().read(0, &mut seen)?;
    /// assert_eq!(&seen, b"hi");
    /// # Ok::<(), sennit::Error>(())
    /// ```
    pub fn publish(&self, name: u64) -> Result<()> {
        // SAFETY: safe from any thread.
        check(unsafe { sys::sennit_region_publish(self.handle.0, name) }).map(drop)
    }

    fn release(&mut self) -> Option<Result<B>> {
        let buffer = self.buffer.take()?;
        // SAFETY: safe from any thread, and no view of the memory is left.
        let released = check(unsafe { sys::sennit_region_release(self.handle.0) });
        // SAFETY: after a release no peer reaches the buffer.
        Some(released.map(|_| unsafe { buffer.reclaim() }))
    }
}

impl<B: BufferMut> Region<B> {
    /// Revokes every key, and gives back the buffer with what peers wrote to it.
    pub fn into_buffer(mut self) -> Result<B> {
        self.release().expect("a region is released once")
    }
}

impl<B> Drop for Region<B> {
    fn drop(&mut self) {
        self.release();
    }
}

impl<B> fmt::Debug for Region<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("len", &self.len).field("rights", &self.rights).finish()
    }
}
