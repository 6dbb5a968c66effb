//! The findings on the threads that submit and reap.

use ringtune_model::finding::Finding;
use ringtune_model::kernel::{Part, Path, Ring};
use ringtune_model::units::{count, size, time};

use super::workers::cached_reads;
use super::{ENOUGH, Subject, info, most, percent, share, warning};

/// From here a copy takes long enough for a second core to pay.
const LARGE_BYTES: u64 = 64 << 10;
const LATE_NS: f64 = 1e6;
/// The scheduler's counters move in ticks, so a shorter time tells little of a thread.
const LONG_ENOUGH_NS: u64 = 200_000_000;

impl Subject<'_> {
    fn rings(&self) -> impl Iterator<Item = &Ring> {
        self.snapshot
            .rings
            .iter()
            .filter(|ring| ring.pid == self.process.pid)
    }

    /// Whether a kernel thread submits for it, whose time is not the program's.
    fn is_polled(&self) -> bool {
        self.rings().any(is_polled)
    }

    /// Whether its threads want a CPU nearly all of the time.
    pub(super) fn is_busy(&self) -> bool {
        let threads = &self.process.totals.threads;
        threads.span_ns >= LONG_ENOUGH_NS
            && threads.running() + threads.runnable() >= 0.85
            && !self.is_polled()
    }

    /// Whether the wait for a CPU is what slows it.
    pub(super) fn is_starved(&self) -> bool {
        let threads = &self.process.totals.threads;
        let delays_requests = self.largest == Some(Part::Cpu) && threads.runnable() >= 0.25;
        threads.span_ns >= LONG_ENOUGH_NS && (delays_requests || threads.runnable() >= 0.4)
    }

    /// The share of its threads' time on a CPU that went on copying cached data.
    pub(super) fn copying(&self) -> f64 {
        let totals = &self.process.totals;
        share(
            self.file.inline.total,
            totals.threads.running_ns + totals.threads.runnable_ns,
        )
        .min(1.0)
    }

    /// The share of its threads' time that they slept inside submit calls, if that is much.
    pub(super) fn blocked(&self) -> Option<f64> {
        let blocked_ns = self.file.blocked_ns + self.process.totals.other.blocked_ns;
        let blocked = share(blocked_ns, self.process.totals.threads.span_ns);
        (blocked >= 0.25 && blocked_ns >= LONG_ENOUGH_NS / 10).then_some(blocked)
    }
}

fn is_polled(ring: &Ring) -> bool {
    ring.setup.iter().any(|flag| flag == "sqpoll")
}

pub(super) fn cq_overflow(subject: &Subject) -> Option<Finding> {
    let overflows = Some(subject.process.totals.cq_overflows).filter(|count| *count > 0)?;
    let overflowed = subject.rings().filter(|ring| ring.totals.cq_overflows > 0);
    let entries = overflowed.map(|ring| ring.cq_entries).min()?;
    let evidence = format!(
        "{} completions found its completion queue of {entries} entries full",
        count(overflows as f64)
    );
    let advice = "Reap before submitting more, or set a larger completion queue with IORING_SETUP_CQSIZE. \
        Each overflow costs the kernel an allocation, and the program a system call to get it back.";
    Some(warning("cq-overflow", evidence, advice))
}

pub(super) fn late_reaping(subject: &Subject) -> Option<Finding> {
    let (flow, threads) = (&subject.file, &subject.process.totals.threads);
    let (reap, device, life) = (
        flow.reap.mean()?,
        flow.device_latency.mean()?,
        flow.mean_time_ns()?,
    );
    let late = reap >= LATE_NS && reap >= 4.0 * device && flow.reap.total >= flow.latency.total / 2;
    // A thread that is submitting all the while, or has no CPU, is not dawdling.
    let submitting = share(flow.time_ns.get(Part::Submit), threads.span_ns) >= 0.2
        && flow.completed >= 16 * ENOUGH;
    let excused = submitting
        || subject.is_starved()
        || subject.blocked().is_some()
        || subject.is_held_by_device();
    (late && flow.completed >= ENOUGH && subject.largest == Some(Part::Reap) && !excused).then(|| {
        let evidence = format!(
            "requests took {} on the ring but only {} on the device, and then waited {} to be reaped",
            time(life.total() as f64),
            time(device),
            time(life.get(Part::Reap) as f64)
        );
        let advice = "The time goes in the program, between its looks at the ring; a faster device \
            would change nothing. Reap sooner (io_uring_get_events, or a wait with a timeout), unless \
            it reads this far ahead on purpose.";
        warning("late-reaping", evidence, advice)
    })
}

pub(super) fn blocking_submit(subject: &Subject) -> Option<Finding> {
    let (file, blocked) = (&subject.file, subject.blocked()?);
    let direct = most(file.direct, file.submitted);
    (!(direct && subject.is_held_by_device())).then(|| {
        let evidence = format!(
            "its submit calls slept for {} of its time, {} a request, during which it could do nothing else",
            percent(blocked),
            time(share(file.blocked_ns, file.submitted))
        );
        let advice = "Submit waits for room in the device's queue, and for the filesystem's own blocks, \
            such as a cold extent tree. Keep the depth under /sys/block/*/queue/nr_requests, or set \
            IOSQE_ASYNC so that a worker waits instead.";
        warning("blocking-submit", evidence, advice)
    })
}

pub(super) fn sqpoll_spin(subject: &Subject) -> Option<Finding> {
    let spins = |ring: &&Ring| {
        let threads = &ring.totals.threads;
        let each_ns = share(threads.running_ns, subject.process.totals.submitted());
        let copying = share(
            ring.totals.file().time_ns.get(Part::Submit),
            threads.running_ns,
        );
        let is_awake = threads.running() + threads.runnable() >= 0.5;
        is_polled(ring)
            && threads.span_ns >= LONG_ENOUGH_NS
            && is_awake
            && each_ns >= 5e5
            && copying < 0.25
    };
    let ring = subject.rings().find(spins)?;
    let threads = &ring.totals.threads;
    let evidence = format!(
        "its SQPOLL thread burned {} of a core (CPU {}) for {} requests a second",
        percent(threads.running()),
        ring.cpu?,
        count(1e9 * share(ring.totals.submitted(), threads.span_ns))
    );
    let advice = "Leave IORING_SETUP_SQPOLL off at this rate, or set sq_thread_idle below the time \
        between requests.";
    Some(warning("sqpoll-spin", evidence, advice))
}

pub(super) fn cpu_starved(subject: &Subject) -> Option<Finding> {
    let threads = &subject.process.totals.threads;
    (subject.is_starved() && subject.process.totals.submitted() >= ENOUGH && !subject.is_held_by_device()).then(|| {
        let evidence = format!(
            "it spent {} of its time in the run queue, waiting for a CPU, and ran for {}",
            percent(threads.runnable()),
            percent(threads.running())
        );
        let advice = "Give it a CPU: move other work off its cores, or look at its affinity, its nice \
            value and its cgroup's cpu.max. No change to its I/O will help.";
        info("cpu-starved", evidence, advice)
    })
}

pub(super) fn copying(subject: &Subject) -> Option<Finding> {
    let (reads, snapshot) = (&subject.process.totals.reads, subject.snapshot);
    let bytes = share(reads.inline_bytes, reads.inline.count);
    let cores = share(reads.inline.total, snapshot.elapsed_ns);
    let is_large = |cell: &ringtune_model::kernel::Cell| {
        cell.path == Path::Inline && cell.size_bytes >= LARGE_BYTES
    };
    if let Some(idle) = snapshot.idle_cores().filter(|idle| *idle >= 0.5)
        && bytes >= LARGE_BYTES as f64
        && cores >= 0.2
        && cached_reads(snapshot, is_large).0 >= ENOUGH
    {
        let evidence = format!(
            "copying cached reads of {} inline took {cores:.2} of a core, while {idle:.1} cores were idle",
            size(bytes)
        );
        let advice = "Set IOSQE_ASYNC on large reads and keep several in flight, so that an idle core \
            copies while this thread computes. `ringtune sweep` shows the gain on this host, and \
            `ringtune steer` applies it to an unmodified liburing program.";
        return Some(info("large-reads-inline", evidence, advice));
    }
    let is_limit = subject.is_busy()
        && subject.copying() >= 0.4
        && most(reads.cache_hits, subject.file.submitted);
    is_limit.then(|| {
        let evidence = format!(
            "its thread never rests, and spends {} of its time on the copy of cached reads of {}",
            percent(subject.copying()),
            size(bytes)
        );
        let advice = "No device and no depth can help. Read fewer bytes, map the file, or read on \
            more threads if there are cores for them.";
        info("copy-bound", evidence, advice)
    })
}

pub(super) fn call_per_request(subject: &Subject) -> Option<Finding> {
    let totals = &subject.process.totals;
    let each = share(totals.submitted(), totals.calls);
    let at_hand = subject.file.mean_depth()?.max(totals.backlog.mean()?);
    // Calls cost nothing to a thread that mostly sleeps.
    let rate = 1e9 * share(totals.calls, totals.threads.span_ns);
    let costs =
        totals.calls >= 16 * ENOUGH && (rate >= 10_000.0 || totals.threads.running() >= 0.25);
    (each < 1.5 && at_hand >= 8.0 && costs && !subject.is_held_by_device() && !subject.is_polled()).then(|| {
        let evidence = format!(
            "with {at_hand:.0} requests in flight, it submits {each:.1} a system call, in {} calls a second",
            count(rate)
        );
        let advice = "Reap every completion that is ready, prepare as many requests, and submit them \
            in one call, with io_uring_submit_and_wait. In fio, set iodepth_batch_submit and \
            iodepth_batch_complete_max.";
        info("call-per-request", evidence, advice)
    })
}
