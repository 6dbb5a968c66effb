//! Runs streams through every method and placement under seeded faults, and checks what they give.
//!
//! A failure names its seed, and `RINGTUNE_SEED=n` runs that one alone.

mod consumer;
mod faulty;
mod world;

use std::{env, sync::mpsc, thread, time::Duration};

use ringtune_model::Complete;

use crate::{Counters, MethodKind};
use world::{Disk, World};

const SEEDS: u64 = 150;
const STEPS: u32 = 500;
/// A seed takes milliseconds, so one that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);

fn simulate(method: MethodKind) {
    let seeds = match env::var("RINGTUNE_SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..seed + 1).expect("a number"),
        Err(_) => 0..SEEDS,
    };
    let disk = Disk::new();
    for complete in [Complete::Caller, Complete::Pool] {
        let mut total = Counters::default();
        for seed in seeds.clone() {
            let disk = disk.clone();
            let (done, finished) = mpsc::channel();
            thread::spawn(move || {
                let counters = World::new(&disk, method, complete, seed).run(STEPS);
                done.send(counters).is_ok()
            });
            match finished.recv_timeout(PATIENCE) {
                Ok(counters) => total.merge(&counters),
                Err(why) => panic!("seed {seed}, {method}, complete={complete}: {why:?}"),
            }
        }
        if seeds.clone().count() > 1 {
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
