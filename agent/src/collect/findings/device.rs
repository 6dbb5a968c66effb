//! The findings on devices, and on the limits that stand before them.

use ringtune_model::finding::{Finding, Severity};
use ringtune_model::kernel::{Device, DiskUser, Part, Snapshot};
use ringtune_model::text;
use ringtune_model::units::{count, size, time};

use super::{ENOUGH, SHALLOW, Subject, info, most, percent, share, warning};

const STALLED_NS: u64 = 1_000_000_000;
const PAGE_BYTES: f64 = 4096.0;
/// Larger block requests come from read-ahead or from large reads, which keep a device busy.
const SCATTERED_BYTES: f64 = 65_536.0;

const RAISE_LIMIT: &str = "Raise or remove that limit (in systemd, IOReadIOPSMax=, IOReadBandwidthMax= \
    and their like). Under a limit on requests, larger ones move more. More depth only waits longer.";
pub const STALLED_ADVICE: &str = "Look at the device or server behind the file: `dmesg`, \
    /sys/block/*/inflight, and any NFS or FUSE server. `trace --slow 1s` lists each request.";

/// Like [`super::Rule`], for a process that uses a disk without io_uring.
type OutsideRule = fn(&DiskUser, &Snapshot) -> Option<Finding>;
pub(super) const OUTSIDE_RULES: [OutsideRule; 2] = [throttled_outside, shallow_outside];

/// A device that is given far more than it can work on.
pub(super) struct Saturation<'a> {
    device: &'a Device,
    /// How many requests wait for it, or are on it.
    offered: f64,
    /// A depth that gives the same rate.
    enough: u64,
    /// Its latency with little to do, if it is far slower now.
    unloaded_ns: Option<f64>,
}

/// The device that has most of the target's I/O.
pub(super) fn busiest(snapshot: &Snapshot) -> Option<&Device> {
    let used = snapshot
        .block
        .iter()
        .filter(|device| device.target_bytes > 0);
    used.max_by_key(|device| (device.target_bytes, device.bio_based))
}

/// By Little's law a device works on its rate times its unloaded latency, and the rest only wait.
pub(super) fn saturation<'a>(subject: &Subject<'a>) -> Option<Saturation<'a>> {
    let (file, device) = (&subject.file, busiest(subject.snapshot)?);
    let (depth, latency) = (
        device.shapes.depth.mean()?,
        device.shapes.latency_ns.mean()?,
    );
    let parts = [
        Part::Worker,
        Part::Queued,
        Part::Device,
        Part::Running,
        Part::Submit,
    ];
    let waits_for_it = parts
        .map(|part| file.time_ns.share(part))
        .iter()
        .sum::<f64>()
        >= 0.5;
    let is_own = most(file.direct + file.cache_misses, file.submitted)
        && device.target_bytes >= device.bytes / 2;
    // Completions lie unread while their thread waits for room, which is the device's doing too.
    let waits_for_room = share(file.queue_full_ns, subject.process.totals.threads.span_ns) >= 0.25;
    if !(waits_for_it || waits_for_room) || !is_own || subject.is_throttled() {
        return None;
    }
    let is_full = file.turned_back >= ENOUGH.max(file.submitted / 8)
        || file.time_ns.get(Part::Queued) >= file.time_ns.total() / 3
        || waits_for_room;
    let unloaded_ns = device
        .unloaded_ns()
        .filter(|unloaded| latency >= 2.0 * unloaded);
    let working = unloaded_ns.map_or(depth, |unloaded| depth * unloaded / latency);
    let enough = (1.5 * working).min(depth).ceil() as u64;
    let offered = file.mean_depth()?.max(depth);
    ((is_full || unloaded_ns.is_some())
        && offered >= 16.0
        && offered >= (4.0 * working).min(2.0 * depth))
    .then(|| Saturation {
        device,
        offered,
        enough: enough
            .next_power_of_two()
            .min((offered as u64 / 2).next_power_of_two()),
        unloaded_ns,
    })
}

pub(super) fn saturated(subject: &Subject) -> Option<Finding> {
    let Saturation {
        device,
        offered,
        enough,
        unloaded_ns,
    } = subject.saturation.as_ref()?;
    let latency = device.shapes.latency_ns.mean()?;
    let sign = match unloaded_ns {
        Some(unloaded) => format!(
            "each takes {} there, against {} when it has little to do",
            time(latency),
            time(*unloaded)
        ),
        None => format!("its queue holds about {:.0}", device.shapes.depth.mean()?),
    };
    let evidence = format!(
        "{} is given {offered:.0} requests at once, and {sign}; a depth of {enough} gives the same rate",
        text::safe(&device.device)
    );
    let advice = format!(
        "Lower the depth to {enough} in all, which shortens the wait of every user of the device. \
         Only a faster device, a higher cap on the volume, or larger requests move more."
    );
    // A short queue costs little, and keeps the device busy through a program's pauses.
    let waits_long =
        subject.file.mean_time_ns()?.total() >= 2_000_000 && *offered >= 4.0 * *enough as f64;
    let severity = if waits_long {
        Severity::Warning
    } else {
        Severity::Info
    };
    Some(Finding::new("device-saturated", severity, evidence, advice))
}

fn limit_of(snapshot: &Snapshot) -> String {
    let device = snapshot
        .block
        .iter()
        .max_by_key(|device| device.throttled_requests);
    let named = device.and_then(|device| {
        Some(format!(
            "{} on {}",
            device.throttle.as_ref()?,
            device.device
        ))
    });
    text::safe(named.as_deref().unwrap_or("io.max"))
}

pub(super) fn throttled(subject: &Subject) -> Option<Finding> {
    let file = &subject.file;
    subject.is_throttled().then(|| {
        let evidence = format!(
            "its cgroup's limit held back {} of its {} block requests, for {} of a request's life: {}",
            count(file.throttled as f64),
            count(file.block_requests as f64),
            percent(file.time_ns.share(Part::Throttled)),
            limit_of(subject.snapshot)
        );
        warning("throttled", evidence, RAISE_LIMIT)
    })
}

/// The wait itself is not seen here, so it takes a device that is idle for most of the time.
pub(super) fn is_throttled_outside(user: &DiskUser) -> bool {
    user.throttled >= 2 && 2 * user.latency_ns <= user.active_ns.max(1)
        || most(user.throttled, user.reads + user.writes)
}

fn throttled_outside(user: &DiskUser, snapshot: &Snapshot) -> Option<Finding> {
    is_throttled_outside(user).then(|| {
        let evidence = format!(
            "its cgroup's limit held back {} of its {} block requests: {}",
            count(user.throttled as f64),
            count((user.reads + user.writes) as f64),
            limit_of(snapshot)
        );
        warning("throttled", evidence, RAISE_LIMIT)
    })
}

pub(super) fn stalled(subject: &Subject) -> Option<Finding> {
    let snapshot = subject.snapshot;
    let at_device = snapshot.block.iter().find(|device| {
        device.in_flight > 0 && device.target_requests < subject.file.submitted.max(1)
    });
    // A deferred ring posts nothing until the program asks, so there a device must still be at work.
    let is_stalled = |ring: &&ringtune_model::kernel::Ring| {
        let deferred = ring.setup.iter().any(|flag| flag == "defer_taskrun");
        ring.pid == subject.process.pid
            && ring.stalled_ns >= STALLED_NS
            && (!deferred || at_device.is_some())
    };
    let ring = snapshot.rings.iter().find(is_stalled)?;
    let device = at_device.map(|device| {
        format!(
            "; {} has {} at work",
            text::safe(&device.device),
            device.in_flight
        )
    });
    let evidence = format!(
        "{} file requests are in flight, and none has ended for {}{}",
        ring.totals.in_flight,
        time(ring.stalled_ns as f64),
        device.unwrap_or_default()
    );
    Some(warning("stalled-requests", evidence, STALLED_ADVICE))
}

pub(super) fn read_ahead_waste(subject: &Subject) -> Option<Finding> {
    let reads = &subject.process.totals.reads;
    let fetched = reads.block_bytes.saturating_sub(reads.outside_bytes);
    let needed = reads.mean_size()?.max(PAGE_BYTES) * reads.completed as f64;
    // A scan misses only until its read-ahead is under way, and uses what that fetches.
    let scattered = reads.cache_misses >= ENOUGH / 2 && reads.direct <= reads.submitted / 2;
    (scattered && fetched as f64 >= 2.25 * needed).then(|| {
        let evidence = format!(
            "its buffered reads asked for {} and pulled in {} from the device, {:.1} times as much",
            size(reads.bytes as f64),
            size(fetched as f64),
            share(fetched, reads.bytes)
        );
        let advice = "Call posix_fadvise with POSIX_FADV_RANDOM on the file, which turns its \
            read-ahead off, or open it with O_DIRECT.";
        warning("read-ahead-waste", evidence, advice)
    })
}

pub(super) fn shallow_depth(subject: &Subject) -> Option<Finding> {
    let (reads, snapshot) = (&subject.process.totals.reads, subject.snapshot);
    let depth = reads.mean_depth().filter(|depth| *depth < SHALLOW as f64)?;
    let device = busiest(snapshot)?;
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
    let on_device = subject.largest == Some(Part::Device) && !subject.is_held_by_device();
    (from_device && on_device && waiting >= 0.4).then_some(())?;
    let evidence = format!(
        "with {depth:.1} reads in flight it waited for the device {} of the time, {} a read, while \
         {} had only {device_depth:.1} requests to work on",
        percent(waiting),
        time(reads.device_latency.mean()?),
        text::safe(&device.device)
    );
    let advice = match &*subject.process.name {
        "postgres" => "Raise effective_io_concurrency.",
        _ => {
            "Keep more reads in flight: most devices serve many at once in the time of one. \
              `ringtune sweep --direct` shows how far this one goes."
        }
    };
    Some(info("shallow-depth", evidence, advice))
}

/// The share of its reading time for which it waited, if it reads scattered blocks one by one.
pub(super) fn waits_outside(user: &DiskUser) -> Option<f64> {
    let depth = user.mean_depth().filter(|depth| *depth < 2.0)?;
    let waiting = share(user.latency_ns, user.active_ns) / depth;
    let scattered = user.reads >= ENOUGH && user.mean_size()? < SCATTERED_BYTES;
    (scattered && waiting >= 0.25 && !is_throttled_outside(user)).then_some(waiting)
}

fn shallow_outside(user: &DiskUser, snapshot: &Snapshot) -> Option<Finding> {
    // A program that starts cold loads its libraries in this way, before it turns to its ring.
    let is_aside =
        user.name != "postgres" && 4 * user.latency_ns < snapshot.totals.reads.latency.total;
    let waiting = waits_outside(user).filter(|_| !is_aside)?;
    let device = busiest(snapshot)?;
    let device_depth = device
        .shapes
        .depth
        .mean()
        .filter(|depth| *depth < 2.0 * SHALLOW as f64)?;
    let evidence = format!(
        "it made {} reads of {} one block at a time, outside io_uring, and waited for {} {} of \
         that time, {} a read, at a depth of {device_depth:.1} on the device",
        count(user.reads as f64),
        size(user.mean_size()?),
        text::safe(&device.device),
        percent(waiting),
        time(user.mean_latency_ns()?)
    );
    let advice = match &*user.name {
        "postgres" if user.io_worker => {
            "Each of PostgreSQL's I/O workers makes one read at a time. Raise io_workers, and \
             effective_io_concurrency with it; `ringtune advise postgres` measures how far."
        }
        "postgres" => {
            "An index scan reads one block at a time, whatever io_method is. `LOAD 'ringtune'`, the \
             extension in docs/postgresql.md, has the kernel fetch its blocks ahead."
        }
        _ => {
            "Most devices serve many reads in the time of one. Keep several in flight, with \
             io_uring or with threads, or announce them with POSIX_FADV_WILLNEED."
        }
    };
    Some(info("shallow-depth", evidence, advice))
}
