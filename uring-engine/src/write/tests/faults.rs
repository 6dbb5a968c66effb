//! What a stream asks of the disk, and what it does when the disk refuses.

use tempfile::TempDir;

use super::{
    BLOCK,
    disk::{Disk, Faults},
    settings,
};
use crate::{
    Control, Error, FileOptions, Policy,
    write::{Log, WriteFile, WriteStream},
};

fn rig(depth: u32, combine: u32, bulk: bool) -> (Disk, WriteStream, WriteFile, TempDir) {
    let mut policy = Policy::default();
    (policy.depth, policy.combine) = (depth, combine);
    let (disk, folder) = (
        Disk::new(1, Faults::default()),
        tempfile::tempdir().unwrap(),
    );
    let mut stream = disk.stream(settings(&Control::new(policy), 1000).bulk(bulk));
    let file = stream.create(folder.path().join("data"), FileOptions::new());
    (disk, stream, file.unwrap(), folder)
}

#[test]
fn shuffled_blocks_are_written_sorted_and_merged_at_the_depth() {
    let (disk, mut stream, file, folder) = rig(3, 4, false);
    let mut numbers = Vec::from_iter(0..100);
    fastrand::Rng::with_seed(0).shuffle(&mut numbers);
    for number in numbers {
        stream.write(&file, number, &[1; BLOCK]).unwrap();
    }
    for name in ["b", "c", "d", "e"] {
        stream
            .create(folder.path().join(name), FileOptions::new())
            .unwrap();
    }
    stream.checkpoint().unwrap();
    let expected = (0..100 * BLOCK as u64)
        .step_by(4 * BLOCK)
        .map(|offset| (offset, 4 * BLOCK));
    assert_eq!(disk.0.borrow().writes, Vec::from_iter(expected));
    assert_eq!(disk.0.borrow().most_at_once, [3, 3]);
}

#[test]
fn a_bulk_stream_writes_ahead_through_a_small_ring() {
    let (disk, mut stream, file, _folder) = rig(3, 4, true);
    let mut ring = std::collections::HashSet::new();
    for number in 0..500 {
        ring.insert(stream.buffer(&file, number).unwrap().as_ptr());
    }
    assert!(ring.len() <= (3 + 1) * 4 && stream.dirty() <= ring.len());
    assert!(
        disk.0
            .borrow()
            .writes
            .iter()
            .all(|write| write.1 == 4 * BLOCK)
    );
}

#[test]
fn a_block_that_fails_stays_dirty_until_it_is_written() {
    let (disk, mut stream, file, _folder) = rig(4, 2, false);
    for number in 0..9 {
        stream.write(&file, number, &[7; BLOCK]).unwrap();
    }
    disk.0.borrow_mut().faults.write = 1000;
    let error = stream.checkpoint().unwrap_err();
    assert!(matches!(&error, Error::Write { path, .. } if path == file.path()));
    assert_eq!((stream.dirty(), disk.0.borrow().syncs), (9, 0));
    disk.0.borrow_mut().faults.write = 0;
    stream.checkpoint().unwrap();
    assert_eq!(disk.survivor(file.path()), Some(vec![7; 9 * BLOCK]));
}

#[test]
fn a_failed_sync_is_final_and_never_made_again() {
    let (disk, mut stream, file, _folder) = rig(1, 1, false);
    stream.write(&file, 0, &[7; BLOCK]).unwrap();
    disk.0.borrow_mut().faults.sync = 1000;
    for _ in 0..3 {
        let error = stream.checkpoint().unwrap_err();
        assert!(matches!(&error, Error::Sync { path, .. } if path == file.path()));
        disk.0.borrow_mut().faults.sync = 0;
    }
    assert_eq!(disk.0.borrow().syncs, 1);
}

#[test]
fn a_log_groups_commits_and_overlaps_their_flushes() {
    let (disk, stream, file, _folder) = rig(8, 2, false);
    let mut log = Log::new(stream, file).unwrap();
    disk.0.borrow_mut().most_at_once = [0, 0];
    for _ in 0..2 {
        assert_eq!(log.append(&[1; 100]).unwrap(), 0..100);
        assert!((0..999).all(|_| log.append(&[1; 100]).is_ok()));
        let end = log.append(&[1; 100]).unwrap().end;
        while log.wait().unwrap() < end {}
        assert!(std::mem::take(&mut disk.0.borrow_mut().writes).len() < 200);
        assert!(
            disk.0
                .borrow()
                .most_at_once
                .iter()
                .all(|most| (2..=8).contains(most))
        );
        log.rewind().unwrap();
        disk.0.borrow_mut().writes.clear();
    }
}

#[test]
fn a_log_that_has_failed_takes_and_acknowledges_nothing_more() {
    let (disk, stream, file, _folder) = rig(8, 2, false);
    let mut log = Log::new(stream, file).unwrap();
    disk.0.borrow_mut().faults.sync = 1000;
    assert!(log.append(b"lost").and_then(|_| log.wait()).is_err());
    disk.0.borrow_mut().faults.sync = 0;
    assert!(log.append(b"later").is_err() && log.wait().is_err());
    assert_eq!(log.acknowledged(), 0);
}
