//! How far a transfer has come, over short results and interruptions.

use rustix::io::Errno;

/// How many `EINTR`s and `EAGAIN`s in a row make an error.
const MOST_INTERRUPTIONS: u32 = 1000;

#[derive(Default)]
pub(crate) struct Progress {
    /// The bytes that are dealt with.
    pub(crate) done: usize,
    interruptions: u32,
}

/// Why a transfer cannot go on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stop {
    /// Nothing was moved, as at the end of a file.
    Empty,
    Failed(Errno),
}

impl Progress {
    /// Takes in the result of a request for the bytes from `done` to `target`. The next request
    /// starts at a multiple of `alignment`.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        result: Result<usize, Errno>,
        target: usize,
        alignment: usize,
    ) -> Result<(), Stop> {
        let interruptions = std::mem::take(&mut self.interruptions);
        match result {
            Ok(bytes) if self.done + bytes >= target => self.done = target,
            Ok(bytes) if bytes >= alignment => self.done += bytes - bytes % alignment,
            Ok(_) => return Err(Stop::Empty),
            Err(Errno::INTR | Errno::AGAIN) if interruptions < MOST_INTERRUPTIONS => {
                self.interruptions = interruptions + 1;
            }
            Err(errno) => return Err(Stop::Failed(errno)),
        }
        Ok(())
    }
}
