//! Every method and placement, on real files.

use std::{
    fs,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use fastrand::Rng;
use tempfile::TempDir;

use super::{random_policy, verified};
use crate::{
    Complete, Control, Direction, Engine, Error, FileOptions, MethodKind, Policy, StreamOptions,
    write::{Builder, Log, WriteStream},
};

const BLOCK: usize = 4096;

/// On a disk, since tmpfs may have no direct I/O.
fn folder() -> TempDir {
    tempfile::tempdir_in("/var/tmp").unwrap()
}

fn for_every_method_and_placement(test: impl Fn(Builder, &Control, &TempDir)) {
    for method in MethodKind::ALL {
        for &complete in Complete::ALL {
            println!("{method}, {complete}");
            let mut policy = Policy::default();
            policy.complete = complete;
            let control = Control::new(policy);
            let settings = WriteStream::builder().method(method).block_size(BLOCK);
            test(settings.control(&control), &control, &folder());
        }
    }
}

#[test]
fn a_file_ends_up_as_the_latest_version_of_each_block() {
    for_every_method_and_placement(|settings, control, folder| {
        for seed in 0..4 {
            let (mut random, direct, bulk) = (Rng::with_seed(seed), seed & 1 == 0, seed & 2 == 0);
            let settings = settings.clone().pool_bytes(random.usize(1..50) * BLOCK);
            let mut stream = settings.bulk(bulk).build().unwrap();
            let path = folder.path().join(seed.to_string());
            let file = stream.create(&path, verified().direct(direct)).unwrap();
            let mut expected = Vec::new();
            for version in 1..=200 {
                let mut policy = random_policy(&mut random);
                policy.complete = control.policy(Direction::Write).complete;
                control.set_policy(Direction::Write, policy);
                let number = random.usize(..=usize::from(version / 5));
                let length = [BLOCK, BLOCK, random.usize(1..BLOCK)][random.usize(..3)];
                stream
                    .write(&file, number as u64, &vec![version; length])
                    .unwrap();
                expected.resize(expected.len().max(number * BLOCK + length), 0);
                let block = expected.chunks_mut(BLOCK).nth(number).unwrap();
                block.fill(0);
                block[..length].fill(version);
            }
            stream.checkpoint().unwrap();
            assert!(fs::read(&path).unwrap() == expected, "seed {seed}");
            assert_eq!((stream.dirty(), file.size()), (0, expected.len() as u64));
        }
    });
}

#[test]
fn the_verifier_runs_where_the_policy_says_and_a_refused_block_stays_dirty() {
    for_every_method_and_placement(|settings, control, folder| {
        let (threads, refuse) = (
            Arc::new(Mutex::new(Vec::new())),
            Arc::new(AtomicBool::new(true)),
        );
        let (seen, refusing) = (Arc::clone(&threads), Arc::clone(&refuse));
        let options = FileOptions::new().verify(move |number, _| {
            seen.lock().unwrap().push(thread::current().id());
            match number == 5 && refusing.load(SeqCst) {
                true => Err("refused".into()),
                false => Ok(()),
            }
        });
        let mut stream = settings.build().unwrap();
        let file = stream.create(folder.path().join("data"), options).unwrap();
        stream.write(&file, 5, b"block").unwrap();
        assert!(matches!(
            stream.flush(),
            Err(Error::Verify { block: 5, .. })
        ));
        assert_eq!(stream.dirty(), 1);
        refuse.store(false, SeqCst);
        threads.lock().unwrap().clear();
        stream.flush().unwrap();
        let in_caller = control.policy(Direction::Write).complete == Complete::Caller;
        let threads = threads.lock().unwrap();
        assert_eq!(
            (threads.len(), threads[0] == thread::current().id()),
            (1, in_caller)
        );
    });
}

#[test]
fn a_log_holds_each_record_where_it_said() {
    for_every_method_and_placement(|settings, control, folder| {
        let (mut stream, path) = (settings.build().unwrap(), folder.path().join("log"));
        let file = stream.create(&path, verified().direct(true)).unwrap();
        let mut log = Log::new(stream, file).unwrap();
        let records = (1..=100).map(|number| vec![number; 30 * usize::from(number)]);
        let placed: Vec<_> = records
            .map(|record| (log.append(&record).unwrap(), record))
            .collect();
        while log.wait().unwrap() < placed[99].0.end {}
        let image = fs::read(&path).unwrap();
        for (place, record) in placed {
            assert!(image[place.start as usize..place.end as usize] == record);
        }
        assert_eq!(control.counters(Direction::Write).bytes, 30 * 5050);
    });
}

#[test]
fn unlinking_removes_every_file_or_names_the_one_that_it_cannot() {
    for_every_method_and_placement(|settings, _, folder| {
        let paths = Vec::from_iter((0..50).map(|name| folder.path().join(name.to_string())));
        paths.iter().for_each(|path| fs::write(path, "x").unwrap());
        let mut stream = settings.build().unwrap();
        stream.unlink(&paths).unwrap();
        stream.checkpoint().unwrap();
        assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
        let error = stream.unlink(&paths[..1]).unwrap_err();
        assert!(matches!(error, Error::Remove { path, .. } if path == paths[0]));
    });
}

#[test]
fn forwarded_blocks_are_written_and_then_unpinned() {
    for_every_method_and_placement(|settings, _, folder| {
        let [from, to] = ["from", "to"].map(|name| folder.path().join(name));
        let mut bytes = vec![0; 100 * BLOCK + 1];
        Rng::with_seed(0).fill(&mut bytes);
        fs::write(&from, &bytes).unwrap();
        let mut stream = settings.bulk(true).build().unwrap();
        let engine = Engine::builder().method(stream.method()).block_size(BLOCK);
        let engine = engine.build().unwrap();
        let file = stream.create(&to, verified().direct(true)).unwrap();
        let source = engine.open(&from).unwrap();
        for (number, block) in (0..).zip(engine.stream(source.all_blocks(), StreamOptions::new())) {
            stream.forward(&file, number, block.unwrap()).unwrap();
        }
        stream.checkpoint().unwrap();
        assert!(fs::read(&to).unwrap() == bytes && engine.pinned() == 0);
    });
}

#[test]
fn bad_files_and_blocks_are_refused() {
    let (mut stream, folder) = (WriteStream::builder().build().unwrap(), folder());
    let path = folder.path().join("there");
    fs::write(&path, "precious").unwrap();
    assert!(matches!(
        stream.create(&path, verified()),
        Err(Error::Create { .. })
    ));
    assert!(matches!(
        stream.open(&folder, verified()),
        Err(Error::Open { .. })
    ));
    let file = stream.open(&path, verified()).unwrap();
    assert!(stream.write(&file, 0, &[]).is_err() && stream.write(&file, 0, &[0; 8193]).is_err());
    assert!(stream.buffer(&file, u64::MAX).is_err() && file.reserve(0..1 << 60).is_err());
    stream.checkpoint().unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"precious");
}
