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

/// The workers, once each has gone to sleep.
fn workers_at_rest() -> HashMap<String, String> {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        let workers = workers();
        if (workers.values()).all(|status| field(status, "State:").starts_with('S')) {
            return workers;
        }
        assert!(Instant::now() < deadline, "a worker never sleeps");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Scans the file with every read handed over, and returns how many workers ran meanwhile.
fn scan(engine: &Engine, file: &File) -> usize {
    let before = workers_at_rest();
    let blocks = file.all_blocks().cycle().take(2000);
    let stream = engine.stream(blocks, StreamOptions::new().bulk(true));
    assert_eq!(stream.flatten().count(), 2000);
    let sleeps = |status| field(status, "voluntary_ctxt_switches:").to_owned();
    let after = workers_at_rest();
    let ran = after.iter().filter(|(id, status)| {
        before.get(*id).map(String::as_str).map(sleeps) != Some(sleeps(status))
    });
    ran.count()
}

/// Makes the engine follow its policy, and reads nothing.
fn follow_policy(engine: &Engine) {
    drop(engine.stream(std::iter::empty(), StreamOptions::new()));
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
    with_kept_caps(|engine, file| {
        set_cap(engine, "4");
        for _ in 0..10 {
            scan(engine, file);
            assert!((1..=4).contains(&workers().len()), "{}", workers().len());
        }
        let counters = rig::counters(engine);
        assert_eq!(counters.handed_over, counters.ios);
    });
}

/// Runs `test` with caps that are kept, and so exact.
fn with_kept_caps(test: impl FnOnce(&Engine, &File) + Send) {
    rig::in_a_child(|| {
        uring_engine::keep_worker_caps();
        with_fresh_workers(test);
    });
}

/// Reads until there are several workers. The kernel is sure to start one only when the others
/// sleep, as they do on a cold file.
fn start_workers(engine: &Engine) {
    // Linux 6.1 may start one more than a cap that it reaches.
    set_cap(engine, "200");
    let data = Data::of_blocks(256);
    let file = data.open(engine, false);
    let deadline = Instant::now() + Duration::from_secs(30);
    while workers().len() < 4 {
        assert!(Instant::now() < deadline, "too few workers start");
        ringtune_tests::postgres::evict(&data.path).unwrap();
        scan(engine, &file);
    }
    // One that the kernel is still starting has no name yet.
    let mut known = 0;
    while std::mem::replace(&mut known, workers_at_rest().len()) != known {
        thread::sleep(Duration::from_millis(100));
    }
}

/// How many workers wait for work, and so are not parked.
fn idle_workers() -> usize {
    let waits_in = |id| fs::read_to_string(format!("/proc/self/task/{id}/wchan")).unwrap();
    // One that goes to sleep may wake another, which has just been seen asleep.
    workers_at_rest();
    thread::sleep(Duration::from_millis(100));
    let places = workers_at_rest().into_keys().map(waits_in);
    places.filter(|place| place.contains("_worker")).count()
}

#[test]
fn a_changed_cap_takes_hold_at_once_and_starts_no_worker_in_order_to_park_it() {
    with_fresh_workers(|engine, _| {
        start_workers(engine);
        let alive = workers_at_rest().len();
        for cap in [1, 4, 2] {
            set_cap(engine, &cap.to_string());
            follow_policy(engine);
            assert_eq!((idle_workers(), workers().len()), (cap, alive));
        }
    });
    with_kept_caps(|engine, file| {
        start_workers(engine);
        for cap in [1, 4, 2, 1] {
            let alive = workers_at_rest().len();
            set_cap(engine, &cap.to_string());
            // Workers run for a moment as they are parked or woken.
            scan(engine, file);
            // Linux 6.1 now and then ends up with one more than its cap.
            let extra = usize::from(workers_at_rest().len() > alive);
            assert_eq!(
                (idle_workers(), workers().len()),
                (cap + extra, alive + extra)
            );
            let ran = scan(engine, file);
            assert!(
                (1..=cap + extra).contains(&ran),
                "{ran} ran under a cap of {cap}"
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
