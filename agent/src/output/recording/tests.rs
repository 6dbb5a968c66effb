use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use ringtune_model::frame::{Frame, Subject};
use ringtune_model::kernel::Snapshot;
use ringtune_model::{Direction, Policy, TunerStatus};
use tempfile::TempDir;

use super::format::{self, HEAD_BYTES, HEADER};
use super::{Recorder, Recording, SMALLEST_LIMIT_BYTES, older_half};

const ROOMY: u64 = 1 << 30;

fn frame(number: u64) -> Frame {
    Frame {
        unix_ms: 1000 * number,
        bytes: number,
        title: "test".into(),
        ..Frame::default()
    }
}

fn record(path: &Path, limit: u64, numbers: impl IntoIterator<Item = u64>) {
    let mut recorder = Recorder::open(path, limit).unwrap();
    numbers
        .into_iter()
        .for_each(|number| assert_eq!(recorder.record(&frame(number)), None));
}

fn played(path: &Path) -> Vec<u64> {
    let recording = Recording::open(path).unwrap();
    (0..=recording.last())
        .map(|number| recording.frame(number).unwrap().bytes)
        .collect()
}

fn place() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("night.rec");
    (folder, path)
}

fn refusal<T: std::fmt::Debug>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.unwrap_err())
}

#[test]
fn a_frame_reads_back_whole() {
    let mut subject = Subject::new("read", Direction::Read, Policy::PG18);
    subject.stream.get_or_insert_default().distance.record(77);
    subject.tuner = Some(TunerStatus::new(Policy::ASYNC));
    let mut kernel = Snapshot::default();
    kernel
        .uring
        .dispatch_ns
        .get_or_insert_default()
        .record(14_000);
    let full = Frame {
        subjects: vec![subject],
        kernel: Some(kernel),
        notices: vec!["\x1b[2J\n".into()],
        ..frame(1)
    };
    assert_eq!(
        format::decode(&format::encode(&full).unwrap()[HEAD_BYTES..]).unwrap(),
        full
    );
}

#[test]
fn a_cut_at_any_byte_loses_only_the_last_frame_and_recording_goes_on() {
    let (_folder, path) = place();
    record(&path, ROOMY, 1..=2);
    let two = fs::read(&path).unwrap().len();
    record(&path, ROOMY, [3]);
    let three = fs::read(&path).unwrap();
    for cut in two + 1..three.len() {
        fs::write(&path, &three[..cut]).unwrap();
        assert_eq!(played(&path), [1, 2]);
        assert!(Recording::open(&path).unwrap().flaws()[0].contains("cut off after frame 2"));
        record(&path, ROOMY, [4]);
        assert_eq!(played(&path), [1, 2, 4]);
        assert!(Recording::open(&path).unwrap().flaws().is_empty());
    }
}

#[test]
fn rolling_keeps_the_latest_frames_within_the_limit() {
    let (_folder, path) = place();
    let size = |path: &Path| fs::metadata(path).map_or(0, |file| file.len());
    let mut recorder = Recorder::open(&path, SMALLEST_LIMIT_BYTES).unwrap();
    for number in 1..=1000 {
        assert_eq!(recorder.record(&frame(number)), None);
        assert!(size(&path) + size(&older_half(&path)) <= SMALLEST_LIMIT_BYTES);
    }
    let kept = played(&path);
    assert!(kept[0] > 1 && kept.iter().copied().eq(kept[0]..=1000));
    assert!(size(&older_half(&path)) > SMALLEST_LIMIT_BYTES * 4 / 10);

    fs::remove_file(&path).unwrap();
    assert_eq!(played(&path)[0], kept[0], "the older half plays alone");
}

#[test]
fn a_file_that_is_not_a_recording_is_left_alone() {
    let (_folder, path) = place();
    for other in [older_half(&path), path.clone()] {
        fs::write(&other, "precious").unwrap();
        assert!(refusal(Recorder::open(&path, ROOMY)).contains("not a ringtune recording"));
        assert_eq!(fs::read(&other).unwrap(), b"precious");
        fs::remove_file(other).unwrap();
    }
}

#[test]
fn a_second_writer_is_refused() {
    let (_folder, path) = place();
    let _first = Recorder::open(&path, ROOMY).unwrap();
    assert!(refusal(Recorder::open(&path, ROOMY)).contains("another ringtune"));
    assert!(path.exists());
}

#[test]
fn a_recording_of_nothing_is_not_left_behind() {
    let (_folder, path) = place();
    record(&path, ROOMY, []);
    assert!(!path.exists());
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let (_folder, path) = place();
    fs::write(&path, b"ringtune rec\x02\0\0\0").unwrap();
    assert!(refusal(Recording::open(&path)).contains("version 2"));
    assert!(refusal(Recorder::open(&path, ROOMY)).contains("version 2"));
}

#[test]
fn a_damaged_body_costs_one_frame() {
    let (_folder, path) = place();
    record(&path, ROOMY, 1..=2);
    let mut bytes = fs::read(&path).unwrap();
    bytes[HEADER.len() + HEAD_BYTES + 20] ^= 1;
    fs::write(&path, bytes).unwrap();
    let recording = Recording::open(&path).unwrap();
    assert!(refusal(recording.frame(0)).contains("frame 1 is damaged"));
    assert_eq!(recording.frame(1).unwrap(), frame(2));
}

#[test]
fn a_time_is_found_even_if_the_clock_was_set_back() {
    let (_folder, path) = place();
    record(&path, ROOMY, [10, 20, 5, 30]);
    let recording = Recording::open(&path).unwrap();
    assert_eq!(
        [0, 15_000, 25_000, 99_000].map(|ms| recording.find(ms)),
        [0, 1, 3, 3]
    );
}

#[test]
fn a_frame_that_unpacks_past_the_limit_is_refused() {
    let bomb = format::pack(0, &vec![b' '; format::LARGEST_FRAME_BYTES as usize + 1]).unwrap();
    assert!(refusal(format::decode(&bomb[HEAD_BYTES..])).contains("more than 32 MiB"));
}

#[test]
fn mangled_files_give_true_frames_or_errors() {
    let frames: Vec<_> = (1..=4).map(frame).collect();
    let records = frames
        .iter()
        .flat_map(|frame| format::encode(frame).unwrap());
    let sound: Vec<_> = HEADER.iter().copied().chain(records).collect();
    let (mut read, mut refused) = (0, 0);
    for seed in 0..2000 {
        let (mut rng, mut bytes) = (Rng::with_seed(seed), sound.clone());
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            let span = at..rng.usize(at..=bytes.len().min(at + 40));
            match rng.u8(..5) {
                0 => bytes[at] ^= 1 << rng.u8(..8),
                1 => bytes[span].fill(if rng.bool() { 0 } else { 0xff }),
                2 => rng.fill(&mut bytes[span]),
                3 => drop(bytes.splice(at..at, bytes[span].to_vec())),
                _ => bytes.truncate(at + 1),
            }
        }
        let entries = format::index(Cursor::new(&bytes)).map(|index| index.entries);
        for entry in entries.unwrap_or_default() {
            match format::decode(&bytes[entry.offset as usize..][..entry.length as usize]) {
                Ok(frame) if frames.contains(&frame) => read += 1,
                Ok(frame) => panic!("seed {seed} made up {frame:?}"),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(
        read > 1000 && refused > 500,
        "{read} read, {refused} refused"
    );
}
