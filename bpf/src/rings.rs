//! The probes' records of rings: reading them, and recycling those that are no longer used.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use aya::Ebpf;
use aya::maps::{Array, MapData, MapError, Queue};
use ringtune_model::Histogram;
use ringtune_model::kernel::{Ring, Shapes, Totals, Workers};

use crate::layout::{self, Plain};
use crate::load::{share, take};
use crate::shared::Shared;
use crate::{Error, names};

/// No probe sees a ring close. So a ring that has been quiet for this long gives up its record when
/// records run short, or when its process has too many newer ones.
const QUIET_NS: u64 = 10_000_000_000;
/// A record is closed for this long before it is reused, so that no probe still has it in hand.
pub const GRACE_NS: u64 = 100_000_000;
/// While no ring is in use, ended processes are looked for only this often.
const SWEEP_NS: u64 = 10_000_000_000;

const SHAPES_BYTES: usize = size_of::<layout::Shapes>();

/// How much is kept of rings that are no longer in use.
#[derive(Clone, Copy)]
pub struct Retention {
    /// Rows of recycled rings.
    pub rows: usize,
    /// Records that a living process keeps, however quiet they are.
    pub per_process: usize,
}

pub struct Rings {
    records: Shared<layout::Ring>,
    shapes: Array<MapData, [u8; SHAPES_BYTES]>,
    /// Those of the records that `shapes` is too short for.
    more_shapes: aya::maps::HashMap<MapData, u32, [u8; SHAPES_BYTES]>,
    index: aya::maps::HashMap<MapData, [u64; 2], u32>,
    free: Queue<MapData, u32>,
    /// A bit for each process with a ring that has not ended.
    running: Shared<AtomicU64>,
    /// By index, for rings with file requests in flight: their count of events, and since when.
    progress: HashMap<usize, (u64, u64)>,
    /// Closed records, by index.
    closing: HashMap<usize, Closing>,
    /// The rows of the latest recycled rings. Older ones count only in the totals.
    remembered: VecDeque<Ring>,
    retention: Retention,
    recycled_totals: Totals,
    /// The part of those that belongs to each process that is still running.
    recycled_by_process: BTreeMap<u32, Totals>,
    recycled_shapes: Shapes,
    swept_ns: u64,
    /// Requests whose process ended with no completion seen.
    pub lost: u64,
}

struct Closing {
    since_ns: u64,
    exited: bool,
}

impl Rings {
    pub fn open(ebpf: &mut Ebpf, retention: Retention) -> Result<Self, Error> {
        Ok(Self {
            records: share(ebpf, "rt_rings")?,
            shapes: take(ebpf, "rt_shapes")?,
            more_shapes: take(ebpf, "rt_more_shapes")?,
            index: take(ebpf, "rt_ring_index")?,
            free: take(ebpf, "rt_free_rings")?,
            running: share(ebpf, "rt_running")?,
            progress: HashMap::new(),
            closing: HashMap::new(),
            remembered: VecDeque::new(),
            retention,
            recycled_totals: Totals::default(),
            recycled_by_process: BTreeMap::new(),
            recycled_shapes: Shapes::default(),
            swept_ns: 0,
            lost: 0,
        })
    }

    /// The process id and name of the ring at `index`, if it is still the ring `id`.
    pub fn owner(&self, index: usize, id: u32) -> Option<(u32, String)> {
        let record = self
            .records
            .get(index)
            .filter(|record| record.id.load(Acquire) == id)?;
        Some((record.pid.load(Relaxed), layout::name(&record.name)))
    }

    /// The counters of the whole target. `used` is the highest index that was ever given out.
    pub fn totals(&self, used: usize) -> Totals {
        self.sum(self.counters(used).map(|(_, totals)| totals))
    }

    pub fn reads_submitted(&self, used: usize) -> u64 {
        let of = |(_, record): (_, &layout::Ring)| record.flows[0].submitted.load(Relaxed);
        self.recycled_totals.reads.submitted + self.open_records(used).map(of).sum::<u64>()
    }

    pub fn totals_by_process(&self, used: usize) -> BTreeMap<u32, Totals> {
        let mut by_process = self.recycled_by_process.clone();
        for (index, totals) in self.counters(used) {
            *by_process
                .entry(self.records[index].pid.load(Relaxed))
                .or_default() += totals;
        }
        by_process
    }

    pub fn disk_of(&self, used: usize, pid: u32) -> Option<String> {
        let records = self.open_records(used).map(|(_, record)| record);
        let used_a_disk = |record: &&layout::Ring| record.disk[0].load(Relaxed) != 0;
        let own = records.filter(|record| record.pid.load(Relaxed) == pid);
        let latest = own
            .filter(used_a_disk)
            .max_by_key(|record| record.last_timed_ns.load(Relaxed));
        latest.map(|record| layout::name(&record.disk))
    }

    pub fn latency_of(&self, used: usize, pid: u32) -> Result<Histogram, MapError> {
        let mut latency = Histogram::default();
        for (index, record) in self.open_records(used) {
            if record.pid.load(Relaxed) == pid {
                latency.merge(&self.shapes_of(index)?.latency_ns);
            }
        }
        Ok(latency)
    }

    /// Every ring's row, and the totals and shapes of the whole target.
    pub fn read(
        &mut self,
        used: usize,
        now_ns: u64,
    ) -> Result<(Vec<Ring>, Totals, Shapes), MapError> {
        let (mut rows, mut progress) = (Vec::new(), HashMap::new());
        for (index, totals) in self.counters(used) {
            let (mut row, file) = (self.row(index, totals)?, totals.file());
            if totals.in_flight > 0 && !row.exited {
                let events = file.submitted + file.completed;
                let since_ns = match self.progress.get(&index) {
                    Some(&(known, since_ns)) if known == events => since_ns,
                    _ if file.completed == 0 => self.records[index].last_timed_ns.load(Relaxed),
                    _ => now_ns,
                };
                progress.insert(index, (events, since_ns));
                row.stalled_ns = now_ns.saturating_sub(since_ns);
            }
            rows.push(row);
        }
        self.progress = progress;
        let totals = self.sum(rows.iter().map(|row| row.totals));
        let mut shapes = self.recycled_shapes.clone();
        rows.iter().for_each(|row| shapes.merge(&row.shapes));
        rows.extend(self.remembered.iter().cloned());
        rows.sort_by_key(|row| row.id);
        Ok((rows, totals, shapes))
    }

    /// Whether [`Self::recycle`] should run, although no ring has been used.
    pub fn is_sweep_due(&self, now_ns: u64) -> bool {
        !self.closing.is_empty() || now_ns.saturating_sub(self.swept_ns) >= SWEEP_NS
    }

    /// Closes the records that are no longer needed, and frees those that were closed earlier.
    pub fn recycle(&mut self, used: usize, now_ns: u64) -> Result<(), MapError> {
        self.swept_ns = now_ns;
        let crowded = self.open_records(used).count() > self.records.len() / 2;
        let ended = |pid| has_ended(&self.running, pid);
        self.recycled_by_process.retain(|pid, _| !ended(*pid));
        for row in &mut self.remembered {
            row.exited |= !self.recycled_by_process.contains_key(&row.pid);
        }

        let mut open: Vec<_> = self.open_records(used).map(|(index, _)| index).collect();
        open.sort_by_cached_key(|index| Reverse(self.records[*index].last_timed_ns.load(Relaxed)));
        let mut held = HashMap::<_, usize>::new();
        for index in open {
            let record = &self.records[index];
            let pid = record.pid.load(Relaxed);
            let exited = has_ended(&self.running, pid);
            let rank = held.entry(pid).or_default();
            *rank += 1;
            let surplus = crowded || *rank > self.retention.per_process;
            let settled = || exited || unfinished(&counters_of(record)) == 0;
            let quiet = now_ns.saturating_sub(record.last_timed_ns.load(Relaxed)) > QUIET_NS;
            match self.closing.get_mut(&index) {
                Some(closing) => {
                    closing.exited |= exited;
                    if settled() && now_ns.saturating_sub(closing.since_ns) > GRACE_NS {
                        self.free(index)?;
                    }
                }
                None if exited || (surplus && quiet && settled()) => {
                    // The key is absent if the probe found the index full.
                    let _ = self
                        .index
                        .remove(&record.key.each_ref().map(|k| k.load(Relaxed)));
                    record.closed.store(1, Relaxed);
                    self.closing.insert(
                        index,
                        Closing {
                            since_ns: now_ns,
                            exited,
                        },
                    );
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Counts as over, with no result, every request whose end the probes will not see.
    pub fn write_off(&self, tracked: &[layout::Tracked]) {
        for request in tracked {
            let key = request.key.load(Acquire);
            if key & layout::HELD == 0 || request.kind.load(Relaxed) != layout::TRACKED_REQUEST {
                continue;
            }
            let record = self.records.get(usize::from(request.ring.load(Relaxed)));
            let owner =
                record.filter(|record| record.id.load(Relaxed) == request.ring_id.load(Relaxed));
            let flow = usize::from(request.flow.load(Relaxed));
            // A bio that has just taken the slot has not yet marked it as its own.
            if let Some(flow) = owner.and_then(|record| record.flows.get(flow))
                && flow.completed.load(Relaxed) < flow.submitted.load(Relaxed)
            {
                flow.completed.fetch_add(1, Relaxed);
                request.key.store(key & !layout::HELD, Relaxed);
            }
        }
    }

    fn free(&mut self, index: usize) -> Result<(), MapError> {
        let mut totals = counters_of(&self.records[index]);
        self.add_workers(index, &mut totals);
        self.lost += unfinished(&totals);
        totals.in_flight = 0;
        let row = self.row(index, totals)?;
        (
            totals.workers,
            totals.bounded_workers,
            totals.unbounded_workers,
        ) = (None, None, None);
        self.recycled_totals += totals;
        self.recycled_shapes.merge(&row.shapes);
        if !row.exited {
            *self.recycled_by_process.entry(row.pid).or_default() += totals;
        }
        if self.remembered.len() == self.retention.rows {
            self.remembered.pop_front();
        }
        self.remembered.push_back(row);
        self.closing.remove(&index);
        self.records.clear(index);
        let index = index as u32;
        if index < self.shapes.len() {
            self.shapes.set(index, [0; SHAPES_BYTES], 0)?;
        } else {
            // It is absent if the probe could not get the memory.
            let _ = self.more_shapes.remove(&index);
        }
        self.free.push(index, 0)
    }

    fn sum(&self, rings: impl Iterator<Item = Totals>) -> Totals {
        let mut sum = self.recycled_totals;
        // Record 0 has the block I/O that belongs to no ring.
        sum += counters_of(&self.records[0]);
        rings.for_each(|totals| sum += totals);
        sum
    }

    fn open_records(&self, used: usize) -> impl Iterator<Item = (usize, &layout::Ring)> {
        let records = self.records.iter().enumerate().take(used + 1);
        records.filter(|(_, record)| record.id.load(Acquire) != 0)
    }

    fn has_exited(&self, index: usize) -> bool {
        self.closing
            .get(&index)
            .is_some_and(|closing| closing.exited)
    }

    /// The counters of each record in use. Of the rings that share a pool, the one that looked at
    /// it last shows its workers.
    fn counters(&self, used: usize) -> impl Iterator<Item = (usize, Totals)> {
        let pool_of = |record: &layout::Ring| (record.pool.load(Relaxed), record.pid.load(Relaxed));
        let mut freshest = HashMap::new();
        for (index, record) in self.open_records(used) {
            let look = (record.last_timed_ns.load(Relaxed), index);
            let best = freshest.entry(pool_of(record)).or_insert(look);
            *best = look.max(*best);
        }
        self.open_records(used).map(move |(index, record)| {
            let mut totals = counters_of(record);
            if freshest
                .get(&pool_of(record))
                .is_some_and(|best| best.1 == index)
            {
                self.add_workers(index, &mut totals);
            }
            (index, totals)
        })
    }

    fn add_workers(&self, index: usize, totals: &mut Totals) {
        let mut halves = self.records[index]
            .halves
            .each_ref()
            .map(layout::PoolHalf::read);
        if self.has_exited(index) {
            halves.iter_mut().for_each(|half| half.live = 0);
        }
        let [bounded, unbounded] = halves;
        if bounded.cap == 0 {
            return;
        }
        let mut used = Workers::default();
        halves
            .into_iter()
            .filter(|half| half.peak > 0)
            .for_each(|half| used += half);
        totals.workers = Some(if used.peak > 0 { used } else { bounded });
        (totals.bounded_workers, totals.unbounded_workers) = (Some(bounded), Some(unbounded));
    }

    fn row(&self, index: usize, totals: Totals) -> Result<Ring, MapError> {
        let record = &self.records[index];
        let mut row = Ring::default();
        row.id = record.id.load(Relaxed);
        row.pid = record.pid.load(Relaxed);
        row.name = layout::name(&record.name);
        row.exited = self.has_exited(index);
        row.setup = names::setup(record.setup_flags.load(Relaxed));
        row.sq_entries = record.sq_entries.load(Relaxed);
        row.cq_entries = record.cq_entries.load(Relaxed);
        row.cpu = Some(record.thread.cpu.load(Relaxed));
        row.totals = totals;
        row.shapes = self.shapes_of(index)?;
        Ok(row)
    }

    fn shapes_of(&self, index: usize) -> Result<Shapes, MapError> {
        let bytes = match index as u32 {
            index if index < self.shapes.len() => self.shapes.get(&index, 0),
            index => self.more_shapes.get(&index, 0),
        };
        let shapes = match bytes {
            Err(MapError::KeyNotFound) => None,
            bytes => layout::Shapes::from_bytes(&bytes?),
        };
        Ok(shapes.map(|shapes| shapes.read()).unwrap_or_default())
    }
}

fn counters_of(record: &layout::Ring) -> Totals {
    let mut totals = Totals::default();
    [totals.reads, totals.writes, totals.upkeep, totals.other] =
        record.flows.each_ref().map(layout::Flow::read);
    let file = totals.file();
    totals.in_flight = file.submitted.saturating_sub(file.completed);
    totals.timed = record.timed.load(Relaxed);
    totals.cq_overflows = record.overflows.load(Relaxed);
    totals.calls = record.calls.load(Relaxed);
    totals.backlog = record.backlog.read();
    totals.threads = record.thread.read();
    totals
}

/// Of a process outside our PID namespace, which has the id 0, this is never known.
fn has_ended(running: &[AtomicU64], pid: u32) -> bool {
    let word = running.get(pid as usize / 64).filter(|_| pid != 0);
    word.is_some_and(|word| word.load(Relaxed) >> (pid % 64) & 1 == 0)
}

pub fn unfinished(totals: &Totals) -> u64 {
    totals.in_flight
        + totals
            .other
            .submitted
            .saturating_sub(totals.other.completed)
}
