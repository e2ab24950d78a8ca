//! The connections over which an endpoint stripes its large transfers.

use std::time::Duration;

use sennit_sys as sys;

use crate::endpoint::Endpoint;
use crate::error::{Result, check};
use crate::ffi::{self, sized};
use crate::mode::Mode;

/// One of an endpoint's connections.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PathInfo {
    /// This side sends its messages by it, and all else that is not striped.
    pub carries_messages: bool,
    /// It does not answer, or has failed. It is used again when it comes back.
    pub is_down: bool,
    /// The bytes of the stripes that it has sent.
    pub bytes_sent: u64,
    /// The bytes of the stripes that it has received.
    pub bytes_received: u64,
    /// As measured by this side's stripes, or 0.
    pub bytes_per_second: u64,
    /// The least that the kernel has seen.
    pub round_trip: Option<Duration>,
    /// This side's interface or RDMA port. It may be empty.
    pub device: String,
    /// The peer's "host:port". It may be empty.
    pub peer: String,
}

impl<M: Mode> Endpoint<M> {
    /// An open endpoint has one path. Others are made once a large transfer wants them.
    ///
    /// ```
    /// # let worker = sennit::Worker::new()?;
    /// let endpoint = worker.connect(&worker.address()?)?;
    /// endpoint.send(1, "hello").wait()?;
    /// let paths = endpoint.paths()?;
    /// assert!(paths.len() == 1 && paths[0].carries_messages);
    /// # Ok::<(), sennit::Error>(())
    /// ```
    pub fn paths(&self) -> Result<Vec<PathInfo>> {
        (0..).map_while(|index| self.path(index).transpose()).collect()
    }

    fn path(&self, index: u32) -> Result<Option<PathInfo>> {
        let mut info = sized!(sennit_path_info);
        // SAFETY: the worker is held, and `info` states its size.
        match unsafe { sys::sennit_endpoint_path(self.handle.0, index, &mut info) } {
            sys::SENNIT_ERR_NOT_FOUND => return Ok(None),
            status => check(status)?,
        };
        Ok(Some(PathInfo {
            carries_messages: info.flags & sys::SENNIT_PATH_CARRIES_MESSAGES != 0,
            is_down: info.flags & sys::SENNIT_PATH_DOWN != 0,
            bytes_sent: info.bytes_sent,
            bytes_received: info.bytes_received,
            bytes_per_second: info.bytes_per_second,
            round_trip: (info.round_trip_ns != 0).then(|| Duration::from_nanos(info.round_trip_ns)),
            device: ffi::array_string(&info.device),
            peer: ffi::array_string(&info.peer),
        }))
    }
}
