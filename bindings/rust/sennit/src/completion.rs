//! A completion, as the owner of the message that it may carry.

use std::{ptr, slice};

use sennit_sys as sys;

use crate::envelope::{EndpointId, Envelope};
use crate::error::{Result, check};
use crate::ffi::{self, Handle};

pub(crate) const STRIDE: u32 = size_of::<sys::sennit_completion>() as u32;

pub(crate) struct Completion(sys::sennit_completion);

// SAFETY: a message's memory is its owner's alone, and may be released from any thread, even after
// its worker is gone. The other calls on a message are made by types that also hold a `WorkerRef`.
unsafe impl Send for Completion {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for Completion {}

impl Completion {
    /// # Safety
    /// The library wrote all of `completion`, and nothing else owns its message.
    #[inline]
    pub unsafe fn new(completion: sys::sennit_completion) -> Self {
        Self(completion)
    }

    #[inline]
    pub fn fields(&self) -> &sys::sennit_completion {
        &self.0
    }

    #[inline]
    pub fn kind(&self) -> sys::sennit_kind {
        self.0.kind.into()
    }

    #[inline]
    pub fn has(&self, flag: sys::sennit_completion_flag) -> bool {
        u32::from(self.0.flags) & flag != 0
    }

    /// Whether it owns a message that came whole. After a failure, `size` is not that of `data`.
    #[inline]
    pub fn has_message(&self) -> bool {
        !self.0.message.is_null() && self.0.status == sys::SENNIT_OK
    }

    /// `worker` is the serial number of the worker that it came from.
    #[inline]
    pub fn envelope(&self, worker: u64) -> Envelope {
        let fields = self.fields();
        Envelope {
            tag: fields.tag,
            size: fields.size as usize,
            immediate: self.has(sys::SENNIT_COMPLETION_IMMEDIATE).then_some(fields.immediate),
            source: EndpointId { handle: Handle(fields.source), worker },
            source_value: fields.source_value,
        }
    }

    pub fn header(&self) -> &[u8] {
        if !self.has_message() {
            return &[];
        }
        // SAFETY: the header lives until the message is released or consumed, which takes `self`.
        unsafe { ffi::bytes(self.0.header, self.0.header_size as usize) }
    }

    /// The message's payload, or nothing if that is not here.
    #[inline]
    pub fn data(&self) -> &[u8] {
        if !self.has_message() {
            return &[];
        }
        // SAFETY: as for the header.
        unsafe { ffi::bytes(self.0.data, self.0.size as usize) }
    }

    pub fn data_mut(&mut self) -> &mut [u8] {
        if !self.has_message() || self.0.data.is_null() {
            return &mut [];
        }
        // SAFETY: as for the header; the bytes are writable, and `self` is their only owner.
        unsafe { slice::from_raw_parts_mut(self.0.data.cast(), self.0.size as usize) }
    }

    /// Runs a call that consumes the message unless it fails.
    pub fn consume(mut self, call: impl FnOnce(*mut sys::sennit_message) -> i32) -> Result<()> {
        check(call(self.0.message))?;
        self.0.message = ptr::null_mut();
        Ok(())
    }

    /// # Safety
    /// The call keeps to the thread rule of the message's worker.
    pub unsafe fn put_back(self) -> Result<()> {
        // SAFETY: the caller's promise.
        self.consume(|message| unsafe { sys::sennit_message_put_back(message) })
    }
}

impl Drop for Completion {
    #[inline]
    fn drop(&mut self) {
        if !self.0.message.is_null() {
            // SAFETY: a release is safe from any thread, and no borrow of the message is left.
            unsafe { sys::sennit_message_release(self.0.message) };
        }
    }
}
