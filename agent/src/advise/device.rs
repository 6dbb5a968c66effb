//! What a device gives at each depth, from a moment of direct reads, which leave the caches alone.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

use ringtune_model::Ratio;

use super::BLOCK_BYTES;

const SPELL: Duration = Duration::from_millis(80);
const DEEPEST: u32 = 128;
/// A greater depth is worth having if it gives this much more.
const WORTHWHILE: f64 = 1.15;

#[repr(align(4096))]
struct Block([u8; BLOCK_BYTES as usize]);

#[derive(Clone, Debug)]
pub struct Device {
    /// The median for one read at a time.
    pub latency_ns: f64,
    /// The most reads a second that it gave with up to 1, 2, 4 and so on in flight.
    rates: Vec<f64>,
}

impl Device {
    /// Reads scattered blocks of `file`, which is open for direct I/O. The depth doubles until that
    /// has twice given no more, so that the device's other users are not kept waiting for nothing.
    pub fn measure(file: &File) -> Option<Self> {
        let blocks = file.metadata().ok()?.len() / BLOCK_BYTES;
        let latencies = read_until(file, blocks, Instant::now() + SPELL)?;
        let latency_ns = Ratio::of(latencies.iter().copied())?.median;
        let mut rates = vec![rate(&latencies)];
        while 1 << rates.len() <= DEEPEST
            && !matches!(rates[..], [.., earlier, _, last] if last < earlier * WORTHWHILE)
        {
            let rate = rate_at(file, blocks, 1 << rates.len())?;
            rates.push(rate.max(rates[rates.len() - 1]));
        }
        Some(Self { latency_ns, rates })
    }

    /// Reads a second with `depth` in flight.
    pub fn rate(&self, depth: u32) -> f64 {
        let at = |step: u32| self.rates[(step as usize).min(self.rates.len() - 1)];
        let step = depth.max(1).ilog2();
        let beyond = f64::from(depth.max(1)) / f64::from(1 << step) - 1.0;
        at(step) + (at(step + 1) - at(step)) * beyond
    }

    /// The least depth beyond which it gives little more.
    pub fn useful_depth(&self) -> u32 {
        let mut depths = (0..).map(|step| 1 << step);
        let enough = depths.find(|depth| !self.rewards(*depth, DEEPEST));
        enough.unwrap_or(DEEPEST)
    }

    pub fn rewards(&self, from: u32, to: u32) -> bool {
        self.rate(to) >= self.rate(from) * WORTHWHILE
    }
}

fn rate_at(file: &File, blocks: u64, depth: u32) -> Option<f64> {
    let end = Instant::now() + SPELL;
    thread::scope(|scope| {
        let start = |_| {
            let reader = thread::Builder::new().stack_size(128 << 10);
            reader.spawn_scoped(scope, || read_until(file, blocks, end))
        };
        let readers: Vec<_> = (0..depth).map(start).collect();
        let latencies = readers.into_iter().map(|reader| reader.ok()?.join().ok()?);
        let latencies = latencies.collect::<Option<Vec<_>>>()?.concat();
        // Little's law, which also holds for a read that outlasts the spell.
        let span_ns = latencies.iter().sum::<f64>() / f64::from(depth);
        Some(latencies.len() as f64 * 1e9 / span_ns.max(SPELL.as_nanos() as f64))
    })
}

fn rate(latencies: &[f64]) -> f64 {
    latencies.len() as f64 * 1e9 / latencies.iter().sum::<f64>()
}

/// The latency of each read, in nanoseconds.
fn read_until(file: &File, blocks: u64, end: Instant) -> Option<Vec<f64>> {
    let mut block = Block([0; _]);
    let mut latencies = Vec::new();
    while Instant::now() < end {
        let (offset, started) = (fastrand::choice(0..blocks as usize)?, Instant::now());
        file.read_at(&mut block.0, offset as u64 * BLOCK_BYTES)
            .ok()?;
        latencies.push(started.elapsed().as_nanos() as f64);
    }
    Some(latencies)
}
