//! The framed format: its fixture, and what is made of files that are cut, damaged or foreign.

use std::{fs, path::Path};

use tempfile::NamedTempFile;

use super::{BLOCK, disk::SECTOR, read_log, serve, settings};
use crate::{
    Control, Error, FileOptions, MethodKind, Policy,
    write::{Log, LogReader, WriteFile, WriteStream, log::server::Server},
};

/// Three flushes, and after them some records of the pass before.
const FIXTURE: &[u8] = include_bytes!("../../../tests/fixtures/log-v1");
const PLACES: [(usize, usize); 6] = [
    (512, 541),
    (1024, 1048),
    (1048, 1672),
    (1672, 1703),
    (2048, 2840),
    (2840, 2868),
];
const LAST_FLUSH: usize = 2048;

fn flushes() -> [Vec<Vec<u8>>; 3] {
    [
        vec![b"first".into()],
        vec![vec![], vec![0; 600], b"grouped".into()],
        vec![Vec::from_iter(0..=255).repeat(3), b"last".into()],
    ]
}

fn holding(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new_in("/dev/shm").unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

fn open(path: &Path) -> (WriteStream, WriteFile) {
    let mut policy = Policy::default();
    policy.combine = 16;
    let settings = settings(&Control::new(policy), 16).method(MethodKind::Sync);
    let mut stream = settings.build().unwrap();
    let file = stream.open(path, FileOptions::new()).unwrap();
    (stream, file)
}

fn framed(path: &Path) -> Result<Log, Error> {
    let (stream, file) = open(path);
    Log::framed(stream, file)
}

fn records(path: &Path) -> Vec<Vec<u8>> {
    Vec::from_iter(read_log(path).unwrap().into_iter().map(|it| it.bytes))
}

/// The file has the fixture's first `count` records, and takes another after them.
#[track_caller]
fn assert_resumes_after(path: &Path, count: usize) {
    let mut expected = flushes().concat()[..count].to_vec();
    assert_eq!(records(path), expected);
    let mut log = framed(path).unwrap();
    log.append(b"more").and_then(|_| log.wait()).unwrap();
    expected.push(b"more".into());
    assert_eq!(records(path), expected);
}

#[test]
fn the_fixture_of_version_1_is_read_and_resumed() {
    let file = holding(FIXTURE);
    let places = read_log(file.path())
        .unwrap()
        .into_iter()
        .map(|it| it.place);
    assert!(places.eq(PLACES.map(|(start, end)| start as u64..end as u64)));
    assert_resumes_after(file.path(), PLACES.len());
}

#[test]
fn the_same_commits_still_make_the_bytes_of_the_fixture() {
    let file = holding(&FIXTURE[..SECTOR]);
    let mut server = Server::new(framed(file.path()).unwrap());
    for flush in flushes() {
        for commit in serve(&mut server, &Vec::from_iter(flush.into_iter().map(Some))) {
            commit.wait().unwrap();
        }
    }
    assert!(fs::read(&file).unwrap() == FIXTURE[..6 * BLOCK]);
}

#[test]
fn a_log_that_is_cut_at_any_byte_has_the_records_before_it() {
    for length in 0..=PLACES[5].1 {
        let whole = PLACES.iter().filter(|place| place.1 <= length).count();
        assert_resumes_after(holding(&FIXTURE[..length]).path(), whole);
    }
}

#[test]
fn a_changed_bit_is_harmless_or_named_or_ends_the_last_flush() {
    for offset in 0..FIXTURE.len() {
        let mut bytes = FIXTURE.to_vec();
        bytes[offset] ^= 1 << (offset % 8);
        let file = holding(&bytes);
        match PLACES
            .iter()
            .position(|&(start, end)| (start..end).contains(&offset))
        {
            None if offset < 12 => {
                assert!(matches!(read_log(file.path()), Err(Error::Open { .. })))
            }
            None => assert_eq!(records(file.path()), flushes().concat()),
            Some(broken) if offset >= LAST_FLUSH => assert_resumes_after(file.path(), broken),
            Some(broken) => {
                let mut reader = LogReader::open(&file).unwrap().skip(broken);
                let Some(Err(Error::DamagedLog { offset: end, .. })) = reader.next() else {
                    panic!("damage at byte {offset} passed for the end of the log");
                };
                assert!(reader.next().is_none());
                assert!(matches!(framed(file.path()), Err(Error::DamagedLog { .. })));
                assert!(fs::read(&file).unwrap() == bytes);
                file.as_file().set_len(end).unwrap();
                assert_resumes_after(file.path(), broken);
            }
        }
    }
}

#[test]
fn records_beyond_a_lost_write_stay_lost_when_the_same_record_is_written_again() {
    let file = holding(&[]);
    let mut server = Server::new(framed(file.path()).unwrap());
    let record = vec![7; SECTOR - 24];
    drop(serve(&mut server, &vec![Some(record.clone()); 3]));
    drop(server);
    let mut bytes = fs::read(&file).unwrap();
    bytes[SECTOR..2 * SECTOR].fill(0);
    fs::write(&file, bytes).unwrap();
    assert!(records(file.path()).is_empty());
    let mut log = framed(file.path()).unwrap();
    log.append(&record).and_then(|_| log.wait()).unwrap();
    assert_eq!(records(file.path()), [record]);
}

#[test]
fn zeros_and_holes_are_no_records() {
    assert_resumes_after(holding(&[0; 5000]).path(), 0);
    let sparse = holding(FIXTURE);
    sparse.as_file().set_len(1 << 40).unwrap();
    assert_resumes_after(sparse.path(), PLACES.len());
}

#[test]
fn other_files_are_refused_and_left_alone() {
    let with =
        |at: usize, part: &[u8]| [&FIXTURE[..at], part, &FIXTURE[at + part.len()..]].concat();
    for (bytes, why) in [
        (b"x".to_vec(), "no framed log"),
        (with(0, &[0; SECTOR]), "no framed log"),
        (with(8, &[2]), "version 2"),
        (with(12, &[1; 16]), "header of its log is damaged"),
    ] {
        let file = holding(&bytes);
        for error in [
            read_log(file.path()).unwrap_err(),
            framed(file.path()).unwrap_err(),
        ] {
            assert!(error.to_string().contains(why), "{error}");
        }
        assert!(fs::read(&file).unwrap() == bytes);
    }
}

#[test]
fn records_without_frames_cannot_be_added_to_a_framed_log() {
    let log = holding(FIXTURE);
    let (stream, file) = open(log.path());
    let error = Log::resume(stream, file, FIXTURE.len() as u64).unwrap_err();
    assert!(error.to_string().contains("Log::framed"), "{error}");
}

#[test]
fn a_record_of_4_gib_is_refused_and_the_log_goes_on() {
    let file = holding(&[]);
    let mut log = framed(file.path()).unwrap();
    assert!(matches!(
        log.append(&vec![0; 1 << 32]),
        Err(Error::Invalid(_))
    ));
    log.append(b"small").and_then(|_| log.wait()).unwrap();
    assert_eq!(records(file.path()), [b"small"]);
}
