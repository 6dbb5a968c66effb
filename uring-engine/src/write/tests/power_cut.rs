//! Whatever was promised before a power cut is there after it.

use std::{
    collections::HashMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use fastrand::Rng;

use super::{
    BLOCK,
    disk::{Disk, Faults, SECTOR},
    random_policy, read_log, serve, settings, verified,
};
use crate::{
    Control, Direction, Error,
    write::{Log, log::server::Server},
};

const SEEDS: u64 = 1000;
/// A block that can tear.
const LOG_BLOCK: usize = 2 * SECTOR;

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

/// Files are made, reserved and removed in folders that are renamed and removed under the stream.
fn moving_folders(random: &mut Rng, disk: &Disk, root: &Path) -> Verdict {
    let mut stream = disk.stream(settings(&Control::new(random_policy(random)), 8));
    let mut verdict = Verdict::default();
    let kept = stream.create(root.join("kept"), verified()).unwrap();
    for round in 0..10 {
        let [made, moved] = ["made", "moved"].map(|name| PathBuf::from(format!("{name}-{round}")));
        fs::create_dir(root.join(&made)).unwrap();
        let mut create = |name| {
            stream
                .create(root.join(&made).join(name), verified())
                .unwrap()
        };
        let (file, doomed) = (create("file"), create("doomed"));
        let written = stream.write(&file, 0, &[7; BLOCK]);
        if written
            .and_then(|()| stream.unlink([doomed.path()]))
            .is_err()
        {
            break;
        }
        fs::rename(root.join(&made), root.join(&moved)).unwrap();
        let removed = random.bool();
        if removed {
            fs::remove_dir_all(root.join(&moved)).unwrap();
        }
        kept.reserve(0..kept.size() + random.u64(1..1000)).unwrap();
        if let Err(error) = stream.checkpoint() {
            let injected = matches!(error, Error::Write { .. } | Error::Sync { .. });
            assert!(injected, "{error}");
            break;
        }
        let survivor = |name| disk.survivor_in(root, &moved.join(name));
        let holds = survivor("file") == (!removed).then(|| vec![7; BLOCK])
            && survivor("doomed").is_none()
            && disk.survivor(kept.path()) == Some(vec![0; kept.size() as usize]);
        verdict.promised += 1;
        verdict.broken += usize::from(!holds);
    }
    verdict
}

/// A record's bytes and length all follow from its number, which is never 0.
fn record(number: u8) -> Vec<u8> {
    vec![number; Rng::with_seed(number.into()).usize(1..2 * BLOCK)]
}

/// Reads a log as its owner would: the numbers of its whole records, and where the last ends.
fn recover(image: &[u8]) -> (Vec<u8>, usize) {
    let (mut numbers, mut end) = (Vec::new(), 0);
    loop {
        let padded = image.get(end) == Some(&0);
        let start = if padded {
            end.next_multiple_of(LOG_BLOCK)
        } else {
            end
        };
        match image.get(start) {
            Some(&number) if number > 0 && image[start..].starts_with(&record(number)) => {
                numbers.push(number);
                end = start + record(number).len();
            }
            _ => return (numbers, end),
        }
    }
}

/// One log is rewound, and is resumed after each of several power cuts. A reader must find every
/// acknowledged record, and none that was erased.
fn restarts(random: &mut Rng, disk: &Disk, folder: &Path) -> Verdict {
    let (path, mut verdict) = (folder.join("log"), Verdict::default());
    fs::write(&path, "").unwrap();
    let (mut found, mut end) = (Vec::new(), 0);
    for life in 0..4 {
        let settings = settings(&Control::new(random_policy(random)), 16);
        let mut stream = disk.stream(settings.block_size(LOG_BLOCK));
        let file = stream.open(&path, verified()).unwrap();
        let mut records = Vec::from_iter(found.iter().map(|&number| (number, 0)));
        let (mut acknowledged, mut rewinding) = (0, false);
        if let Ok(mut log) = Log::resume(stream, file, end as u64) {
            for number in (1..=40).map(|number| life * 40 + number) {
                let place = log.append(&record(number));
                records.push((number, place.as_ref().map_or(u64::MAX, |place| place.end)));
                let failed = place.is_err() || (random.bool() && log.wait().is_err());
                acknowledged = log.acknowledged();
                rewinding = !failed && random.u32(..12) == 0;
                if failed || (rewinding && log.rewind().is_err()) {
                    break;
                }
                if rewinding {
                    (records, acknowledged, rewinding) = (Vec::new(), 0, false);
                }
            }
            drop(log);
            disk.restart(&path, random.u64(10..150));
        } else {
            // The reader is no worse off than before.
            disk.restart(&path, 150);
            records.extend((1..=life * 40).map(|number| (number, u64::MAX)));
        }
        (found, end) = recover(&fs::read(&path).unwrap());
        let promised = records.iter().filter(|record| record.1 <= acknowledged);
        let lost = promised.clone().any(|record| !found.contains(&record.0));
        let erased = |number: &u8| records.iter().all(|record| record.0 != *number);
        verdict.promised += promised.count();
        verdict.broken += usize::from(lost && !(rewinding && found.is_empty()));
        verdict.broken += usize::from(found.iter().any(erased));
    }
    verdict
}

/// A record, or `None` for a rewind.
type Step = Option<Vec<u8>>;

/// Records that could be taken for padding, for each other, or for frames.
fn awkward_step(random: &mut Rng, image: &[u8]) -> Step {
    let length = random.usize(..3 * SECTOR);
    Some(match random.u32(..16) {
        0 => return None,
        1..3 => Vec::new(),
        3..6 => vec![0; length],
        // With its frame it fills a sector.
        6..11 => vec![7; SECTOR - 24],
        11..13 => Vec::from_iter(image.iter().copied().skip(SECTOR).take(length)),
        _ => Vec::from_iter((0..length).map(|_| random.u8(..))),
    })
}

/// Takes the steps, and gives a place for each that was acknowledged.
type Committer = fn(&mut Rng, Log, &[Step]) -> Vec<Option<Range<u64>>>;

fn alone(random: &mut Rng, mut log: Log, steps: &[Step]) -> Vec<Option<Range<u64>>> {
    let mut take = |step: &Step| {
        if random.u32(..4) == 0 {
            let _ = log.wait();
        }
        match step {
            Some(record) => log.append(record).ok(),
            None => log.rewind().ok().map(|()| 0..0),
        }
    };
    let places = Vec::from_iter(steps.iter().map(&mut take));
    let durable = |place: &Range<u64>| place.end <= log.acknowledged();
    Vec::from_iter(places.into_iter().map(|place| place.filter(durable)))
}

fn shared(random: &mut Rng, log: Log, steps: &[Step]) -> Vec<Option<Range<u64>>> {
    let mut server = Server::new(log);
    let turns = steps.chunks(random.usize(1..12));
    let commits = Vec::from_iter(turns.flat_map(|steps| serve(&mut server, steps)));
    drop(server);
    Vec::from_iter(commits.into_iter().map(|commit| commit.wait().ok()))
}

/// A framed log is resumed after each of several power cuts, with any block size. The reader must
/// give a start of what was appended since the last rewind, with all that was acknowledged.
fn framed_restarts(random: &mut Rng, disk: &Disk, folder: &Path) -> Verdict {
    let (path, mut verdict) = (folder.join("log"), Verdict::default());
    fs::write(&path, "").unwrap();
    let (mut appended, mut survivors) = (Vec::<(Vec<u8>, Option<Range<u64>>)>::new(), 0);
    for _ in 0..4 {
        let settings = settings(&Control::new(random_policy(random)), 16);
        let mut stream = disk.stream(settings.block_size(SECTOR << random.u32(..3)));
        let file = stream.open(&path, verified()).unwrap();
        let mut may_be_rewound = false;
        match Log::framed(stream, file) {
            Ok(log) => {
                appended.truncate(survivors);
                let image = fs::read(&path).unwrap();
                let steps = Vec::from_iter((0..30).map(|_| awkward_step(random, &image)));
                let committer: Committer = [alone, shared][random.usize(..2)];
                let places = committer(random, log, &steps);
                for (step, place) in steps.into_iter().zip(places) {
                    match (step, place) {
                        (Some(record), place) => appended.push((record, place)),
                        (None, Some(_)) => appended.clear(),
                        (None, None) => may_be_rewound |= appended.iter().all(|it| it.1.is_some()),
                    }
                }
            }
            Err(error) => assert!(matches!(error, Error::Write { .. } | Error::Sync { .. })),
        }
        disk.restart(&path, random.u64(5..100));
        verdict.promised += appended.iter().filter(|it| it.1.is_some()).count();
        let Ok(found) = read_log(&path) else {
            verdict.broken += 1;
            break;
        };
        if may_be_rewound && found.is_empty() {
            appended.clear();
        }
        let holds = found.len() <= appended.len()
            && appended[found.len()..].iter().all(|it| it.1.is_none())
            && found
                .iter()
                .zip(&mut appended)
                .all(|(record, (bytes, place))| {
                    record.bytes == *bytes
                        && record.place == *place.get_or_insert(record.place.clone())
                });
        verdict.broken += usize::from(!holds);
        survivors = found.len();
    }
    verdict
}

#[test]
fn a_framed_log_gives_exactly_its_whole_records_but_only_thanks_to_its_syncs() {
    let (promising, broken) = cut_power(framed_restarts, false);
    assert!(broken.is_empty(), "these seeds lost data: {broken:?}");
    assert!(
        promising > SEEDS * 9 / 10,
        "only {promising} seeds promised anything"
    );
    assert!(cut_power(framed_restarts, true).1.len() as u64 > SEEDS / 2);
}

#[test]
fn no_finished_checkpoint_and_no_acknowledged_commit_is_lost() {
    for scenario in [checkpoints, commits, moving_folders, restarts] {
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
    for scenario in [checkpoints, commits, moving_folders] {
        let (promising, broken) = cut_power(scenario, true);
        assert!(promising > SEEDS / 2 && broken.len() as u64 == promising);
    }
    // Here a write may reach the disk by luck.
    assert!(cut_power(restarts, true).1.len() as u64 > SEEDS / 2);
}
