//! Times a load against a reference that no probe touches.
//!
//! A shared core runs at several speeds, which differ by more than the probes cost. So short bursts
//! of the load take turns with reads of a file in memory, and a measurement is the ratio of the two.

use std::any::Any;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use ringtune_model::Ratio;
use ringtune_tests::pairs::interleave;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{BLOCK_BYTES, FILE_BYTES, interval, median, scan};

/// The steps of a burst: enough to have their share of timed requests.
pub const BURST: u64 = 512;
const REFERENCE_READS: usize = 128;
const MEASURING: Duration = Duration::from_millis(100);

/// A way of probing, by name. It lasts until what the function returns is dropped.
pub type Case<'a> = (&'a str, &'a dyn Fn() -> Box<dyn Any>);

pub struct Gauge {
    file: File,
    offsets: Box<dyn Iterator<Item = u64>>,
    block: Vec<u8>,
}

impl Gauge {
    pub fn new() -> Self {
        let mut file = File::from(memfd_create("reference", MemfdFlags::CLOEXEC).expect("a file"));
        io::copy(&mut io::repeat(1).take(FILE_BYTES), &mut file).expect("memory for it");
        Self {
            file,
            offsets: Box::new(scan()),
            block: vec![0; BLOCK_BYTES as usize],
        }
    }

    /// Runs bursts for `time`. For each, the nanoseconds of a step and of a reference read.
    pub fn turns(&mut self, time: Duration, mut burst: impl FnMut()) -> Vec<(f64, f64)> {
        let (start, mut turns) = (Instant::now(), Vec::new());
        while start.elapsed() < time {
            let began = Instant::now();
            burst();
            let between = Instant::now();
            for offset in self.offsets.by_ref().take(REFERENCE_READS) {
                (self.file.read_exact_at(&mut self.block, offset)).expect("a block");
            }
            turns.push((
                (between - began).as_nanos() as f64 / BURST as f64,
                between.elapsed().as_nanos() as f64 / REFERENCE_READS as f64,
            ));
        }
        turns
    }

    /// Prints what each case adds to a step of `burst`, and what the first adds to each other one.
    pub fn compare(&mut self, title: &str, cases: &[Case], mut burst: impl FnMut()) {
        let mut references = Vec::new();
        let measured = interleave(cases.len() + 1, |rival| {
            let _probing = cases.get(rival).map(|(_, start)| start());
            let turns = self.turns(MEASURING, &mut burst);
            references.push(median(turns.iter().map(|turn| turn.1)).median);
            median(turns.iter().map(|(step, reference)| step / reference)).median
        });
        let (bare, reference_ns) = (cases.len(), median(references.into_iter()).median);
        let added = |rival, baseline| {
            let mut added = measured.difference(rival, baseline);
            for figure in [&mut added.median, &mut added.low, &mut added.high] {
                *figure *= reference_ns;
            }
            interval(added, "ns")
        };
        let bare_ns = measured.median(bare) * reference_ns;
        println!("{title}: {bare_ns:.0} ns unprobed; a reference read takes {reference_ns:.0} ns");
        for (rival, (name, _)) in cases.iter().enumerate() {
            let Ratio {
                median, low, high, ..
            } = measured.ratio(rival, bare);
            let over = (rival > 0).then(|| format!("; the first, {} more", added(0, rival)));
            println!(
                "  {name:<26} adds {:<22} {median:.3}x ({low:.3} to {high:.3}){}",
                added(rival, bare),
                over.unwrap_or_default()
            );
        }
    }
}
