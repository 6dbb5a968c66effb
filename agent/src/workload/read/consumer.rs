//! What a job does with each block: sum it, add it to the CRC, and keep to the pace.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use uring_engine::checksum::sum_words;

use super::load::Load;
use super::plan::Setup;
use super::verify::{BadPages, Verify};
use crate::workload::Stop;

/// A paced consumer looks at the clock about this often a second.
const PACE_CHECKS: f64 = 1000.0;
/// It sleeps at most this long at a time, so that it notices a halt.
const NAP: Duration = Duration::from_millis(10);

/// What has been consumed.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub bytes: u64,
    pub blocks: u64,
    /// Streams opened.
    pub scans: u64,
    /// Index entries consumed, and the batches loaded to find them and those ahead.
    pub rows: u64,
    pub batches: u64,
    /// The wrapping total of all that `--work` summed.
    pub sum: u64,
    pub crc: crc32fast::Hasher,
    pub bad_pages: BadPages,
}

impl Tally {
    /// Adds what was delivered after all of this.
    pub fn append(&mut self, later: Self) {
        self.bytes += later.bytes;
        self.blocks += later.blocks;
        self.scans += later.scans;
        self.rows += later.rows;
        self.batches += later.batches;
        self.sum = self.sum.wrapping_add(later.sum);
        self.crc.combine(&later.crc);
        self.bad_pages
            .add(later.bad_pages.count, later.bad_pages.listed);
    }
}

pub struct Consumer<'a> {
    pub tally: Tally,
    halt: &'a Stop,
    work: u64,
    pub wants_crc: bool,
    started: Instant,
    bytes_per_second: f64,
    /// The count of bytes at which to look at the clock again.
    next_check_bytes: u64,
}

impl<'a> Consumer<'a> {
    pub fn new(setup: &Setup, load: &Load, halt: &'a Stop) -> Self {
        Self {
            tally: Tally::default(),
            halt,
            work: load.work,
            wants_crc: setup.verify == Some(Verify::Crc32),
            started: Instant::now(),
            bytes_per_second: load.rate.unwrap_or(0) as f64 / setup.jobs as f64,
            next_check_bytes: if load.rate.is_some() { 0 } else { u64::MAX },
        }
    }

    #[inline]
    pub fn halted(&self) -> bool {
        self.halt.is_requested()
    }

    #[inline]
    pub fn consume(&mut self, block: &[u8]) {
        for _ in 0..self.work {
            // Hidden from the compiler, which would otherwise sum once and multiply.
            self.tally.sum = self.tally.sum.wrapping_add(sum_words(black_box(block)));
        }
        if self.wants_crc {
            self.tally.crc.update(block);
        }
        self.tally.blocks += 1;
        self.tally.bytes += block.len() as u64;
        if self.tally.bytes >= self.next_check_bytes {
            self.keep_pace();
        }
    }

    fn keep_pace(&mut self) {
        self.next_check_bytes = self.tally.bytes + (self.bytes_per_second / PACE_CHECKS) as u64;
        let due = Duration::from_secs_f64(self.tally.bytes as f64 / self.bytes_per_second);
        while let Some(early) = due
            .checked_sub(self.started.elapsed())
            .filter(|_| !self.halted())
        {
            thread::sleep(early.min(NAP));
        }
    }
}
