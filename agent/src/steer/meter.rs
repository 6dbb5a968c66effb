//! Cuts one process's reads into slices for its tuner. It does no I/O and reads no clock.
//!
//! The probes see reads, and not rows or transactions. So a slice is scored by the wall clock, and
//! says how much of it the process spent wanting more: only then does a rate tell of the policy.

use ringtune_model::kernel::Totals;
use ringtune_model::{Direction, Histogram, Observation};

use crate::collect::feed;

const BLOCK_BYTES: u64 = 8192;
/// A slice in which the reads ran out is taken again, as when a query ends. So many in a row are
/// how the process reads, and the tuner is told.
const RETAKES: u32 = 2;
/// Demand is judged from no fewer looks than the first of these, and older ones fade past the second.
const DEMAND_LOOKS: [f64; 2] = [4.0, 16.0];
/// After this long without a read, the tuner is told that the process is idle.
const IDLE_NS: u64 = 2_000_000_000;

/// A process at one moment.
#[derive(Clone, Copy, Default)]
pub struct Look {
    pub at_ns: u64,
    pub totals: Totals,
}

/// What costs a system call, and so is asked only while a slice is open.
pub trait Process {
    fn is_busy(&self) -> bool;
    fn cpu_ns(&self) -> Option<u64>;
    /// The latencies of its requests so far, if they are wanted.
    fn latency(&self) -> Option<Histogram>;
}

struct Slice {
    start: Look,
    cpu_ns: Option<u64>,
    latency: Option<Box<Histogram>>,
    looks: u32,
    busy_looks: u32,
}

#[derive(Default)]
pub struct Meter {
    last: Look,
    moved_at_ns: u64,
    told_at_ns: u64,
    slice: Option<Slice>,
    retakes: u32,
    /// The latest looks, and how many of them found the process busy.
    demand: (f64, f64),
}

impl Meter {
    /// Whether a slice is open, or one is about to be.
    pub fn is_measuring(&self) -> bool {
        self.slice.is_some() || self.moved_at_ns == self.last.at_ns
    }

    /// Drops the open slice, since reads have gone unseen.
    pub fn interrupt(&mut self) {
        self.slice = None;
    }

    /// Takes a look, and gives a slice once it has lasted `length_ns`.
    pub fn look(
        &mut self,
        now: Look,
        length_ns: u64,
        process: &impl Process,
    ) -> Option<Observation> {
        let waiting = now.totals.reads.submitted > now.totals.reads.completed;
        let moving = waiting || now.totals.reads.completed != self.last.totals.reads.completed;
        self.last = now;
        if moving {
            self.moved_at_ns = now.at_ns;
        }
        let open = |cpu_ns| Slice {
            start: now,
            cpu_ns,
            latency: process.latency().map(Box::new),
            looks: 0,
            busy_looks: 0,
        };
        let Some(slice) = &mut self.slice else {
            self.slice = moving.then(|| open(process.cpu_ns()));
            return self.idleness(now.at_ns);
        };
        slice.looks += 1;
        slice.busy_looks += u32::from(waiting || process.is_busy());
        let elapsed_ns = now.at_ns - slice.start.at_ns;
        if elapsed_ns < length_ns {
            return None;
        }
        let cpu_ns = process.cpu_ns();
        let mut seen = slice.observation(&now, cpu_ns);
        let latency = slice
            .latency
            .as_ref()
            .and_then(|then| Some(process.latency()?.since(then)));
        seen.p99_ns = latency.and_then(|latency| latency.quantile(0.99));
        // The looks see only the first thread, so processor time stands in for the others.
        let running = seen.cpu_ns.unwrap_or(0) as f64 / elapsed_ns.max(1) as f64;
        let looks = f64::from(slice.looks);
        let busy_looks = f64::from(slice.busy_looks).max(running.min(1.0) * looks);
        self.slice = moving.then(|| open(cpu_ns));
        if !moving && self.retakes < RETAKES {
            self.retakes += 1;
            return None;
        }
        (self.retakes, self.told_at_ns) = (0, now.at_ns);
        let [fewest, most] = DEMAND_LOOKS;
        let kept = (most / self.demand.0.max(1.0)).min(1.0);
        self.demand = (
            self.demand.0 * kept + looks,
            self.demand.1 * kept + busy_looks,
        );
        seen.demand = Some(self.demand.1 / self.demand.0.max(fewest));
        Some(seen)
    }

    fn idleness(&mut self, now_ns: u64) -> Option<Observation> {
        let mut seen = Observation::default();
        seen.elapsed_ns = now_ns - self.moved_at_ns.max(self.told_at_ns);
        (seen.elapsed_ns >= IDLE_NS).then(|| {
            self.told_at_ns = now_ns;
            seen
        })
    }
}

impl Slice {
    fn observation(&self, end: &Look, cpu_ns: Option<u64>) -> Observation {
        let totals = end.totals.since(&self.start.totals);
        let reads = totals.reads;
        let mut seen = Observation::default();
        seen.elapsed_ns = end.at_ns - self.start.at_ns;
        seen.active_ns = seen.elapsed_ns;
        seen.bytes = reads.bytes;
        seen.ios = reads.submitted;
        let mean_blocks = reads.mean_size().unwrap_or_default() / BLOCK_BYTES as f64;
        seen.io_blocks = (mean_blocks.max(1.0) * reads.submitted as f64).round() as u64;
        seen.direct_ios = reads.direct;
        seen.async_ios = reads.forced_async;
        // The program's own limit is unknown. Reads this long come from a sequential scan.
        seen.full_ios = if mean_blocks >= 12.0 { seen.ios } else { 0 };
        seen.in_flight_sum = reads.depth_sum;
        seen.consumers = 1;
        seen.cpu_ns = cpu_ns
            .zip(self.cpu_ns)
            .map(|(end, start)| end.saturating_sub(start));
        feed::add(&mut seen, &totals, Direction::Read);
        // NFS and FUSE have no block device, so only the misses tell that reads are cold.
        if reads.block_requests == 0 {
            let missed = reads.cache_misses as f64 * reads.mean_size().unwrap_or_default();
            seen.device_bytes = Some(missed as u64);
        }
        seen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    struct Busy(bool);

    impl Process for Busy {
        fn is_busy(&self) -> bool {
            self.0
        }

        fn cpu_ns(&self) -> Option<u64> {
            None
        }

        fn latency(&self) -> Option<Histogram> {
            None
        }
    }

    /// The slices of 20 ms that come of a look every 4 ms, at a process that does what `doing`
    /// says of each look: whether it has read a block, and whether it is busy.
    fn slices(looks: u64, doing: impl Fn(u64) -> (bool, bool)) -> Vec<Observation> {
        let (mut meter, mut now) = (Meter::default(), Look::default());
        let look = |number| {
            let (read, busy) = doing(number);
            let reads = &mut now.totals.reads;
            reads.submitted += u64::from(read);
            (reads.completed, reads.bytes) = (reads.submitted, reads.submitted * BLOCK_BYTES);
            now.at_ns += 4 * MS;
            meter.look(now, 20 * MS, &Busy(busy))
        };
        (0..looks).filter_map(look).collect()
    }

    #[test]
    fn the_start_and_end_of_a_query_are_not_scored() {
        let seen = slices(300, |look| (look % 30 < 18, look % 30 < 18));
        assert_eq!(seen.len(), 30);
        assert!(
            seen.iter()
                .all(|slice| (slice.bytes, slice.demand) == (5 * BLOCK_BYTES, Some(1.0)))
        );
    }

    #[test]
    fn a_reader_that_sleeps_between_reads_shows_no_demand() {
        for period in [1, 3, 20] {
            let seen = slices(300, |look| (look % period == 0, false));
            assert!(
                !seen.is_empty() && seen.iter().all(|slice| slice.demand == Some(0.0)),
                "{period}"
            );
        }
    }

    #[test]
    fn idleness_is_told_now_and_then() {
        let seen = slices(1100, |_| (false, false));
        assert_eq!(
            seen.iter().map(|slice| slice.active_ns).collect::<Vec<_>>(),
            [0, 0]
        );
    }
}
