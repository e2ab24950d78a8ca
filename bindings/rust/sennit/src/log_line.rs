//! The lines of the log.

/// How much a [`LogLine`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum LogLevel {
    /// Something failed.
    Error,
    /// Something is probably wrong.
    Warning,
    /// An event in the life of a worker or an endpoint.
    Info,
    /// Detail.
    Debug,
}

/// One line of the library's log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogLine {
    /// How much it matters.
    pub level: LogLevel,
    /// With no newline, and with control characters escaped.
    pub text: String,
}
