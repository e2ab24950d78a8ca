//! Passes a context's log on to the `log` crate.
//!
//! Lines arise deep inside the library, which a logger could enter again. So they go through a
//! channel, and a thread of the context's own gives them to the logger.

use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use log::{Level, LevelFilter};

use crate::log_line::{LogLevel, LogLine};

const BACKLOG: usize = 4096;

/// Dropping it waits for the last line, which follows the end of the channel's sender.
pub(crate) struct Forwarder(Option<JoinHandle<()>>);

impl Forwarder {
    pub(crate) fn start() -> Option<(Self, SyncSender<LogLine>)> {
        let (sender, lines) = mpsc::sync_channel(BACKLOG);
        let thread = thread::Builder::new().name("sennit-log".into());
        let thread = thread.spawn(move || lines.iter().for_each(forward)).ok()?;
        Some((Self(Some(thread)), sender))
    }
}

/// The value of the setting `log_level` that suits the program's logger, if it has one.
pub(crate) fn wanted_level() -> Option<&'static str> {
    match log::max_level() {
        LevelFilter::Off => None,
        LevelFilter::Error => Some("error"),
        LevelFilter::Warn => Some("warning"),
        LevelFilter::Info => Some("info"),
        LevelFilter::Debug | LevelFilter::Trace => Some("debug"),
    }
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
