//! Memory that peers may be given access to.

use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{fmt, ops};

use sennit_sys as sys;

use crate::buffer::{Buffer, BufferMut, Lent, Readable, Span};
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

    /// The same as [`allocate`](Self::allocate), but large messages from a [part](Region::part) of
    /// it cost least on RDMA. Whoever receives one could then read all of the region, with no key.
    pub fn allocate_for_peers_to_read(&self, size: usize, rights: Rights) -> Result<Region> {
        self.allocate_with(size, rights, sys::SENNIT_REGION_PEERS_MAY_READ)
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
        self.register_with(buffer, rights, 0)
    }

    /// The same, with the effect that [`Context::allocate_for_peers_to_read`] describes.
    pub fn register_for_peers_to_read<B: BufferMut>(
        &self,
        buffer: B,
        rights: Rights,
    ) -> Result<Region<B>, Error<B>> {
        self.register_with(buffer, rights, sys::SENNIT_REGION_PEERS_MAY_READ)
    }

    fn register_with<B: BufferMut>(
        &self,
        buffer: B,
        rights: Rights,
        flags: u32,
    ) -> Result<Region<B>, Error<B>> {
        let options = sized!(sennit_region_options, rights: rights.0, flags: flags);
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

    /// Some of its bytes, as a buffer to send. An RDMA device reads them where they lie, and
    /// registers nothing for that. The part keeps the region open.
    ///
    /// ```
    /// # let worker = sennit::Worker::new()?;
    /// # let endpoint = worker.connect(&worker.address()?)?;
    /// use sennit::Rights;
    /// use std::sync::Arc;
    ///
    /// let region = Arc::new(worker.context().allocate_for_peers_to_read(64, Rights::READ)?);
    /// region.memory().write(10, b"hello")?;
    ///
    /// endpoint.send(7, region.part(10..15)?).wait()?;
    /// assert_eq!(worker.recv(7).wait()?.data(), b"hello");
    /// assert!(region.part(60..65).is_err());
    /// # Ok::<(), sennit::Error>(())
    /// ```
    pub fn part(self: &Arc<Self>, range: ops::Range<usize>) -> Result<RegionPart<B>> {
        if range.start > range.end || range.end > self.len {
            let text = format!("the bytes {range:?} are not within a region of {}", self.len);
            return Err(Error::new(sys::SENNIT_ERR_OUT_OF_BOUNDS, text));
        }
        Ok(RegionPart { region: Arc::clone(self), range })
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

/// A stretch of a region that a send or a put can own. See [`Region::part`].
// It is no `BufferMut`, since a multi-receive gives plain references to its buffer.
#[derive(Debug)]
pub struct RegionPart<B = ()> {
    region: Arc<Region<B>>,
    range: ops::Range<usize>,
}

impl<B: Send + Sync + 'static> Buffer for RegionPart<B> {}

// SAFETY: the range is within the region, which cannot be released while it is shared.
unsafe impl<B: Send + Sync + 'static> Readable for RegionPart<B> {
    fn span(&self) -> Span {
        let data = self.region.data.load(Ordering::Relaxed);
        Span::one(data.wrapping_add(self.range.start), self.range.len())
    }
}
