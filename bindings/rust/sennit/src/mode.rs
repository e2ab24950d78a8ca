//! A worker's thread rule, as the bounds that users write.

#[cfg(feature = "tokio")]
use crate::driver::Driven as Sealed;
#[cfg(not(feature = "tokio"))]
use crate::sharing::Sharing as Sealed;
use crate::sharing::{Shared, Single};

/// How a worker and its objects may be used from threads: [`Single`] or [`Shared`].
pub trait Mode: Sealed {}

impl Mode for Single {}
impl Mode for Shared {}

/// Says which callbacks a mode can run: any for [`Single`], and `Send` ones for [`Shared`].
pub trait Runs<F>: Mode + Admits<F> {}

impl<F> Runs<F> for Single {}
impl<F: Send> Runs<F> for Shared {}

/// Seals `Runs`, which a user could otherwise implement for a type of their own.
pub trait Admits<F> {}

impl<F> Admits<F> for Single {}
impl<F: Send> Admits<F> for Shared {}
