//! The findings on requests that go to kernel workers.

use ringtune_model::Direction;
use ringtune_model::finding::Finding;
use ringtune_model::kernel::{Cell, File, Flow, Part, Path, Snapshot, Workers};
use ringtune_model::units::{count, size, time};

use super::{ENOUGH, SHALLOW, Subject, info, most, percent, share, warning};

/// Below this, at a shallow depth, a hand-over costs more than the copy that it saves.
const SMALL_BYTES: u64 = 32 << 10;
/// These wait for a device anyway, beside which a hand-over costs nothing.
const SYNCS: [&str; 2] = ["fsync", "sync_file_range"];

const ALLOCATE_FIRST: &str = "Allocate the file's space first, with fallocate or by writing it once. A \
    direct write to a hole, or past the end, must wait for the filesystem in a worker.";

/// Buffered reads that hit the page cache, in the cells that `wanted` picks: (count, mean bytes).
/// The table covers the whole target, so each rule checks the process's own counters as well.
pub(super) fn cached_reads(snapshot: &Snapshot, wanted: impl Fn(&Cell) -> bool) -> (u64, f64) {
    let buffered = |cell: &&Cell| cell.direction == Direction::Read && !cell.direct;
    let (mut hits, mut requests, mut bytes) = (0, 0, 0);
    for cell in snapshot
        .table
        .iter()
        .filter(buffered)
        .filter(|cell| wanted(cell))
    {
        hits += cell.requests.saturating_sub(cell.cache_misses);
        requests += cell.requests;
        bytes += cell.bytes;
    }
    (hits, share(bytes, requests))
}

/// Whether one direction is more than a trivial part of the process's file I/O.
fn matters(flow: &Flow, subject: &Subject) -> bool {
    flow.submitted >= subject.file.submitted / 4 || flow.bytes >= subject.file.bytes / 4
}

pub(super) fn small_reads_forced(subject: &Subject) -> Option<Finding> {
    let reads = &subject.process.totals.reads;
    let depth = reads.mean_depth().filter(|depth| *depth < SHALLOW as f64)?;
    if !most(reads.forced_async, reads.submitted) || reads.mean_size()? >= SMALL_BYTES as f64 {
        return None;
    }
    let (small, bytes) = cached_reads(subject.snapshot, |cell| {
        cell.path == Path::Forced && cell.size_bytes < SMALL_BYTES && cell.depth < SHALLOW
    });
    let own = small.min(reads.forced_async).min(reads.cache_hits);
    let wait = reads
        .dispatch
        .mean()
        .map(|wait| format!(", and each waited {} for a worker", time(wait)));
    most(own, reads.submitted).then(|| {
        let evidence = format!(
            "it set IOSQE_ASYNC on {} cached reads of {} at depth {depth:.1}{}",
            count(own as f64),
            size(bytes),
            wait.unwrap_or_default()
        );
        let advice = "Leave IOSQE_ASYNC off for small reads at low depth: copying them inline costs \
            less than waking a worker. `ringtune steer` can do that for an unmodified liburing program.";
        warning("small-reads-forced-async", evidence, advice)
    })
}

/// Workers that only copy are bound by the cores, not by their cap, so it takes requests that wait.
pub(super) fn worker_cap(subject: &Subject) -> Option<Finding> {
    let (flow, totals) = (&subject.file, &subject.process.totals);
    let waiting = flow.cache_misses + flow.direct + totals.upkeep.submitted;
    let queued = flow.at_cap.mean().filter(|queued| *queued >= 0.5)?;
    let handed =
        flow.forced_async + flow.fallback_async - flow.turned_back.min(flow.fallback_async);
    let is_cause = flow.time_ns.share(Part::Worker) >= 1.0 / 3.0 && !subject.is_held_by_device();
    let allocating =
        totals.writes.direct >= flow.submitted / 2 && flow.fallback_async > flow.forced_async;
    (is_cause && !allocating && most(handed, flow.submitted) && most(waiting, flow.submitted))
        .then_some(())?;
    let evidence = format!(
        "at depth {:.0}, {} of its hand-overs found all {} workers taken, and waited {} for one",
        flow.mean_depth()?,
        percent(queued),
        totals.workers?.cap,
        time(flow.mean_time_ns()?.get(Part::Worker) as f64)
    );
    if subject.process.name == "postgres" {
        let advice = "PostgreSQL hands these reads over by itself, and has no setting for the cap, so a \
            higher effective_io_concurrency gains nothing. `ringtune steer` can keep them inline, and \
            `LOAD 'ringtune'` reads ahead with no worker.";
        return Some(info("worker-cap", evidence, advice));
    }
    let advice = "Each waiting request holds a worker, so the cap is the real depth. Leave IOSQE_ASYNC \
        off (a read that misses the cache needs no worker on ext4, XFS or btrfs), or raise both caps \
        with io_uring_register_iowq_max_workers.";
    Some(warning("worker-cap", evidence, advice))
}

/// The fewest files that these requests can have been spread over.
fn spread(flow: &Flow, snapshot: &Snapshot) -> f64 {
    let named = snapshot.files.iter().filter(|file| file.path != File::REST);
    let on_rings = named.map(|file| file.requests.saturating_sub(file.outside_requests));
    share(flow.completed, on_rings.max().unwrap_or(u64::MAX)).max(1.0)
}

pub(super) fn serialized_writes(subject: &Subject) -> Option<Finding> {
    let writes = &subject.process.totals.writes;
    let depth = writes
        .mean_depth()
        .filter(|depth| *depth >= SHALLOW as f64 * spread(writes, subject.snapshot))?;
    let serialized = writes.serialized.saturating_sub(writes.turned_back);
    (most(serialized, writes.submitted) && matters(writes, subject) && !subject.is_held_by_device()).then(|| {
        let evidence = format!(
            "it keeps {depth:.0} requests in flight, but the kernel runs {} of its writes one at a \
             time for each file",
            percent(share(serialized, writes.submitted))
        );
        let advice = match writes.direct >= writes.submitted / 2 {
            true => ALLOCATE_FIRST,
            false => "Neither depth nor the worker cap can help. Write larger pieces, spread them \
                      over several files, or use O_DIRECT on space that is already allocated.",
        };
        warning("serialized-writes", evidence, advice)
    })
}

pub(super) fn filesystem_hand_overs(subject: &Subject) -> Option<Finding> {
    let totals = &subject.process.totals;
    let unasked = |flow: &Flow| flow.fallback_async.saturating_sub(flow.turned_back);
    let fits =
        |(_, flow): &(_, &Flow)| most(unasked(flow), flow.submitted) && matters(flow, subject);
    let (name, flow) = [("reads", &totals.reads), ("writes", &totals.writes)]
        .into_iter()
        .find(fits)?;
    let direct = flow.direct >= flow.submitted / 2;
    let allocating = direct && name == "writes";
    if subject.is_throttled() || (subject.saturation.is_some() && !allocating) {
        return None;
    }
    let cached = (flow.cache_hits > 0).then(|| {
        format!(
            ", though {} found their data in memory",
            percent(share(flow.cache_hits, flow.completed))
        )
    });
    let evidence = format!(
        "the kernel handed {} of its {} {name} to a worker unasked{}",
        percent(share(unasked(flow), flow.submitted)),
        count(flow.submitted as f64),
        cached.unwrap_or_default()
    );
    let advice = match (direct, name) {
        _ if allocating => ALLOCATE_FIRST,
        (true, _) => {
            "The filesystem or the device cannot try a direct read without blocking, as when \
                      the same range is in the page cache or being written. Make each read larger."
        }
        (_, "reads") => {
            "The filesystem cannot try these reads without blocking, whatever flags they \
                         carry. Make each one larger, or use one that can: ext4, XFS or btrfs."
        }
        _ => {
            "The filesystem cannot try these writes without blocking, whatever flags they carry. \
              Make each one larger, use XFS, or use O_DIRECT on space that is already allocated."
        }
    };
    Some(info("filesystem-hand-overs", evidence, advice))
}

pub(super) fn operation_hand_overs(subject: &Subject) -> Option<Finding> {
    let totals = &subject.process.totals;
    let own = totals.upkeep.fallback_async + totals.other.fallback_async;
    let is_transfer = |name: &str| name.starts_with("read") || name.starts_with("write");
    let mut operations: Vec<_> = (subject.snapshot.operations.iter())
        .filter(|row| row.handed_over >= ENOUGH && !SYNCS.contains(&&*row.name))
        .filter(|row| !(row.file && is_transfer(&row.name)))
        .collect();
    operations.sort_by_key(|row| std::cmp::Reverse(row.handed_over));
    let handed = operations
        .iter()
        .map(|row| row.handed_over)
        .sum::<u64>()
        .min(own);
    if handed < ENOUGH || handed < totals.submitted() / 4 {
        return None;
    }
    let named: Vec<_> = operations
        .iter()
        .take(3)
        .map(|row| format!("{} {}", row.handed_over, row.name))
        .collect();
    let pool = |workers: Workers| format!("{} of {}", workers.peak, workers.cap);
    let evidence = format!(
        "the kernel ran {} requests in workers; at the peak it had {} bounded workers and {} unbounded",
        named.join(", "),
        pool(totals.bounded_workers?),
        pool(totals.unbounded_workers?)
    );
    let advice = "The kernel runs these operations in a worker, at two context switches each. Where \
        they do not block, make the plain system call, or use reads and writes; else make each do \
        more. io_uring_register_iowq_max_workers bounds the threads.";
    Some(info("operation-hand-overs", evidence, advice))
}
