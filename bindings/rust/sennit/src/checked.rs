//! Checks around calls of the library, whose failures become an `Error`.

use std::ffi::{CString, c_void};
use std::ptr;

use crate::error::{Error, Result, check};
use crate::ffi::Handle;

/// Runs a call that makes a handle.
pub(crate) fn handle<T>(call: impl FnOnce(&mut *mut T) -> i32) -> Result<Handle<T>> {
    let mut handle = Handle::NULL;
    check(call(&mut handle.0))?;
    Ok(handle)
}

/// Runs a call that takes `(blob, capacity)`: once to measure, and once to fill.
pub(crate) fn blob(mut call: impl FnMut(*mut c_void, u32) -> i32) -> Result<Vec<u8>> {
    let capacity = check(call(ptr::null_mut(), 0))?;
    let mut blob = vec![0; capacity as usize];
    if capacity > 0 {
        let length = check(call(blob.as_mut_ptr().cast(), capacity))?;
        blob.truncate(length as usize);
    }
    Ok(blob)
}

pub(crate) fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid(format!("{what} contains a zero byte")))
}

/// Compares the serial numbers of two workers. An object of another worker must be refused, since
/// it may belong to another thread.
#[inline]
pub(crate) fn same_worker(what: &str, owner: u64, user: u64) -> Result<()> {
    if owner == user { Ok(()) } else { Err(foreign(what)) }
}

#[cold]
fn foreign(what: &str) -> Error {
    Error::invalid(format!("{what} belongs to another worker"))
}
