//! What streams, the pool and stripes do, seen through their counters.

use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use uring_engine::{
    Direction, Engine, Error, File, FileOptions, MethodKind, Next, Policy, StreamOptions, Stripe,
    from_fn,
};

use crate::rig::{self, BLOCK, Data, counters, policy};

fn setup(blocks: usize, settings: &str) -> (Data, Engine, File) {
    let data = Data::of_blocks(blocks);
    let engine = rig::engine(MethodKind::IoUring, policy(Policy::PG19, settings));
    let file = data.open(&engine, false);
    (data, engine, file)
}

fn read(engine: &Engine, file: &File, numbers: impl IntoIterator<Item = u64>, bulk: bool) {
    let blocks = numbers.into_iter().map(|number| file.block(number));
    for block in engine.stream(blocks, StreamOptions::new().bulk(bulk)) {
        block.unwrap();
    }
}

#[test]
fn neighbours_merge_and_a_second_pass_is_all_hits() {
    let (_data, engine, file) = setup(160, "ramp=fixed");
    read(&engine, &file, 0..160, false);
    read(&engine, &file, 0..160, false);
    let counters = counters(&engine);
    assert_eq!((counters.ios, counters.full_ios), (10, 10));
    assert_eq!((counters.hits, counters.blocks), (160, 320));
}

#[test]
fn a_hit_ends_a_read_and_its_pin_is_forwarded() {
    let (_data, engine, file) = setup(16, "ramp=fixed");
    read(&engine, &file, [5], false);
    read(&engine, &file, 0..16, false);
    let counters = counters(&engine);
    assert_eq!((counters.ios, counters.io_blocks), (3, 16));
    assert_eq!((counters.hits, counters.forwarded), (1, 1));
}

#[test]
fn a_block_in_flight_is_joined_and_one_that_cannot_start_is_pushed_back() {
    let (_data, engine, file) = setup(16, "ramp=fixed");
    read(&engine, &file, [3, 9, 3], false);
    assert_eq!((counters(&engine).ios, counters(&engine).joined), (2, 1));

    let (_data, engine, file) = setup(16, "ramp=fixed depth=1");
    read(&engine, &file, [2], false);
    read(&engine, &file, [0, 1, 2, 3, 9], false);
    assert_eq!(counters(&engine).ungets, 1);
}

#[test]
fn a_pause_keeps_the_distance_and_a_reset_does_not() {
    let (data, engine, file) = setup(1000, "ramp=on-io combine=1");
    let mut numbers = 0..;
    let source = from_fn(|_| match numbers.next().unwrap() {
        100 => Next::Pause,
        number => Next::Block(file.block(number), number),
    });
    let mut stream = engine.stream(source, StreamOptions::new());
    while let Some((block, value)) = stream.next_with_value() {
        assert_eq!(data.check(&block.unwrap()), value);
    }
    assert!(stream.is_paused());
    stream.resume();
    assert_eq!(data.check(&stream.next().unwrap().unwrap()), 101);
    assert_eq!(stream.ahead().distance, 15);
    stream.reset();
    assert_eq!(engine.pinned(), 0);
    stream.next().unwrap().unwrap();
    assert_eq!(stream.ahead().distance, 0);
    assert_eq!((counters(&engine).pauses, counters(&engine).resets), (1, 1));
}

#[test]
fn a_new_policy_reaches_a_running_stream_at_its_next_read() {
    let (_data, engine, file) = setup(400, "async_blocks=off async_depth=off");
    let mut stream = engine.stream(file.all_blocks(), StreamOptions::new());
    stream.nth(100);
    let before = counters(&engine);
    let halved = policy(Policy::ASYNC, "async_share=0.5 combine=2");
    engine.control().set_policy(Direction::Read, halved);
    stream.for_each(drop);
    let after = counters(&engine).since(&before);
    assert_eq!((before.handed_over, after.handed_over), (0, after.ios / 2));
    assert!(after.ios > 100 && after.io_blocks <= 2 * after.ios);
}

#[test]
fn a_bulk_scan_spares_the_pool_and_the_clock_spares_a_popular_block() {
    let (_data, engine, file) = setup(3000, "");
    read(&engine, &file, 0..100, false);
    read(&engine, &file, 100..3000, true);
    read(&engine, &file, 0..100, false);
    assert_eq!(counters(&engine).hits, 100);
    for start in (200..3000).step_by(200) {
        read(&engine, &file, (start..start + 200).chain([7]), false);
    }
    assert_eq!(counters(&engine).hits, 114);
    read(&engine, &file, 200..300, false);
    assert_eq!(counters(&engine).hits, 114);
}

#[test]
fn streams_get_equal_parts_of_the_pool() {
    let (_data, engine, file) = setup(4000, "ramp=fixed depth=1024");
    let mut streams = [0, 1000, 2000, 3000]
        .map(|start| engine.stream(file.all_blocks().skip(start), StreamOptions::new()));
    for stream in &mut streams {
        stream.prefetch();
        assert_eq!(stream.ahead().distance, (1024 - 128) / 4);
    }
}

#[test]
fn invalidation_and_refresh_show_new_bytes_while_a_pinned_block_keeps_its_own() {
    let (data, engine, file) = setup(2, "");
    let get = |number| {
        let only = [file.block(number)].into_iter();
        engine.stream(only, StreamOptions::new()).next().unwrap()
    };
    let pinned = [get(0).unwrap(), get(1).unwrap()];
    let writer = fs::File::options().write(true).open(&data.path).unwrap();
    writer.write_all_at(&[7; 2 * BLOCK + 1], 0).unwrap();
    file.invalidate_block(0);
    assert_eq!(*get(0).unwrap(), [7; BLOCK]);
    data.check(&get(1).unwrap());
    file.invalidate();
    assert_eq!(*get(1).unwrap(), [7; BLOCK]);
    assert!(matches!(get(2), Err(Error::PastEnd { blocks: 2, .. })));
    file.refresh().unwrap();
    assert_eq!(*get(2).unwrap(), [7]);
    assert_eq!(pinned.map(|block| data.check(&block)), [0, 1]);
}

#[test]
fn verification_runs_once_where_the_method_and_the_placement_say() {
    let data = Data::of_blocks(100);
    let here = thread::current().name().map(String::from);
    for (method, settings, expected) in [
        (MethodKind::IoUring, "complete=caller", here.as_deref()),
        (
            MethodKind::IoUring,
            "complete=pool",
            Some("ringtune-verify"),
        ),
        (MethodKind::Worker, "complete=caller", Some("ringtune-io")),
    ] {
        let engine = rig::engine(method, policy(Policy::PG19, settings));
        let places = Arc::new(Mutex::new(Vec::new()));
        let noted = Arc::clone(&places);
        let options = FileOptions::new().verify(move |_, _| {
            let name = thread::current().name().map(String::from);
            noted.lock().unwrap().push(name);
            Ok(())
        });
        let file = engine.open_with(&data.path, options).unwrap();
        read(&engine, &file, (0..100).chain(0..100), false);
        assert_eq!(
            *places.lock().unwrap(),
            vec![expected.map(String::from); 100]
        );
    }
}

#[test]
fn a_stripe_issues_every_member_at_once_whatever_the_policy() {
    let members = [(); 8].map(|()| Data::of_blocks(8));
    let policy = policy(Policy::PG19, "depth=1 complete=pool");
    let engine = rig::engine(MethodKind::IoUring, policy);
    let options = FileOptions::new().direct(true).verify(|_, _| Ok(()));
    let open = |data: &Data| engine.open_with(&data.path, options.clone()).unwrap();
    let files = Vec::from_iter(members.iter().map(open));
    let stripe = Stripe::new(files.clone(), 4).unwrap();
    let blocks = (0..stripe.blocks()).map(|number| stripe.block(number));
    let stream = engine.stream(blocks, StreamOptions::new().stripe(&stripe));
    for (at, block) in stream.enumerate() {
        assert!(counters(&engine).ios >= 8);
        let number = members[at / 4 % 8].check(&block.unwrap());
        assert_eq!(number as usize, at / 32 * 4 + at % 4);
    }
    let counters = counters(&engine);
    assert_eq!(
        (counters.blocks, counters.ios, counters.pooled_ios),
        (64, 16, 0)
    );
    let uneven = Stripe::new(files, 3).unwrap_err().to_string();
    assert!(uneven.contains("a multiple of the unit"), "{uneven}");
}

#[test]
fn a_balanced_stream_shares_cached_reads_with_a_worker_and_never_waits() {
    let (data, engine, file) = setup(4000, "async_share=auto workers=1");
    for (number, block) in
        (0..).zip(engine.stream(file.all_blocks(), StreamOptions::new().bulk(true)))
    {
        assert_eq!(data.check(&block.unwrap()), number);
    }
    let counters = counters(&engine);
    assert_eq!(
        (counters.blocks, counters.waits, engine.pinned()),
        (4000, 0, 0)
    );
    assert!(
        (1..counters.ios).contains(&counters.handed_over),
        "{counters:?}"
    );
    assert!(counters.io_blocks <= 4000 + 16 * counters.taken_over);
}
