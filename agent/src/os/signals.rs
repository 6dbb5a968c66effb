//! Turns the signals that end a program into events, so that a command can tidy up first.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator;
use signal_hook::low_level::emulate_default_handler;

use super::{stderr, thread};

/// A repeat sooner than this is an echo: `timeout` and `sudo` can deliver one signal twice.
const PATIENCE: Duration = Duration::from_secs(1);

/// What SIGHUP means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hangup {
    /// The terminal has gone. Under `nohup` that is no reason to stop.
    Stops,
    /// The settings are to be read again, under `nohup` too.
    Reloads,
}

/// Catches signals for the rest of the process's life.
///
/// A signal that is repeated while the first still waits for an answer ends the process at once,
/// so a command that is stuck on a dead disk can still be stopped.
pub struct Signals {
    waiting_since: Arc<Mutex<Option<Instant>>>,
}

impl Signals {
    /// Gives each signal to `deliver`, on a thread of their own.
    pub fn catch(hangup: Hangup, mut deliver: impl FnMut(i32) + Send + 'static) -> Result<Self> {
        let wanted = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
        let ignored = match hangup {
            Hangup::Stops => ignored_mask(),
            Hangup::Reloads => 0,
        };
        let mut incoming = iterator::Signals::new(
            wanted
                .into_iter()
                .filter(|&signal| signal != SIGHUP || ignored >> (signal - 1) & 1 == 0),
        )
        .context("cannot catch signals")?;
        let waiting_since = Arc::default();
        let watcher = Self {
            waiting_since: Arc::clone(&waiting_since),
        };
        thread::spawn("signals", move || {
            for signal in incoming.forever() {
                if signal == SIGHUP && hangup == Hangup::Reloads {
                    deliver(signal);
                    continue;
                }
                stderr::stop_waiting();
                let since = *watcher.lock().get_or_insert_with(Instant::now);
                if signal != SIGHUP && since.elapsed() > PATIENCE {
                    ringtune_tui::Terminal::restore();
                    let _ = emulate_default_handler(signal);
                }
                deliver(signal);
            }
        })?;
        Ok(Self { waiting_since })
    }

    /// Whether a signal has asked the command to stop.
    pub fn waiting(&self) -> bool {
        self.lock().is_some()
    }

    /// Notes that the command has dealt with the signal and goes on.
    pub fn answered(&self) {
        *self.lock() = None;
    }

    fn lock(&self) -> MutexGuard<'_, Option<Instant>> {
        thread::lock(&self.waiting_since)
    }
}

/// The signals that this process was started ignoring, as `nohup` arranges for SIGHUP.
fn ignored_mask() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .unwrap_or(0)
}
