//! The blocks of a batched put or get.

use std::mem::offset_of;

use sennit_sys as sys;

/// One block of a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Extent {
    /// Where it lies in the local buffer.
    pub local_offset: u64,
    /// Where it lies in the region.
    pub remote_offset: u64,
    /// Its size.
    pub length: u64,
}

const _: () = assert!(
    size_of::<Extent>() == size_of::<sys::sennit_extent>()
        && offset_of!(Extent, remote_offset) == offset_of!(sys::sennit_extent, remote_offset)
        && offset_of!(Extent, length) == offset_of!(sys::sennit_extent, length)
);

impl Extent {
    pub(crate) fn raw(extents: &[Self]) -> (*const sys::sennit_extent, u64) {
        (extents.as_ptr().cast(), extents.len() as u64)
    }
}
