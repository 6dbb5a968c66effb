//! Polling, and the examples.

use std::process::Command;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use ringtune_tests::product;
use uring_engine::{FileOptions, MethodKind, Policy, StreamOptions};

use crate::rig::{self, Data, METHODS, counters, policy};

#[test]
fn polling_with_the_descriptor_delivers_every_block_by_every_method_and_placement() {
    let data = Data::of_blocks(600);
    for method in METHODS {
        for (settings, direct) in [("", false), ("", true), ("complete=pool depth=64", true)] {
            let engine = rig::engine(method, policy(Policy::ASYNC, settings));
            let options = FileOptions::new().direct(direct).verify(|_, _| Ok(()));
            let file = engine.open_with(&data.path, options).unwrap();
            let mut stream = engine.stream(file.all_blocks().rev(), StreamOptions::new());
            let mut numbers = Vec::new();
            loop {
                match stream.poll_next() {
                    Poll::Ready(Some((block, ()))) => numbers.push(data.check(&block.unwrap())),
                    Poll::Ready(None) => break,
                    Poll::Pending => rig::await_descriptor(&engine),
                }
            }
            assert!(
                numbers.into_iter().eq((0..600).rev()),
                "{method} {settings}"
            );
        }
    }
}

#[test]
fn the_time_after_a_pending_poll_is_waiting_and_shows_while_it_passes() {
    let disk = rig::slow_disk(Duration::from_millis(500));
    let engine = rig::engine(MethodKind::IoUring, Policy::PG19);
    let options = FileOptions::new().direct(true);
    let file = engine.open_with(disk.device(), options).unwrap();
    let mut stream = engine.stream(file.all_blocks().take(1), StreamOptions::new());
    let nap = Duration::from_millis(20);
    let over_a_nap = || {
        let before = counters(&engine);
        thread::sleep(nap);
        let passed = counters(&engine).since(&before);
        [passed.open_ns, passed.wait_ns].map(Duration::from_nanos)
    };

    assert!(stream.poll_next().is_pending());
    assert!(matches!(over_a_nap(), [open, waited] if open >= nap && waited >= nap));
    stream.next().unwrap().unwrap();
    assert!(matches!(over_a_nap(), [open, Duration::ZERO] if open >= nap));
    drop(stream);
    assert_eq!(over_a_nap(), [Duration::ZERO; 2]);
}

#[test]
fn each_example_prints_the_crc_of_a_file() {
    let data = Data::of_bytes((20 << 20) + 1);
    let expected = format!("{:08x}\n", crc32fast::hash(&data.bytes));
    for name in ["scan", "own_pool", "tokio"] {
        let mut example = Command::new(product::program(&format!("examples/{name}")));
        let printed = product::succeed(example.arg(&data.path)).stdout;
        assert_eq!(String::from_utf8_lossy(&printed), expected, "{name}");
    }
}
