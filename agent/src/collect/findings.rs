//! Turns the kernel's figures into findings. docs/tracing.md states each rule's thresholds.

use std::cmp::Reverse;

use ringtune_model::finding::{Finding, Severity};
use ringtune_model::kernel::{Cell, Flow, Path, Process, Snapshot};
use ringtune_model::units::{count, size, time};
use ringtune_model::{Direction, text};

/// Fewer requests than this show nothing.
const ENOUGH: u64 = 64;
/// Below both of these, a hand-over costs more than the copy that it saves.
const SMALL_BYTES: u64 = 32 << 10;
const SHALLOW: u64 = 4;
/// From here a copy takes long enough for a second core to pay.
const LARGE_BYTES: u64 = 64 << 10;
const LATE_NS: f64 = 1e6;

/// Gives the evidence, if its finding holds for a process.
type Test = fn(&Process, &Snapshot) -> Option<String>;

const RULES: [(&str, Severity, Test, &str); 8] = [
    (
        "cq-overflow",
        Severity::Warning,
        cq_overflow,
        "Reap before submitting more, or set a larger completion queue with IORING_SETUP_CQSIZE. \
         Each overflow costs the kernel an allocation, and the program a system call to get it back.",
    ),
    (
        "late-reaping",
        Severity::Warning,
        late_reaping,
        "The time goes in the program, between its looks at the ring; a faster device would change \
         nothing. Reap sooner (io_uring_get_events, or a wait with a timeout), unless it reads this \
         far ahead on purpose.",
    ),
    (
        "small-reads-forced-async",
        Severity::Warning,
        small_reads_forced,
        "Leave IOSQE_ASYNC off for small reads at low depth: copying them inline costs less than \
         waking a worker. `ringtune steer` can do that for an unmodified liburing program.",
    ),
    (
        "worker-cap",
        Severity::Warning,
        worker_cap,
        "Each waiting request holds a worker, so the cap is the real depth. Leave IOSQE_ASYNC off \
         (a read that misses the cache needs no worker on ext4, XFS or btrfs), or raise both caps \
         with io_uring_register_iowq_max_workers.",
    ),
    (
        "serialized-writes",
        Severity::Warning,
        serialized_writes,
        "Neither depth nor the worker cap can help. Write larger pieces, spread them over several \
         files, or use O_DIRECT on space that is already allocated.",
    ),
    (
        "filesystem-hand-overs",
        Severity::Info,
        filesystem_hand_overs,
        "The filesystem cannot try these requests without blocking, whatever flags they carry. \
         Make each one larger, or use one that can: ext4, XFS or btrfs for reads, XFS or O_DIRECT \
         for writes.",
    ),
    (
        "large-reads-inline",
        Severity::Info,
        large_reads_inline,
        "Set IOSQE_ASYNC on large reads and keep several in flight, so that an idle core copies \
         while this thread computes. `ringtune sweep` shows the gain on this host, and `ringtune \
         steer` applies it to an unmodified liburing program.",
    ),
    (
        "shallow-depth",
        Severity::Info,
        shallow_depth,
        "Keep more reads in flight: most devices serve many at once in the time of one. \
         `ringtune sweep --direct` shows how far this one goes. In PostgreSQL, raise \
         effective_io_concurrency.",
    ),
];

/// Whether its advice is to change what a policy sets.
pub fn is_about_settings(finding: &Finding) -> bool {
    [
        "late-reaping",
        "small-reads-forced-async",
        "worker-cap",
        "large-reads-inline",
        "shallow-depth",
    ]
    .contains(&finding.id.as_str())
}

/// What holds in this snapshot, the gravest first. Each names the busiest process that it fits.
pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let processes = snapshot.processes();
    let apply = |&(id, severity, test, advice): &(&str, Severity, Test, &str)| {
        let mut fitting = processes
            .iter()
            .filter_map(|process| Some((process, test(process, snapshot)?)));
        let (process, evidence) = fitting.next()?;
        let others = match fitting.count() {
            0 => String::new(),
            1 => " The same holds for 1 other process.".to_owned(),
            more => format!(" The same holds for {more} other processes."),
        };
        let evidence = format!(
            "{} (pid {}): {evidence}.{others}",
            text::safe(&process.name),
            process.pid
        );
        Some(Finding::new(id, severity, evidence, advice))
    };
    let mut found: Vec<_> = RULES.iter().filter_map(apply).collect();
    found.sort_by_key(|finding| Reverse(finding.severity));
    found
}

/// For a target that has been watched from start to end and submitted nothing.
pub fn no_io_uring(snapshot: &Snapshot) -> Option<Finding> {
    let totals = &snapshot.totals;
    let elsewhere = match totals.file().block_bytes {
        0 => String::new(),
        bytes => format!(
            " It moved {} to or from devices by other means.",
            size(bytes as f64)
        ),
    };
    let seconds = time(snapshot.elapsed_ns as f64);
    (totals.submitted() == 0 && snapshot.lost == 0).then(|| {
        Finding::new(
            "no-io-uring",
            Severity::Info,
            format!("The target submitted nothing through io_uring in {seconds}.{elsewhere}"),
            "Trace it while it is busy; `ringtune check --pid` shows whether it has a ring. \
             PostgreSQL 18 uses io_uring only with io_method = io_uring, which needs a restart; \
             its default is worker.",
        )
    })
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * share(part, whole).min(1.0))
}

/// Whether `part` is most of `whole`, and enough to judge by.
fn most(part: u64, whole: u64) -> bool {
    part >= ENOUGH && part >= whole / 2
}

/// Buffered reads that hit the page cache, in the cells that `wanted` picks: (count, mean bytes).
/// The table covers the whole target, so each rule checks the process's own counters as well.
fn cached_reads(snapshot: &Snapshot, wanted: impl Fn(&Cell) -> bool) -> (u64, f64) {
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

fn cq_overflow(process: &Process, snapshot: &Snapshot) -> Option<String> {
    let overflowed = snapshot
        .rings
        .iter()
        .filter(|ring| ring.totals.cq_overflows > 0);
    let entries = overflowed
        .filter(|ring| ring.pid == process.pid)
        .map(|ring| ring.cq_entries)
        .min()?;
    let overflows = count(process.totals.cq_overflows as f64);
    Some(format!(
        "{overflows} completions found its completion queue of {entries} entries full"
    ))
}

fn late_reaping(process: &Process, _: &Snapshot) -> Option<String> {
    let flow = process.totals.file();
    let (reap, device, latency) = (
        flow.reap.mean()?,
        flow.device_latency.mean()?,
        flow.latency.mean()?,
    );
    let late = reap >= LATE_NS && reap >= 4.0 * device && flow.reap.total >= flow.latency.total / 2;
    (late && flow.completed >= ENOUGH).then(|| {
        format!(
            "requests took {} on the ring but only {} on the device, and then waited {} to be reaped",
            time(latency),
            time(device),
            time(reap)
        )
    })
}

fn small_reads_forced(process: &Process, snapshot: &Snapshot) -> Option<String> {
    let reads = &process.totals.reads;
    let (small, bytes) = cached_reads(snapshot, |cell| {
        cell.path == Path::Forced && cell.size_bytes < SMALL_BYTES && cell.depth < SHALLOW
    });
    let depth = reads.mean_depth().filter(|depth| *depth < SHALLOW as f64)?;
    let own = small.min(reads.forced_async).min(reads.cache_hits);
    let wait = reads
        .dispatch
        .mean()
        .map(|wait| format!(", and each waited {} for a worker", time(wait)));
    (most(own, reads.submitted) && reads.mean_size()? < SMALL_BYTES as f64).then(|| {
        format!(
            "it set IOSQE_ASYNC on {} cached reads of {} at depth {depth:.1}{}",
            count(own as f64),
            size(bytes),
            wait.unwrap_or_default()
        )
    })
}

fn large_reads_inline(process: &Process, snapshot: &Snapshot) -> Option<String> {
    let reads = &process.totals.reads;
    let idle = snapshot.idle_cores().filter(|idle| *idle >= 0.5)?;
    let (large, bytes) = cached_reads(snapshot, |cell| {
        cell.path == Path::Inline && cell.size_bytes >= LARGE_BYTES
    });
    let own_bytes = share(reads.inline_bytes, reads.inline.count);
    let busy = share(reads.inline.total, snapshot.elapsed_ns);
    (large >= ENOUGH && own_bytes >= LARGE_BYTES as f64 && busy >= 0.2).then(|| {
        format!(
            "copying cached reads of {} inline took {busy:.2} of a core, while {idle:.1} cores were idle",
            size(bytes)
        )
    })
}

/// Workers that only copy are bound by the cores, not by their cap, so it takes requests that wait.
fn worker_cap(process: &Process, _: &Snapshot) -> Option<String> {
    let (flow, workers) = (process.totals.file(), process.totals.workers?);
    let handed = flow.forced_async + flow.fallback_async;
    let waiting = flow.cache_misses + flow.direct + process.totals.upkeep.submitted;
    let queued = flow.at_cap.mean().filter(|queued| *queued >= 0.5)?;
    let wait = flow
        .dispatch
        .mean()
        .map(|wait| format!(", and waited {} for one", time(wait)));
    (handed >= ENOUGH && most(waiting, flow.submitted)).then(|| {
        format!(
            "at depth {:.0}, {:.0}% of its hand-overs found all {} workers taken{}",
            flow.mean_depth().unwrap_or_default(),
            100.0 * queued,
            workers.cap,
            wait.unwrap_or_default()
        )
    })
}

fn serialized_writes(process: &Process, _: &Snapshot) -> Option<String> {
    let writes = &process.totals.writes;
    let depth = writes
        .mean_depth()
        .filter(|depth| *depth >= SHALLOW as f64)?;
    most(writes.serialized, writes.submitted).then(|| {
        format!(
            "it keeps {depth:.0} requests in flight, but the kernel runs {} of its writes one at a \
             time for each file",
            percent(writes.serialized, writes.submitted)
        )
    })
}

fn filesystem_hand_overs(process: &Process, _: &Snapshot) -> Option<String> {
    let describe = |(name, flow): (&str, &Flow)| {
        let cached = match flow.cache_hits {
            0 => String::new(),
            hits => format!(
                ", though {} found their data in memory",
                percent(hits, flow.completed)
            ),
        };
        most(flow.fallback_async, flow.submitted).then(|| {
            format!(
                "the kernel handed {} of its {} {name} to a worker unasked{cached}",
                percent(flow.fallback_async, flow.submitted),
                count(flow.submitted as f64)
            )
        })
    };
    [
        ("reads", &process.totals.reads),
        ("writes", &process.totals.writes),
    ]
    .into_iter()
    .find_map(describe)
}

fn shallow_depth(process: &Process, snapshot: &Snapshot) -> Option<String> {
    let reads = &process.totals.reads;
    let depth = reads.mean_depth().filter(|depth| *depth < SHALLOW as f64)?;
    let device = snapshot
        .block
        .iter()
        .max_by_key(|device| device.target_bytes)?;
    let device_depth = device
        .shapes
        .depth
        .mean()
        .filter(|depth| *depth < SHALLOW as f64)?;
    let waiting = share(reads.latency.total, snapshot.elapsed_ns) / depth;
    let from_device = most(
        (reads.direct + reads.cache_misses).min(reads.block_requests),
        reads.submitted,
    );
    let on_device = reads
        .device_latency
        .mean()
        .filter(|time| 2.0 * time >= reads.latency.mean().unwrap_or(0.0))?;
    (from_device && waiting >= 0.4).then(|| {
        format!(
            "with {depth:.1} reads in flight it waited for the device {:.0}% of the time, {} a \
             read, while {} had only {device_depth:.1} requests to work on",
            100.0 * waiting.min(1.0),
            time(on_device),
            text::safe(&device.device)
        )
    })
}
