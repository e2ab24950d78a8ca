//! Raw declarations of libsennit. The header `sennit.h` is their reference, and the crate `sennit`
//! is their safe form.
//!
//! The library is found with pkg-config. The feature `vendored` builds the bundled sources
//! instead, unless the variable `LIBSENNIT_NO_VENDOR` is set to anything but `0`.
//!
//! ```
//! use sennit_sys::*;
//!
//! let mut info = sennit_library_info::default();
//! info.size = size_of_val(&info) as u32;
//! assert_eq!(unsafe { sennit_library_query(&mut info) }, SENNIT_OK);
//! assert_ne!(info.features & SENNIT_FEATURE_TAGS, 0);
//! ```

#![no_std]
#![allow(non_camel_case_types, clippy::undocumented_unsafe_blocks)]

// Written by bindgen: run `./dev test rust-sys --update` after changing the header.
include!("bindings.rs");
