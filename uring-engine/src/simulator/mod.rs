//! Runs streams and readers through every method and placement under seeded faults, and checks what they give.
//!
//! A failure names its seed, and `RINGTUNE_SEED=n` runs that one alone.

mod consumer;
mod faulty;
mod ranges;
mod world;

use std::{env, sync::mpsc, thread, time::Duration};

use ringtune_model::Complete;

use crate::{Counters, MethodKind};
use world::{Disk, World};

const SEEDS: u64 = 150;
const STEPS: u32 = 500;
/// A seed takes milliseconds, so one that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs each seed in a thread of its own, and adds up their counters. `None` if one seed was named.
fn run_seeds(
    seeds: u64,
    what: &str,
    run: impl Fn(&Disk, u64) -> Counters + Copy + Send + 'static,
) -> Option<Counters> {
    let named = env::var("RINGTUNE_SEED").map(|seed| seed.parse().expect("a number"));
    let (disk, mut total) = (Disk::new(), Counters::default());
    for seed in named.clone().map_or(0..seeds, |seed| seed..seed + 1) {
        let (disk, (done, finished)) = (disk.clone(), mpsc::channel());
        thread::spawn(move || done.send(run(&disk, seed)).is_ok());
        match finished.recv_timeout(PATIENCE) {
            Ok(counters) => total.merge(&counters),
            Err(why) => panic!("seed {seed}, {what}: {why:?}"),
        }
    }
    named.is_err().then_some(total)
}

fn simulate(method: MethodKind) {
    for complete in [Complete::Caller, Complete::Pool] {
        let run = move |disk: &Disk, seed| World::new(disk, method, complete, seed).run(STEPS);
        if let Some(total) = run_seeds(SEEDS, &format!("{method}, complete={complete}"), run) {
            assert_covered(&total, method, complete);
        }
    }
}

/// The seeds together must have taken every path, or they would show little.
fn assert_covered(total: &Counters, method: MethodKind, complete: Complete) {
    let counts = [
        total.hits,
        total.joined,
        total.direct_ios,
        total.handed_over,
        total.full_ios,
        total.reissued,
        total.waits,
        total.stalls,
        total.resets,
        total.pauses,
        total.ungets,
        total.forwarded,
        total.errors,
    ];
    assert!(
        counts.iter().all(|&count| count > 50),
        "{method}: {total:?}"
    );
    assert!(
        total.taken_over > 20 || method == MethodKind::Sync || complete == Complete::Pool,
        "{method}: {total:?}"
    );
    assert_eq!(total.pooled_ios > 50, complete == Complete::Pool);
}

#[test]
fn io_uring_keeps_every_property() {
    simulate(MethodKind::IoUring);
}

#[test]
fn sync_keeps_every_property() {
    simulate(MethodKind::Sync);
}

#[test]
fn worker_keeps_every_property() {
    simulate(MethodKind::Worker);
}

#[test]
fn uringlet_keeps_every_property() {
    simulate(MethodKind::Uringlet);
}
