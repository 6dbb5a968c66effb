//! The agent's log. Whatever reads it may stall, and that must not keep the agent from its work, or
//! from stopping.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use anyhow::Result;

use crate::{os, output};

const MOST_WAITING_LINES: usize = 1024;
/// How long the last lines may take to be written.
const PATIENCE: Duration = Duration::from_secs(1);

/// Writes to standard error, from a thread of its own.
pub struct Log {
    lines: Option<SyncSender<String>>,
    /// It hangs up once every line is written.
    written: Receiver<()>,
    dropped: u64,
}

impl Log {
    pub fn start() -> Result<Self> {
        let (lines, waiting) = mpsc::sync_channel::<String>(MOST_WAITING_LINES);
        let (writing, written) = mpsc::channel();
        let write = move || {
            waiting.iter().for_each(|line| output::note(&line));
            drop(writing);
        };
        os::thread::spawn("log", write)?;
        Ok(Self {
            lines: Some(lines),
            written,
            dropped: 0,
        })
    }

    /// Queues a line. One for which there is no room is dropped, and the next says so.
    pub fn write(&mut self, line: String) {
        let line = match self.dropped {
            0 => line,
            count => format!("the log was full; lines dropped: {count}\n{line}"),
        };
        let queued = self
            .lines
            .as_ref()
            .is_some_and(|lines| lines.try_send(line).is_ok());
        self.dropped = if queued { 0 } else { self.dropped + 1 };
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.lines = None;
        let _ = self.written.recv_timeout(PATIENCE);
    }
}
