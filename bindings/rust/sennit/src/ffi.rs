//! The header's conventions for handles, text, blobs and time.

use std::ffi::{CStr, c_char, c_void};
use std::hash::{Hash, Hasher};
use std::time::{Duration, Instant};
use std::{fmt, ptr, slice};

/// A struct that begins with its size, with every other field zero.
macro_rules! sized {
    ($type:ident $(, $field:ident: $value:expr)* $(,)?) => {{
        #[allow(clippy::needless_update, reason = "the struct may grow")]
        let value = sennit_sys::$type {
            size: size_of::<sennit_sys::$type>() as u32,
            $($field: $value,)*
            ..Default::default()
        };
        value
    }};
}
pub(crate) use sized;

/// A handle of the library, which checks it at each use.
pub(crate) struct Handle<T>(pub *mut T);

// SAFETY: a handle is a number, never dereferenced. The types that use one keep to the thread rule
// of its worker by also holding a `WorkerRef`.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    pub const NULL: Self = Self(ptr::null_mut());
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Handle<T> {}

impl<T> Hash for Handle<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Runs a call that takes `(text, capacity)`, with more room until its text fits.
pub(crate) fn text(mut call: impl FnMut(*mut c_char, u32) -> i32) -> Result<String, i32> {
    let mut room = vec![0u8; 256];
    loop {
        let status = call(room.as_mut_ptr().cast(), room.len() as u32);
        let length = usize::try_from(status).map_err(|_| status)?;
        if length < room.len() {
            return Ok(String::from_utf8_lossy(&room[..length]).into_owned());
        }
        room.resize(length + 1, 0);
    }
}

/// The length of something that the ABI counts in 32 bits. A longer one is past every limit, and so
/// is what this returns for it.
pub(crate) fn length32<T>(items: &[T]) -> u32 {
    u32::try_from(items.len()).unwrap_or(u32::MAX)
}

/// # Safety
/// `text` is null or a terminated string.
pub(crate) unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// The text in a fixed array of an info struct.
pub(crate) fn array_string(text: &[c_char]) -> String {
    let bytes: Vec<u8> = text.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&c| c != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// # Safety
/// `data` is null, or its `size` bytes stay readable and unchanged for `'a`.
pub(crate) unsafe fn bytes<'a>(data: *const c_void, size: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if data.is_null() { &[] } else { unsafe { slice::from_raw_parts(data.cast(), size) } }
}

pub(crate) fn nanoseconds(time: Duration) -> i64 {
    i64::try_from(time.as_nanos()).unwrap_or(i64::MAX)
}

/// When a wait gives up.
#[derive(Clone, Copy, Debug)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) const NEVER: Self = Self(None);

    pub(crate) fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    #[inline]
    pub(crate) fn left(self) -> Option<Duration> {
        self.0.map(|end| end.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }

    /// Runs a call that takes a timeout, again whenever a signal interrupts it.
    #[inline(always)]
    pub(crate) fn wait(self, mut call: impl FnMut(i64) -> i32) -> i32 {
        loop {
            let status = call(self.left().map_or(sennit_sys::SENNIT_FOREVER.into(), nanoseconds));
            if status != sennit_sys::SENNIT_ERR_INTERRUPTED {
                return status;
            }
        }
    }
}
