//! Exact counts for each form of request. These run in the guests too.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::thread;

use ringtune_model::kernel::{Path, Snapshot};
use ringtune_tests::ring::{
    DEFERRED, IOSQE_ASYNC, IOSQE_CQE_SKIP_SUCCESS, IOSQE_IO_LINK, Request, Ring, SQPOLL,
};

use crate::rig::{
    BLOCK, Data, FILE_BLOCKS, FILE_BYTES, block, observe, read_blocks, read_one_by_one,
};

/// There were this many file requests, moving these bytes, and all are over.
#[track_caller]
fn assert_settled(seen: &Snapshot, requests: u64, bytes: u64) {
    let uring = &seen.uring;
    assert_eq!(
        (uring.submitted, uring.completed, uring.bytes),
        (requests, requests, bytes)
    );
    assert_eq!((uring.in_flight, seen.lost), (0, 0));
}

fn blocks(count: u64) -> u64 {
    count * u64::from(BLOCK)
}

fn highest_depth(seen: &Snapshot) -> Option<u64> {
    seen.uring.shapes.depth.quantile(1.0)
}

#[test]
fn cached_reads_are_hits_served_inline() {
    let file = Data::new().open();
    let seen = observe(|| read_blocks(&file, 2000, 1, 0));
    assert_settled(&seen, 2000, blocks(2000));
    let reads = seen.totals.reads;
    assert_eq!(
        (reads.cache_hits, reads.forced_async, reads.fallback_async),
        (2000, 0, 0)
    );
    assert!(seen.uring.inline_ns.is_some() && seen.uring.dispatch_ns.is_none());
    let [cell] = seen.table[..] else {
        panic!("{:?}", seen.table)
    };
    assert_eq!(
        (cell.path, cell.size_bytes, cell.depth, cell.requests),
        (Path::Inline, 8192, 1, 2000)
    );
}

#[test]
fn forced_reads_are_counted_as_forced_and_not_as_misses() {
    let file = Data::new().open();
    let seen = observe(|| {
        let mut ring = Ring::new(16, 0);
        ring.cap_workers(3);
        ring.run(2000, 16, |number| block(&file, number).with(IOSQE_ASYNC));
    });
    assert_settled(&seen, 2000, blocks(2000));
    let reads = seen.totals.reads;
    assert_eq!((reads.forced_async, reads.fallback_async), (2000, 0));
    assert_eq!((reads.cache_hits, reads.cache_misses), (2000, 0));
    assert!(seen.table.iter().all(|cell| cell.path == Path::Forced));
    assert!(seen.uring.dispatch_ns.is_some(), "{:?}", seen.missing);
    let mut pools = seen.rings.iter().filter_map(|ring| ring.totals.workers);
    assert!(
        pools.any(|workers| workers.cap == 3 && workers.peak >= 1),
        "{:?}",
        seen.totals
    );
}

#[test]
fn a_cold_scan_misses_the_cache_and_shows_on_its_device() {
    let file = Data::new().open_cold();
    let seen = observe(|| read_blocks(&file, FILE_BLOCKS, 16, 0));
    assert_settled(&seen, FILE_BLOCKS, FILE_BYTES);
    let reads = seen.totals.reads;
    assert_eq!(
        (reads.cache_misses, reads.block_bytes),
        (FILE_BLOCKS, FILE_BYTES)
    );
    assert!(
        seen.block
            .iter()
            .any(|device| device.target_bytes == FILE_BYTES),
        "{:?}",
        seen.block
    );
}

#[test]
fn vectored_reads_are_sized_in_bytes() {
    let file = Data::new().open();
    let request = Request::read_vectored(&file, &[4096, 4096, 8192, 16384], 0);
    let seen = observe(|| {
        let mut ring = Ring::new(4, 0);
        ring.run(100, 1, |_| request);
        ring.submit([
            request.with(IOSQE_CQE_SKIP_SUCCESS | IOSQE_IO_LINK),
            request,
        ]);
        ring.reap_all(1);
    });
    assert_settled(&seen, 102, 102 * 32768);
    assert_eq!(
        seen.uring.shapes.size_bytes.buckets().collect::<Vec<_>>(),
        [(32768, 102)]
    );
    assert_eq!(seen.operations[0].name, "readv");
}

#[test]
fn a_registered_file_is_seen_to_be_direct() {
    let file = Data::new().open_direct();
    let seen = observe(|| {
        let mut ring = Ring::new(8, DEFERRED);
        ring.register(&file);
        ring.run(200, 8, |number| block(&file, number).on_registered_file());
    });
    assert_settled(&seen, 200, blocks(200));
    assert_eq!(
        (seen.totals.reads.direct, seen.totals.reads.cache_hits),
        (200, 0)
    );
    assert!(seen.rings[0].setup.contains(&"defer_taskrun".to_owned()));
}

#[test]
fn a_polled_submission_queue_belongs_to_its_process() {
    let file = Data::new().open();
    let seen = observe(|| _ = Ring::new(256, SQPOLL).run(200, 64, |number| block(&file, number)));
    assert_settled(&seen, 200, blocks(200));
    assert_eq!(seen.rings[0].pid, std::process::id());
    assert_eq!(seen.rings[0].setup, ["sqpoll"]);
}

#[test]
fn depth_returns_to_zero_after_linked_reads_that_skip_their_completions() {
    let file = Data::new().open();
    let seen = observe(|| {
        let mut ring = Ring::new(128, 0);
        for _ in 0..100 {
            let silent =
                (0..100).map(|n| block(&file, n).with(IOSQE_IO_LINK | IOSQE_CQE_SKIP_SUCCESS));
            ring.submit(silent.chain([block(&file, 0)]));
            ring.reap_all(1);
        }
    });
    assert_settled(&seen, 10_100, blocks(10_100));
}

#[test]
fn a_chain_that_breaks_counts_only_what_it_moved() {
    let file = Data::new().open();
    let short = Request::read(&file, BLOCK, FILE_BYTES - 100);
    let cancelled = -libc::ECANCELED;
    let cases: [(_, &[_]); 2] = [
        (IOSQE_IO_LINK, &[8192, 100, cancelled, cancelled]),
        (IOSQE_IO_LINK | IOSQE_CQE_SKIP_SUCCESS, &[100]),
    ];
    for (flags, results) in cases {
        let seen = observe(|| {
            let mut ring = Ring::new(4, 0);
            let links = [block(&file, 0), short, block(&file, 1)].map(|link| link.with(flags));
            ring.submit(links.into_iter().chain([block(&file, 2)]));
            results
                .iter()
                .for_each(|result| assert_eq!(ring.reap(), *result));
            ring.run(1, 1, |_| block(&file, 3));
        });
        assert_settled(&seen, 5, blocks(2) + 100);
        assert_eq!(seen.totals.reads.errors, 2);
    }
}

#[test]
fn depth_returns_to_zero_after_the_completion_queue_overflows() {
    let file = Data::new().open();
    for (setup, flags) in [(0, 0), (DEFERRED, 0), (0, IOSQE_ASYNC)] {
        let seen = observe(|| {
            let mut ring = Ring::new(4, setup);
            for _ in 0..25 {
                ring.submit((0..4).map(|number| block(&file, number).with(flags)));
            }
            ring.reap_all(100);
        });
        assert_settled(&seen, 100, blocks(100));
        assert_eq!(seen.rings[0].cq_entries, 8);
        if flags == 0 {
            assert_eq!(seen.totals.cq_overflows, 92);
        }
    }
}

#[test]
fn idle_sockets_and_pipes_leave_the_read_figures_true() {
    let file = Data::new().open();
    let (socket, mut peer) = UnixStream::pair().expect("sockets");
    let (pipe, mut writer) = std::io::pipe().expect("a pipe");
    let seen = observe(|| {
        let mut ring = Ring::new(64, 0);
        ring.submit([Request::receive(&socket); 32]);
        ring.submit([Request::read(&pipe, 1, 0)]);
        ring.run(500, 1, |number| block(&file, number));
        peer.write_all(&[0; 32])
            .and_then(|()| writer.write_all(&[0]))
            .expect("room");
        assert_eq!(ring.reap_all(33), 33);
    });
    assert_settled(&seen, 500, blocks(500));
    assert_eq!(highest_depth(&seen), Some(1));
    assert_eq!(
        (seen.totals.other.submitted, seen.totals.other.completed),
        (33, 33)
    );
    let rows: Vec<_> = seen
        .operations
        .iter()
        .map(|row| (&*row.name, row.file, row.completed))
        .collect();
    assert_eq!(
        rows,
        [("read", true, 500), ("recv", false, 32), ("read", false, 1)]
    );
}

#[test]
fn writes_and_syncs_are_counted_apart_from_reads() {
    let file = Data::new().open();
    let seen = observe(|| {
        let mut ring = Ring::new(4, 0);
        ring.run(100, 4, |number| {
            Request::write(&file, BLOCK, blocks(number))
        });
        ring.run(1, 1, |_| Request::sync(&file));
    });
    assert_settled(&seen, 101, blocks(100));
    let totals = seen.totals;
    assert_eq!((totals.reads.submitted, totals.writes.submitted), (0, 100));
    // The kernel marks an fsync as the caller would mark a read.
    assert_eq!(
        (totals.upkeep.fallback_async, seen.uring.forced_async),
        (1, 0)
    );
}

#[test]
fn threads_that_race_lose_no_count() {
    let file = Data::new().open();
    let load = || {
        let mixed = |number| block(&file, number).with(IOSQE_ASYNC * u32::from(number % 8 == 0));
        Ring::new(8, 0).run(3000, 8, mixed);
    };
    let seen = observe(|| thread::scope(|scope| (0..12).for_each(|_| drop(scope.spawn(load)))));
    assert_settled(&seen, 36_000, blocks(36_000));
    assert_eq!(
        seen.table.iter().map(|cell| cell.requests).sum::<u64>(),
        36_000
    );
    assert_eq!(seen.uring.shapes.size_bytes.count(), 36_000);
    assert_eq!(seen.operations[0].bytes, blocks(36_000));
}

#[test]
fn rejected_requests_are_counted_with_their_error() {
    let seen = observe(|| {
        let mut ring = Ring::new(1, 0);
        for _ in 0..500 {
            ring.submit([Request::unknown()]);
            assert_eq!(ring.reap(), -libc::EINVAL);
        }
    });
    let [failure] = &seen.errors[..] else {
        panic!("{:?}", seen.errors)
    };
    assert_eq!(
        (&*failure.operation, &*failure.errno, failure.count),
        ("opcode_250", "EINVAL", 500)
    );
    assert_eq!((seen.totals.other.completed, seen.lost), (500, 0));
}

#[test]
fn files_are_named_whether_registered_deleted_or_read_without_a_ring() {
    let [kept, deleted, plain] = [(); 3].map(|()| Data::new());
    let (registered, nameless, cold) = (kept.open(), deleted.open(), plain.open_cold());
    std::fs::remove_file(&deleted.path).expect("it is removed");
    let direct = Data::new();
    let direct_file = direct.open_direct();
    let seen = observe(|| {
        let mut ring = Ring::new(4, 0);
        ring.register(&registered);
        ring.run(30, 4, |number| {
            block(&registered, number).on_registered_file()
        });
        ring.run(200, 4, |number| block(&nameless, number));
        read_one_by_one(&cold, 10);
        read_one_by_one(&direct_file, 5);
    });
    let row = |data: &Data| {
        let found = seen
            .files
            .iter()
            .find(|file| data.path == std::path::Path::new(&file.path));
        let file = found.unwrap_or_else(|| panic!("{:?} in {:#?}", data.path, seen.files));
        assert!(
            seen.block
                .iter()
                .any(|disk| file.device.starts_with(&disk.device))
        );
        (file.bytes, file.outside_bytes, file.deleted)
    };
    assert_eq!(row(&kept), (blocks(30), 0, false));
    assert_eq!(row(&deleted), (blocks(200), 0, true));
    assert_eq!(row(&plain), (blocks(10), blocks(10), false));
    assert_eq!(row(&direct), (blocks(5), blocks(5), false));
    assert_eq!(seen.outside[0].pid, std::process::id());
}

#[test]
fn odd_sizes_are_in_rows_and_quantiles_that_are_true() {
    let file = Data::new().open();
    for (bytes, class) in [(1, 0), (15 << 10, 8192)] {
        let seen =
            observe(|| Ring::new(4, 0).run_batched(100, 4, |_| Request::read(&file, bytes, 0)));
        assert!(seen.table.iter().all(|cell| cell.size_bytes == class));
        assert_eq!(
            seen.uring.shapes.size_bytes.quantile(0.5),
            Some(bytes.into())
        );
        assert_eq!(seen.totals.calls, 25);
    }
}
