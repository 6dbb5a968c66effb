//! Standard error, whose reader may stall. That must not keep a command from answering a signal.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// A pipe that has any room takes this much without blocking.
const PIECE_BYTES: usize = 4096;
const LOOK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
/// After a signal, a reader has so many looks to make room.
const MOST_LOOKS: u32 = 6;

static SIGNALLED: AtomicBool = AtomicBool::new(false);
/// The looks that have found no room, since the signal and since there last was some.
static VAIN_LOOKS: AtomicU32 = AtomicU32::new(0);

/// From now on, lines that the reader has no room for are dropped.
pub fn stop_waiting() {
    SIGNALLED.store(true, Relaxed);
}

/// Writes a line, if anybody is there to read it.
pub fn note(line: &str) {
    let (line, stderr) = (format!("{line}\n"), io::stderr().lock());
    let mut rest = line.as_bytes();
    while !rest.is_empty() {
        let has_stalled = VAIN_LOOKS.load(Relaxed) >= MOST_LOOKS;
        let wait = if has_stalled {
            Timespec::default()
        } else {
            LOOK
        };
        match poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&wait)) {
            Ok(0) if has_stalled => return,
            Ok(0) | Err(Errno::INTR) => {
                VAIN_LOOKS.fetch_add(SIGNALLED.load(Relaxed).into(), Relaxed);
                continue;
            }
            _ => VAIN_LOOKS.store(0, Relaxed),
        }
        match rustix::io::write(&stderr, &rest[..rest.len().min(PIECE_BYTES)]) {
            Ok(written @ 1..) => rest = &rest[written..],
            Err(Errno::INTR | Errno::AGAIN) => {}
            _ => return,
        }
    }
}
