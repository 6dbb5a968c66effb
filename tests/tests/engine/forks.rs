//! What a child of `fork` inherits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use uring_engine::tune::{Autopilot, Config, Memory, Tuner};
use uring_engine::{Control, Direction, Error, FileOptions, Link, Policy, StreamOptions};

use crate::rig::{self, Data, METHODS, policy};

#[test]
fn a_child_gets_errors_from_its_parents_engine_and_may_build_its_own() {
    let data = Data::of_blocks(300);
    let pooled = policy(Policy::ASYNC, "complete=pool ramp=fixed");
    for method in METHODS {
        let start = || {
            let engine = rig::engine(method, pooled);
            let options = FileOptions::new().verify(|_, _| Ok(()));
            let file = engine.open_with(&data.path, options).unwrap();
            let mut stream = engine.stream(file.all_blocks(), StreamOptions::new());
            assert_eq!(data.check(&stream.next().unwrap().unwrap()), 0);
            (engine, stream)
        };
        let mut inherited = Some(start());
        rig::in_a_child(|| {
            let (engine, stream) = inherited.take().unwrap();
            let refused = stream.filter(|block| matches!(block, Err(Error::Forked)));
            assert_eq!(refused.count(), 299);
            assert!(matches!(engine.open(&data.path), Err(Error::Forked)));
            assert!(matches!(engine.descriptor(), Err(Error::Forked)));
            assert_eq!(start().1.flatten().count(), 299);
        });
        rig::in_a_child(|| drop(inherited.take()));
        let (_, stream) = inherited.unwrap();
        assert!(stream.map(|block| data.check(&block.unwrap())).eq(1..300));
    }
}

#[test]
fn a_child_never_waits_for_its_parents_tuner_link_or_locks() {
    let control = Control::default();
    let tuner = Tuner::new(Config::default(), Memory::default());
    let mut autopilot = Some(Autopilot::start(&control, Direction::Read, tuner).unwrap());
    let folder = ringtune_tests::product::scratch();
    let mut link = Link::start(&control, Direction::Write, folder.path().join("none")).ok();
    let mut fork = |stop: bool| {
        rig::in_a_child(|| {
            let (autopilot, link) = (autopilot.take().unwrap(), link.take().unwrap());
            assert!(matches!(autopilot.check(), Err(Error::Forked)));
            assert!(link.trouble().unwrap().contains("fork"));
            assert_eq!(control.stats(Direction::Read).counters.blocks, 0);
            autopilot.with_tuner(|tuner| tuner.status());
            if stop {
                autopilot.stop().entries(Direction::Read);
            }
        });
    };
    let looking = control.clone();
    let done = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&done);
    let looker = thread::spawn(move || {
        while !seen.load(Relaxed) {
            looking.stats(Direction::Read);
        }
    });
    (0..20).for_each(|round| fork(round % 2 == 0));
    done.store(true, Relaxed);
    looker.join().unwrap();
    autopilot.unwrap().check().unwrap();
}
