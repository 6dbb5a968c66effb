//! Ways for one thread to notice that another has blocked, which uringlet has to choose among.
//!
//! An owner makes cached 1 KiB writes, which never block, and then calls that sleep. The first
//! shows what watching costs, the second how soon the watcher knows.

#![expect(unsafe_code, reason = "no crate in the workspace wraps these calls")]

use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtune_model::{Ratio, units};
use ringtune_tests::pairs::interleave;
use ringtune_tests::product::scratch;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::thread::{CpuSet, Pid, gettid, sched_getcpu, sched_setaffinity};

const BLOCKING_CALLS: usize = 10;
const CROWD_LOOKS: Duration = Duration::from_millis(10);

/// A way to notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Candidate {
    /// Nobody watches: the baseline.
    Nothing,
    /// Sleep this long, then see whether the owner is still in the same call.
    Timer(Duration),
    /// The same, spinning, as a submitter does that waits for a completion.
    Spin(Duration),
    /// The owner wakes the watcher before every call.
    Eager,
    /// Sleep on the owner's context-switch records from `perf_event_open`.
    SwitchRecords,
    /// Stay runnable under `SCHED_IDLE` on the owner's core, and so run when it does not.
    IdleShadow,
}

/// What one trial found.
struct Trial {
    calls_per_second: f64,
    /// The time from the start of each blocking call until the watcher knew, if it did: first with
    /// the cores idle, and then with other threads wanting them all.
    notices: [Vec<Duration>; 2],
}

#[derive(Default)]
struct Shared {
    /// Odd while the owner is in a call.
    turn: AtomicU64,
    blocked_since: Mutex<Option<Instant>>,
    notices: Mutex<[Vec<Duration>; 2]>,
    busy: AtomicBool,
    over: AtomicBool,
}

pub fn run() -> Result<()> {
    let candidates = [
        ("nobody watches", Candidate::Nothing),
        ("wake a watcher before each call", Candidate::Eager),
        ("timer, 50 us", Candidate::Timer(Duration::from_micros(50))),
        ("timer, 1 ms", Candidate::Timer(Duration::from_millis(1))),
        ("spin, 50 us", Candidate::Spin(Duration::from_micros(50))),
        ("perf switch records", Candidate::SwitchRecords),
        ("`SCHED_IDLE` shadow", Candidate::IdleShadow),
    ];
    let dir = scratch();
    let file = File::create(dir.path().join("data"))?;
    let mut notices = vec![[Vec::new(), Vec::new()]; candidates.len()];
    let rounds = interleave(candidates.len(), |rival| {
        let trial =
            trial(candidates[rival].1, &file).expect("not run: the host refuses a candidate");
        for (all, times) in notices[rival].iter_mut().zip(trial.notices) {
            all.extend(times.iter().map(|time| time.as_nanos() as f64));
        }
        trial.calls_per_second
    });
    println!(
        "| Candidate | Rate of calls that do not block | Notices a block after | With every core busy |\n|---|---|---|---|"
    );
    for (rival, (name, _)) in candidates.iter().enumerate() {
        let rate = rounds.ratio(rival, 0);
        let [idle, busy] = notices[rival].clone().map(|times| {
            let share = 100 * times.len() / (BLOCKING_CALLS * rate.pairs);
            let shown = |all: Ratio| format!("{}, in {share}%", units::time(all.median));
            Ratio::of(times).map_or("never".into(), shown)
        });
        println!("| {name} | {rate} | {idle} | {busy} |");
    }
    Ok(())
}

/// Runs one trial on threads of its own.
fn trial(candidate: Candidate, file: &File) -> Result<Trial> {
    let shared = &Shared::default();
    let own = move |watcher: Option<&Thread>| -> Result<f64> {
        let call = |call: &dyn Fn() -> io::Result<()>| {
            shared.turn.fetch_add(1, SeqCst);
            watcher.inspect(|watcher| watcher.unpark());
            let result = call();
            shared.turn.fetch_add(1, SeqCst);
            result
        };
        let (start, calls) = (Instant::now(), 50_000);
        for number in 0..calls {
            call(&|| file.write_all_at(&[1; 1024], number % 1024 * 1024))?;
        }
        let rate = calls as f64 / start.elapsed().as_secs_f64();
        for number in 0..2 * BLOCKING_CALLS {
            if number == BLOCKING_CALLS {
                shared.busy.store(true, SeqCst);
                thread::sleep(2 * CROWD_LOOKS);
            }
            *shared.blocked_since.lock().unwrap() = Some(Instant::now());
            call(&|| {
                thread::sleep(Duration::from_millis(3));
                Ok(())
            })?;
        }
        Ok(rate)
    };
    let calls_per_second = thread::scope(|scope| {
        for _ in 0..thread::available_parallelism()?.get() {
            scope.spawn(|| crowd(shared));
        }
        let owner = scope.spawn(move || {
            if candidate == Candidate::IdleShadow {
                let mut here = CpuSet::new();
                here.set(sched_getcpu());
                sched_setaffinity(None, &here)?;
            }
            let (owner, (ready, is_ready)) = (gettid(), mpsc::channel::<()>());
            let watcher = scope.spawn(move || watch(candidate, shared, owner, ready));
            let _ = is_ready.recv();
            let rate = own((candidate == Candidate::Eager).then(|| watcher.thread()));
            shared.over.store(true, SeqCst);
            watcher.thread().unpark();
            watcher.join().expect("the watcher does not panic")?;
            rate
        });
        let rate = owner.join();
        shared.over.store(true, SeqCst);
        rate.expect("the owner does not panic")
    })?;
    let notices = shared.notices.lock().unwrap().clone();
    Ok(Trial {
        calls_per_second,
        notices,
    })
}

/// Takes a core while the trial wants it busy.
fn crowd(shared: &Shared) {
    while !shared.over.load(SeqCst) {
        if !shared.busy.load(SeqCst) {
            thread::sleep(CROWD_LOOKS);
        }
    }
}

fn watch(candidate: Candidate, shared: &Shared, owner: Pid, ready: mpsc::Sender<()>) -> Result<()> {
    rustix::thread::set_current_timer_slack(1000.try_into().ok())?;
    let records = (candidate == Candidate::SwitchRecords)
        .then(|| switch_records(owner))
        .transpose()
        .context("perf_event_open is refused")?;
    if candidate == Candidate::IdleShadow {
        // SAFETY: all zeros is a valid `sched_param`, and the call only reads it.
        let refused = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
        anyhow::ensure!(refused == 0, io::Error::last_os_error());
    }
    drop(ready);
    while candidate != Candidate::Nothing && !shared.over.load(SeqCst) {
        let before = shared.turn.load(SeqCst);
        match (candidate, &records) {
            (Candidate::Timer(period), _) => thread::sleep(period),
            (Candidate::Spin(period), _) => {
                let start = Instant::now();
                while start.elapsed() < period {}
            }
            (Candidate::Eager, _) => thread::park(),
            (_, Some(records)) => {
                let limit = Timespec::try_from(Duration::from_millis(20))?;
                poll(&mut [PollFd::new(records, PollFlags::IN)], Some(&limit))?;
            }
            _ => thread::yield_now(),
        }
        let turn = shared.turn.load(SeqCst);
        let goes_by_time = matches!(candidate, Candidate::Timer(_) | Candidate::Spin(_));
        if turn % 2 == 1
            && (turn == before || !goes_by_time)
            && let Some(since) = shared.blocked_since.lock().unwrap().take()
        {
            shared.notices.lock().unwrap()[usize::from(shared.busy.load(SeqCst))]
                .push(since.elapsed());
        }
    }
    Ok(())
}

/// A descriptor that becomes readable whenever the thread leaves or gets a core.
fn switch_records(thread: Pid) -> io::Result<OwnedFd> {
    const SOFTWARE: u64 = 1;
    const DUMMY_EVENT: u64 = 9;
    const USER_SPACE_ONLY: u64 = 1 << 5 | 1 << 6;
    const WAKE_BY_BYTES: u64 = 1 << 14;
    const RECORD_SWITCHES: u64 = 1 << 26;
    // The first version of `perf_event_attr`, as eight little-endian words.
    let flags = USER_SPACE_ONLY | WAKE_BY_BYTES | RECORD_SWITCHES;
    let attributes: [u64; 8] = [SOFTWARE | 64 << 32, DUMMY_EVENT, 0, 0, 0, flags, 1, 0];
    let thread = thread.as_raw_nonzero().get();
    // SAFETY: the kernel reads the 64 bytes that `attributes` says it has.
    let fd = unsafe { libc::syscall(libc::SYS_perf_event_open, &attributes, thread, -1, -1, 0) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call has just opened this descriptor, and nothing else owns it.
    let records = unsafe { OwnedFd::from_raw_fd(fd as i32) };
    let (anywhere, bytes) = (std::ptr::null_mut(), 2 * rustix::param::page_size());
    // SAFETY: a new mapping, which nothing reads. Being read-only, its ring overwrites itself.
    unsafe {
        rustix::mm::mmap(
            anywhere,
            bytes,
            ProtFlags::READ,
            MapFlags::SHARED,
            &records,
            0,
        )?
    };
    Ok(records)
}
