//! Whatever was promised before a power cut is there after it.

use std::{collections::HashMap, path::Path};

use fastrand::Rng;

use super::{
    BLOCK,
    disk::{Disk, Faults},
    random_policy, settings, verified,
};
use crate::{Control, Direction, write::Log};

const SEEDS: u64 = 1000;

/// How many promises were made, and how many of them the disk does not bear out.
#[derive(Default)]
struct Verdict {
    promised: usize,
    broken: usize,
}

type Scenario = fn(&mut Rng, &Disk, &Path) -> Verdict;

/// Returns how many seeds made a promise, and the seeds that broke one.
fn cut_power(scenario: Scenario, no_sync: bool) -> (u64, Vec<u64>) {
    let (mut promising, mut broken) = (0, Vec::new());
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let faults = Faults {
            short: 100,
            write: [0, 0, 10][random.usize(..3)],
            sync: [0, 100][random.usize(..2)],
            cut_after: Some(random.u64(10..150)),
            no_sync,
        };
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let verdict = scenario(&mut random, &Disk::new(seed, faults), folder.path());
        promising += u64::from(verdict.promised > 0);
        broken.extend((verdict.broken > 0).then_some(seed));
    }
    (promising, broken)
}

/// Goes on after every error, as a careless caller would.
fn checkpoints(random: &mut Rng, disk: &Disk, folder: &Path) -> Verdict {
    let control = Control::new(random_policy(random));
    let mut stream = disk.stream(settings(&control, random.usize(1..40)).bulk(random.bool()));
    let create = |name| stream.create(folder.join(name), verified()).unwrap();
    let files = ["a", "b", "c"].map(create);
    let (mut latest, mut promised) = (HashMap::new(), HashMap::new());
    for version in 1..=200 {
        let place = (random.usize(..files.len()), random.usize(..12));
        if let Ok(buffer) = stream.buffer(&files[place.0], place.1 as u64) {
            buffer.fill(version);
            latest.insert(place, version);
        }
        if random.u32(..15) == 0 && stream.checkpoint().is_ok() {
            promised.clone_from(&latest);
            control.set_policy(Direction::Write, random_policy(random));
        }
    }
    let images = files.map(|file| disk.survivor(file.path()).unwrap_or_default());
    let kept = |&(&(file, number), version): &(&(usize, usize), &u8)| {
        let block = images[file].chunks_exact(BLOCK).nth(number);
        block.is_some_and(|block| block[0] >= *version && *block == [block[0]; BLOCK])
    };
    Verdict {
        promised: promised.len(),
        broken: promised.len() - promised.iter().filter(kept).count(),
    }
}

fn commits(random: &mut Rng, disk: &Disk, folder: &Path) -> Verdict {
    let control = Control::new(random_policy(random));
    let mut stream = disk.stream(settings(&control, random.usize(1..40)));
    let path = folder.join("log");
    let file = stream.create(&path, verified()).unwrap();
    let Ok(mut log) = Log::new(stream, file) else {
        return Verdict::default();
    };
    let (mut records, mut acknowledged) = (Vec::new(), 0);
    for number in 1..=150 {
        let record = vec![number; random.usize(1..3 * BLOCK)];
        records.extend(log.append(&record).map(|place| (place, record)));
        if random.u32(..6) == 0 {
            let _ = log.wait();
            control.set_policy(Direction::Write, random_policy(random));
        }
        assert!(log.acknowledged() >= acknowledged);
        acknowledged = log.acknowledged();
    }
    assert!(records.is_sorted_by(|earlier, later| earlier.0.end <= later.0.start));
    let image = disk.survivor(&path).unwrap_or_default();
    records.retain(|(place, _)| place.end <= acknowledged);
    let promised = records.len();
    records.retain(|(place, record)| {
        image.get(place.start as usize..place.end as usize) != Some(record)
    });
    Verdict {
        promised,
        broken: records.len(),
    }
}

#[test]
fn no_finished_checkpoint_and_no_acknowledged_commit_is_lost() {
    for scenario in [checkpoints, commits] {
        let (promising, broken) = cut_power(scenario, false);
        assert!(broken.is_empty(), "these seeds lost data: {broken:?}");
        assert!(
            promising > SEEDS / 2,
            "only {promising} seeds promised anything"
        );
    }
}

#[test]
fn without_the_fsync_every_seed_that_promises_something_loses_it() {
    for scenario in [checkpoints, commits] {
        let (promising, broken) = cut_power(scenario, true);
        assert!(promising > SEEDS / 2 && broken.len() as u64 == promising);
    }
}
