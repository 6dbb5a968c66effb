//! The kernel's workers: how many work, and where.

use std::collections::HashMap;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};
use uring_engine::{Direction, Engine, File, MethodKind, Policy, StreamOptions};

use crate::rig::{self, Data, policy};

/// The status file of each kernel worker of this thread, by its id.
fn workers() -> HashMap<String, String> {
    let name = format!("Name:\tiou-wrk-{}\n", gettid().as_raw_nonzero());
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let statuses = tasks.filter_map(|task| {
        let status = fs::read_to_string(task.path().join("status")).ok()?;
        Some((task.file_name().into_string().ok()?, status))
    });
    HashMap::from_iter(statuses.filter(|(_, status)| status.starts_with(&name)))
}

fn field<'a>(status: &'a str, name: &str) -> &'a str {
    let value = status.lines().find_map(|line| line.strip_prefix(name));
    value.unwrap().trim()
}

fn set_cap(engine: &Engine, cap: &str) {
    let settings = format!("ramp=fixed combine=2 workers={cap}");
    (engine.control()).set_policy(Direction::Read, policy(Policy::ASYNC, &settings));
}

/// Scans the file with every read handed over, and returns how many workers ran meanwhile.
fn scan(engine: &Engine, file: &File) -> usize {
    let before = workers();
    let blocks = file.all_blocks().cycle().take(2000);
    let stream = engine.stream(blocks, StreamOptions::new().bulk(true));
    assert_eq!(stream.flatten().count(), 2000);
    let sleeps = |status| field(status, "voluntary_ctxt_switches:").to_owned();
    let after = workers();
    let ran = after.iter().filter(|(id, status)| {
        before.get(*id).map(String::as_str).map(sleeps) != Some(sleeps(status))
    });
    ran.count()
}

/// Runs `test` in a thread that has no workers yet.
fn with_fresh_workers(test: impl FnOnce(&Engine, &File) + Send) {
    let data = Data::of_blocks(256);
    thread::scope(|scope| {
        scope.spawn(|| {
            let engine = rig::engine(MethodKind::IoUring, Policy::ASYNC);
            test(&engine, &data.open(&engine, false));
        });
    });
}

#[test]
fn forced_async_under_a_cap_of_4_has_at_most_4_workers() {
    with_fresh_workers(|engine, file| {
        set_cap(engine, "4");
        for _ in 0..10 {
            scan(engine, file);
            assert!((1..=4).contains(&workers().len()), "{}", workers().len());
        }
        let counters = rig::counters(engine);
        assert_eq!(counters.handed_over, counters.ios);
    });
}

#[test]
fn a_changed_cap_takes_hold_without_waiting_for_workers_to_leave() {
    with_fresh_workers(|engine, file| {
        for (cap, wanted) in [("8", 3..=8), ("1", 1..=1), ("4", 2..=4), ("1", 1..=1)] {
            set_cap(engine, cap);
            // Workers run for a moment as they are parked or woken.
            let deadline = Instant::now() + Duration::from_secs(30);
            let mut in_a_row = 0;
            while in_a_row < if cap == "1" { 5 } else { 1 } {
                let ran = scan(engine, file);
                in_a_row = if wanted.contains(&ran) {
                    in_a_row + 1
                } else {
                    0
                };
                assert!(Instant::now() < deadline, "{ran} ran under a cap of {cap}");
            }
            assert!(
                workers().len() >= 3,
                "the surplus has left, which proves nothing"
            );
        }
    });
}

#[test]
fn no_order_of_caps_on_two_rings_of_a_thread_stops_the_reads() {
    with_fresh_workers(|engine, file| {
        let mut random = fastrand::Rng::with_seed(1);
        let blocks = file.all_blocks().cycle();
        let mut stream = engine.stream(blocks, StreamOptions::new().bulk(true));
        let mut other = None;
        for _ in 0..500 {
            set_cap(engine, ["1", "2", "7", "40", "kernel"][random.usize(..5)]);
            if random.u8(..10) == 0 && other.take().is_none() {
                let policy = policy(Policy::ASYNC, "workers=1");
                other = Some(rig::engine(MethodKind::IoUring, policy));
            }
            let count = random.usize(1..80);
            assert_eq!(stream.by_ref().take(count).flatten().count(), count);
        }
    });
}

/// The kernel loses a wake-up in about one thread in a thousand of these. Unprodded, the read then
/// waits for ever, or for the 5 s after which an idle worker looks at the queue.
#[test]
fn no_read_is_stranded_behind_a_worker_that_is_being_parked() {
    let data = Data::of_blocks(8);
    for seed in 0..2000 {
        let (path, (done, finished)) = (data.path.clone(), mpsc::channel());
        thread::spawn(move || {
            let mut random = fastrand::Rng::with_seed(seed);
            let builder = rig::builder(MethodKind::IoUring, Policy::ASYNC);
            let engine = builder.pool_bytes(1 << 19).build().unwrap();
            let file = engine.open(path).unwrap();
            for _ in 0..12 {
                set_cap(&engine, ["1", "3", "kernel"][random.usize(..3)]);
                file.invalidate();
                let count = random.usize(1..=8);
                let stream = engine.stream(file.all_blocks().take(count), StreamOptions::new());
                assert_eq!(stream.flatten().count(), count);
            }
            done.send(()).unwrap();
        });
        let outcome = finished.recv_timeout(Duration::from_millis(4500));
        assert_eq!(outcome, Ok(()), "seed {seed}");
    }
}

#[test]
fn workers_keep_to_the_cpus_of_their_thread() {
    let allowed = sched_getaffinity(None).unwrap();
    let cpu = (0..CpuSet::MAX_CPU)
        .rfind(|&cpu| allowed.is_set(cpu))
        .unwrap();
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).unwrap();
    with_fresh_workers(|engine, file| {
        assert!(scan(engine, file) > 0);
        for status in workers().values() {
            assert_eq!(field(status, "Cpus_allowed_list:"), cpu.to_string());
        }
    });
    sched_setaffinity(None, &allowed).unwrap();
}
