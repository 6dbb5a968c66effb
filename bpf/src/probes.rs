//! The handle on a set of attached probes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aya::maps::MapError;
use ringtune_model::Histogram;
use ringtune_model::kernel::{Device, Estimator, Outlier, Snapshot, Sum, Totals};
use rustix::time::{ClockId, clock_gettime};

use crate::files::Files;
use crate::hooks::{Attached, descriptors, recursion_misses};
use crate::host::Throttles;
use crate::keeper::Keeper;
use crate::load::{load, share, take};
use crate::outliers::Outliers;
use crate::rings::{Retention, Rings};
use crate::shared::Shared;
use crate::{Error, Hook, Target, layout, tables};

/// More than the probes' buffer holds, so one call can empty it and none runs for ever.
const OUTLIERS_AT_ONCE: usize = 50_000;

/// The less common choices of [`Probes::attach_with`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Time every request, and keep the file requests that take at least this long.
    pub slow: Option<Duration>,
    /// Hooks to leave out, from [`optional_hooks`](crate::optional_hooks).
    pub without: Vec<String>,
    /// Some tracepoints show a worker's start but slow the whole host, so they come off once the
    /// target has handed nothing over for this long, and go back on when it next does. The default
    /// is 0.1 s for this process, for ever with `slow`, and else 1 s.
    pub linger: Option<Duration>,
    /// Stay small: follow 16,384 requests at once instead of 65,536, keep rows for 64 rings that
    /// have ended instead of 256, and let go of a process's quiet rings beyond its latest 16.
    pub compact: bool,
    /// Watch no more than about 20,000 requests a second. Beyond that the ring probes rest between
    /// short spells, and snapshots are estimates. The block probes stay on.
    pub light: bool,
}

impl Options {
    fn linger(&self, target: &Target) -> Duration {
        self.linger.unwrap_or(match (self.slow, target) {
            (Some(_), _) => Duration::MAX,
            (None, Target::ThisProcess) => Duration::from_millis(100),
            (None, _) => Duration::from_secs(1),
        })
    }

    fn retention(&self) -> Retention {
        let (rows, per_process) = match self.compact {
            true => (64, 16),
            false => (256, usize::MAX),
        };
        Retention { rows, per_process }
    }

    pub(crate) fn slow_ns(&self) -> u64 {
        self.slow.map_or(0, |slow| {
            u64::try_from(slow.as_nanos()).unwrap_or(u64::MAX).max(1)
        })
    }
}

/// Attached probes. They come off when this is dropped or the process ends, however it ends.
pub struct Probes {
    /// Owns the programs, and so keeps the descriptors in `programs` open.
    keeper: Keeper,
    programs: Vec<RawFd>,
    attached: Attached,
    attached_ns: u64,
    idle_at_attach_ns: Option<u64>,
    host: Shared<layout::Host>,
    shards: Shared<layout::Shard>,
    devices: tables::Devices,
    failures: tables::Failures,
    rings: Arc<Mutex<Rings>>,
    files: Mutex<Files>,
    throttles: Mutex<Throttles>,
    estimator: Option<Mutex<Estimator>>,
    outliers: Option<Mutex<Outliers>>,
}

impl Probes {
    /// Starts counting the target's I/O.
    pub fn attach(target: Target) -> Result<Self, Error> {
        Self::attach_with(target, &Options::default())
    }

    /// [`Probes::attach`], with options.
    pub fn attach_with(target: Target, options: &Options) -> Result<Self, Error> {
        let target = target.resolve()?;
        let (mut ebpf, mut attached) = load(&target, options)?;
        target.enrol(&share(&ebpf, "rt_members")?);
        let attached_ns = now_ns();
        let outliers = options
            .slow
            .map(|_| Outliers::open(&mut ebpf, options.slow_ns(), attached_ns));
        let switches = std::mem::take(&mut attached.switches);
        let rings = Arc::new(Mutex::new(Rings::open(&mut ebpf, options.retention())?));
        Ok(Self {
            attached,
            attached_ns,
            idle_at_attach_ns: idle_ns(),
            host: share(&ebpf, "rt_host")?,
            shards: share(&ebpf, "rt_shards")?,
            devices: take(&mut ebpf, "rt_devices")?,
            failures: take(&mut ebpf, "rt_failures")?,
            rings: Arc::clone(&rings),
            files: Mutex::new(Files::open(&mut ebpf, 4 * options.retention().rows)?),
            throttles: Mutex::default(),
            estimator: options.light.then(Mutex::default),
            outliers: outliers.transpose()?.map(Mutex::new),
            programs: descriptors(&ebpf),
            keeper: Keeper::start(
                ebpf,
                switches,
                rings,
                options.linger(&target),
                options.light,
            )?,
        })
    }

    /// How each hook that was tried fared.
    pub fn hooks(&self) -> &[Hook] {
        &self.attached.hooks
    }

    /// How long light probes have rested so far, unless they are resting now. While this stays the
    /// same, [`Probes::totals`] miss nothing.
    pub fn rested_ns(&self) -> Option<u64> {
        let (rested_ns, resting) = self.keeper.rests(now_ns());
        (!resting).then_some(rested_ns)
    }

    /// Keeps light probes from beginning a rest for this long.
    pub fn hold(&self, time: Duration) {
        self.keeper
            .hold(now_ns().saturating_add(time.as_nanos().try_into().unwrap_or(u64::MAX)));
    }

    /// The target's counters so far, with nothing added for rests. It takes no system call.
    pub fn totals(&self) -> Totals {
        self.shown(lock(&self.rings).totals(self.rings_used()))
    }

    /// The same for each process that has a ring, by its id. One that has exited drops out after
    /// two snapshots.
    pub fn totals_by_process(&self) -> BTreeMap<u32, Totals> {
        let mut by_process = lock(&self.rings).totals_by_process(self.rings_used());
        by_process
            .values_mut()
            .for_each(|totals| *totals = self.shown(*totals));
        by_process
    }

    /// `totals().reads.submitted`, at a fraction of the cost.
    pub fn reads_submitted(&self) -> u64 {
        lock(&self.rings).reads_submitted(self.rings_used())
    }

    /// The block device that a process's rings have used last.
    pub fn disk_of(&self, pid: u32) -> Option<String> {
        lock(&self.rings).disk_of(self.rings_used(), pid)
    }

    /// The latency of a process's timed file requests so far, with nothing added for rests. It takes
    /// a system call for each of its rings, and loses the counts of one whose record is recycled.
    pub fn latency_of(&self, pid: u32) -> Result<Histogram, Error> {
        let rings = lock(&self.rings);
        rings.latency_of(self.rings_used(), pid).map_err(unreadable)
    }

    /// The block devices' figures so far, at a fraction of a snapshot's cost.
    pub fn devices(&self) -> Result<Vec<Device>, Error> {
        tables::devices(&self.devices, &mut lock(&self.throttles)).map_err(unreadable)
    }

    /// Everything so far. It also recycles the records of processes that have exited, so a program
    /// that stays attached should call it every second or so.
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        // Held throughout, so that the estimator gets snapshots in their order.
        let estimator = self.estimator.as_ref().map(lock);
        let seen = self
            .read_rings()
            .and_then(|rings| self.add_host(rings))
            .map_err(unreadable)?;
        Ok(match estimator {
            Some(mut estimator) => estimator.estimate(seen),
            None => seen,
        })
    }

    /// Brings a snapshot up to date, and gives the interval. While no ring is in use this leaves
    /// their rows unread, so that idle rings cost next to nothing.
    pub fn advance(&self, last: &mut Snapshot) -> Result<Snapshot, Error> {
        let (totals, now_ns) = (self.totals(), now_ns());
        let has_rested = self.keeper.rests(now_ns).0 > 0;
        if has_rested
            || !totals.since(&last.totals).is_idle()
            || lock(&self.rings).is_sweep_due(now_ns)
        {
            let earlier = std::mem::replace(last, self.snapshot()?);
            return Ok(last.since_dropping(earlier));
        }
        let mut now = Snapshot::default();
        now.set_totals(totals);
        now.uring.shapes.clone_from(&last.uring.shapes);
        let mut now = self.add_host(now).map_err(unreadable)?;
        let rows = std::mem::take(&mut last.rings);
        let interval = now.since(last);
        now.rings = rows;
        *last = now;
        Ok(interval)
    }

    /// With [`Options::slow`], the slow requests that have ended since the last call. The kernel
    /// keeps about 2,100 between calls, and counts any more as lost.
    pub fn take_slow(&self) -> Vec<Outlier> {
        let take =
            |outliers| lock::<Outliers>(outliers).take_ended(&lock(&self.rings), OUTLIERS_AT_ONCE);
        self.outliers.as_ref().map(take).unwrap_or_default()
    }

    /// With [`Options::slow`], the requests that have been outstanding for that long.
    pub fn overdue(&self) -> Vec<Outlier> {
        let list = |outliers| lock::<Outliers>(outliers).outstanding(&lock(&self.rings), now_ns());
        self.outliers.as_ref().map(list).unwrap_or_default()
    }

    /// The part of a snapshot that comes from the rings' records.
    fn read_rings(&self) -> Result<Snapshot, MapError> {
        let (mut snapshot, mut rings) = (Snapshot::default(), lock(&self.rings));
        rings.recycle(self.rings_used(), now_ns())?;
        let totals;
        (snapshot.rings, totals, snapshot.uring.shapes) =
            rings.read(self.rings_used(), now_ns())?;
        snapshot.set_totals(self.shown(totals));
        for ring in &mut snapshot.rings {
            ring.totals = self.shown(ring.totals);
        }
        Ok(snapshot)
    }

    /// Fills in the rest.
    fn add_host(&self, mut snapshot: Snapshot) -> Result<Snapshot, MapError> {
        let host = &self.host[0];
        let now_ns = now_ns();
        snapshot.elapsed_ns = now_ns - self.attached_ns;
        snapshot.unwatched_ns = self.keeper.rests(now_ns).0;
        snapshot.estimated = snapshot.unwatched_ns > 0;
        snapshot.idle_ns = idle_ns()
            .zip(self.idle_at_attach_ns)
            .map(|(now, then)| now.saturating_sub(then));
        let unfinished = lock(&self.rings).lost;
        snapshot.lost = unfinished + host.lost.load(Relaxed) + recursion_misses(&self.programs);
        snapshot.missing.clone_from(&self.attached.missing);
        // No ring uses a shard with a higher index than its own.
        let shards = &self.shards[..self.shards.len().min(self.rings_used() + 1)];
        snapshot.operations = tables::operations(host, shards);
        snapshot.table = tables::cells(shards);
        snapshot.block = tables::devices(&self.devices, &mut lock(&self.throttles))?;
        snapshot.errors = tables::failures(&self.failures)?;
        let mut files = lock(&self.files);
        snapshot.files = files.files(&snapshot.totals, now_ns);
        snapshot.outside = files.users(now_ns);

        let uring = &mut snapshot.uring;
        uring.dispatch_source = self.attached.dispatch_source.map(str::to_owned);
        uring.dispatch_ns = self
            .attached
            .dispatch_source
            .and_then(|_| host.dispatch.read_filled());
        uring.handover_ns = host.handover.read_filled();
        uring.inline_ns = host.inline_service.read_filled();
        uring.service_ns = host.device_service.read_filled();
        uring.reap_ns = host.reap.read_filled();
        Ok(snapshot)
    }

    /// With no sound source, the few starts that other probes happen to see would mislead.
    fn shown(&self, mut totals: Totals) -> Totals {
        if self.attached.dispatch_source.is_none() {
            for flow in [&mut totals.reads, &mut totals.writes, &mut totals.upkeep] {
                flow.dispatch = Sum::default();
            }
        }
        totals
    }

    fn rings_used(&self) -> usize {
        self.host[0].rings_used.load(Relaxed) as usize
    }
}

fn unreadable(error: MapError) -> Error {
    Error::refused("read the probes' maps", &error)
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The probes' clock.
pub(crate) fn now_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec.cast_unsigned()
}

/// The time that all cores have spent idle, waiting for I/O or not.
pub fn idle_ns() -> Option<u64> {
    let line = BufReader::new(File::open("/proc/stat").ok()?)
        .lines()
        .next()?
        .ok()?;
    let ticks = line
        .split_whitespace()
        .skip(4)
        .take(2)
        .map(|field| field.parse::<u64>().ok());
    Some(ticks.sum::<Option<u64>>()? * (1_000_000_000 / rustix::param::clock_ticks_per_second()))
}
