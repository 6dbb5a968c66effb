//! Shuttle's threads and locks, and a clock that its seed decides.

use std::cell::Cell;
use std::ops::Add;
use std::time::Duration;

use shuttle::rand::{Rng, thread_rng};
pub(crate) use shuttle::sync::{Condvar, Mutex, atomic, mpsc};

pub(crate) mod thread {
    use std::{io, num::NonZero};

    pub(crate) use shuttle::thread::*;

    /// On one core, a thread that spins yields.
    pub(crate) fn available_parallelism() -> io::Result<NonZero<usize>> {
        Ok(NonZero::<usize>::MIN)
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Instant(Duration);

impl Instant {
    /// Each look takes up to 80 us, so that a call may or may not count as blocked.
    pub(crate) fn now() -> Self {
        // All of a test's threads run in one of the system's.
        thread_local!(static MICROS: Cell<u64> = const { Cell::new(0) });
        let step = thread_rng().gen_range(1..80);
        MICROS.set(MICROS.get() + step);
        Self(Duration::from_micros(MICROS.get()))
    }

    pub(crate) fn elapsed(self) -> Duration {
        Self::now().0 - self.0
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time)
    }
}
