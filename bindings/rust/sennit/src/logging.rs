//! Passes a context's log on to the `log` crate.
//!
//! Lines arise deep inside the library, which a logger could enter again. So they go through a
//! channel, and a thread of the context's own gives them to the logger.

use std::env;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use log::{Level, LevelFilter};
use sennit_sys as sys;

use crate::context::{ContextBuilder, LogLevel, LogLine};

const BACKLOG: usize = 4096;

/// Dropping it waits for the last line, which follows the end of the channel's sender.
pub(crate) struct Forwarder(Option<JoinHandle<()>>);

impl Forwarder {
    /// Does nothing if the program has no logger, or has its own channel for the lines.
    pub(crate) fn start(builder: &mut ContextBuilder) -> Option<Self> {
        let level = match log::max_level() {
            _ if builder.log.is_some() => return None,
            LevelFilter::Off => return None,
            LevelFilter::Error => "error",
            LevelFilter::Warn => "warning",
            LevelFilter::Info => "info",
            LevelFilter::Debug | LevelFilter::Trace => "debug",
        };
        let (sender, lines) = mpsc::sync_channel(BACKLOG);
        let thread = thread::Builder::new().name("sennit-log".into());
        let thread = thread.spawn(move || lines.iter().for_each(forward)).ok()?;
        if !has_level(builder) {
            builder.settings.push(("log_level".into(), level.into()));
        }
        builder.log = Some(Arc::new(sender));
        Some(Self(Some(thread)))
    }
}

fn has_level(builder: &ContextBuilder) -> bool {
    let reads_environment = builder.flags & sys::SENNIT_CONTEXT_NO_ENVIRONMENT == 0;
    builder.settings.iter().any(|(name, _)| name.to_ascii_lowercase().ends_with("log_level"))
        || (reads_environment && env::var_os("SENNIT_LOG_LEVEL").is_some_and(|it| !it.is_empty()))
}

fn forward(line: LogLine) {
    let level = match line.level {
        LogLevel::Error => Level::Error,
        LogLevel::Warning => Level::Warn,
        LogLevel::Info => Level::Info,
        LogLevel::Debug => Level::Debug,
    };
    log::log!(target: "sennit", level, "{}", line.text);
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take().filter(|it| it.thread().id() != thread::current().id())
        {
            let _ = thread.join();
        }
    }
}
