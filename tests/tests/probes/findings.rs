//! Each finding, provoked, and then left unprovoked by a load that differs in one way.

use std::fs::File;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use ringtune_tests::product::require;
use ringtune_tests::ring::{DEFERRED, IOSQE_ASYNC, Request, Ring};

use crate::rig::{BLOCK, Data, Report, Tracer, block, read_blocks, slow_data};

fn trace_reads(file: &File, count: u64, depth: u32, flags: u32) -> Report {
    Tracer::over(|| read_blocks(file, count, depth, flags))
}

#[test]
fn small_shallow_reads_should_not_be_forced_async() {
    let file = Data::new().open();
    let report = trace_reads(&file, 500, 1, IOSQE_ASYNC);
    report.assert_findings(&["small-reads-forced-async"]);
    assert!(
        report.findings[0]
            .evidence
            .contains("500 cached reads of 8")
    );
}

#[test]
fn small_reads_may_be_inline_or_forced_at_depth() {
    let file = Data::new().open();
    trace_reads(&file, 500, 1, 0).assert_findings(&[]);
    let batches = || {
        let mut ring = Ring::new(32, DEFERRED);
        for _ in 0..16 {
            ring.submit((0..32).map(|number| block(&file, number).with(IOSQE_ASYNC)));
            ring.reap_all(32);
        }
    };
    Tracer::over(batches).assert_findings(&[]);
}

/// Reads of 512 KiB for half a second, at a time when a core is free.
fn large_reads_beside_an_idle_core(flags: u32) -> Report {
    let file = Data::new().open();
    let load = || {
        let (mut ring, began) = (Ring::new(1, 0), Instant::now());
        while began.elapsed() < Duration::from_millis(500) {
            ring.run(16, 1, |number| {
                Request::read(&file, 512 << 10, number << 19).with(flags)
            });
        }
    };
    let mut reports = (0..20).map(|_| Tracer::over(load));
    let report = reports.find(|report| report.kernel.idle_cores() >= Some(0.5));
    require(report.is_some(), "this host has no idle core");
    report.expect("it was just required")
}

#[test]
fn large_cached_reads_inline_leave_a_core_idle() {
    large_reads_beside_an_idle_core(0).assert_findings(&["large-reads-inline"]);
}

#[test]
fn large_cached_reads_may_be_handed_over() {
    large_reads_beside_an_idle_core(IOSQE_ASYNC).assert_findings(&[]);
}

fn cold_forced_reads(cap: u32) -> Report {
    let (_disk, data) = slow_data(Duration::from_millis(3));
    let file = data.open_cold();
    Tracer::over(|| {
        let mut ring = Ring::new(16, 0);
        ring.cap_workers(cap);
        ring.run(300, 16, |number| block(&file, number).with(IOSQE_ASYNC));
    })
}

#[test]
fn a_worker_cap_below_the_depth_binds() {
    let report = cold_forced_reads(2);
    report.assert_findings(&["worker-cap"]);
    assert!(report.findings[0].evidence.contains("all 2 workers"));
}

#[test]
fn a_worker_cap_above_the_depth_does_not() {
    cold_forced_reads(64).assert_findings(&[]);
}

fn writes(file: &File, depth: u32) -> Report {
    let write = |number| Request::write(file, BLOCK, number * u64::from(BLOCK));
    Tracer::over(|| _ = Ring::new(depth, DEFERRED).run(1000, depth.into(), write))
}

#[test]
fn ext4_hands_every_buffered_write_over() {
    let (_disk, data) = slow_data(Duration::ZERO);
    writes(&data.open(), 1).assert_findings(&["filesystem-hand-overs"]);
}

#[test]
fn cache_misses_need_no_hand_over() {
    let (_disk, data) = slow_data(Duration::from_millis(1));
    trace_reads(&data.open_cold(), 500, 16, 0).assert_findings(&[]);
}

#[test]
fn buffered_writes_to_one_file_run_one_at_a_time() {
    let (_disk, data) = slow_data(Duration::ZERO);
    let report = writes(&data.open(), 64);
    report.assert_findings(&["serialized-writes", "filesystem-hand-overs"]);
    assert!(report.findings[0].evidence.contains("one at a time"));
    assert!(
        report
            .findings
            .iter()
            .all(|finding| !finding.advice.contains("raise"))
    );
}

#[test]
fn buffered_writes_that_are_spread_over_files_do_not() {
    let (_disk, data) = slow_data(Duration::ZERO);
    let create = |number: u64| File::create(data.folder.path().join(number.to_string()));
    let files: Vec<_> = (0..8).flat_map(create).collect();
    let write = |number: u64| {
        let file = &files[number as usize % 8];
        Request::write(file, BLOCK, number / 8 * u64::from(BLOCK))
    };
    let report = Tracer::over(|| _ = Ring::new(16, DEFERRED).run(1000, 16, write));
    assert_eq!(report.kernel.totals.writes.serialized, 1000);
    report.assert_lacks("serialized-writes");
}

#[test]
fn a_few_serialized_writes_among_many_reads_are_no_finding() {
    let (_disk, data) = slow_data(Duration::from_millis(1));
    let (direct, log) = (
        data.open_direct(),
        File::create(data.folder.path().join("log")).expect("a log"),
    );
    let mixed = |number| match number % 20 {
        0 => Request::write(&log, 512, number * 512),
        _ => block(&direct, number),
    };
    let report = Tracer::over(|| _ = Ring::new(8, 0).run(2000, 8, mixed));
    assert_eq!(report.kernel.totals.writes.serialized, 100);
    report.assert_findings(&[]);
}

#[test]
fn direct_writes_run_together() {
    let (_disk, data) = slow_data(Duration::from_millis(1));
    let report = writes(&data.open_direct(), 64);
    report.assert_lacks("serialized-writes");
    report.assert_lacks("filesystem-hand-overs");
    assert_eq!(report.kernel.totals.writes.direct, 1000);
}

#[test]
fn one_read_at_a_time_starves_a_slow_disk() {
    let (_disk, data) = slow_data(Duration::from_millis(5));
    trace_reads(&data.open_direct(), 100, 1, 0).assert_findings(&["shallow-depth"]);
}

#[test]
fn many_reads_at_a_time_do_not() {
    let (_disk, data) = slow_data(Duration::from_millis(5));
    trace_reads(&data.open_direct(), 1000, 32, 0).assert_findings(&[]);
}

fn hundred_direct_reads(delay: Duration, pause: Duration) -> Report {
    let (_disk, data) = slow_data(delay);
    let file = data.open_direct();
    Tracer::over(|| {
        let mut ring = Ring::new(128, DEFERRED);
        ring.submit((0..100).map(|number| block(&file, number)));
        thread::sleep(pause);
        ring.reap_all(100);
    })
}

#[test]
fn reaping_a_second_late_is_blamed_on_the_program_until_it_reaps_sooner() {
    let report = hundred_direct_reads(Duration::ZERO, Duration::from_secs(1));
    report.assert_findings(&["late-reaping"]);
    let reads = report.kernel.totals.reads;
    assert!(reads.latency.mean() >= Some(1e9) && reads.device_latency.mean() < Some(0.25e9));
    hundred_direct_reads(Duration::ZERO, Duration::ZERO).assert_lacks("late-reaping");
}

#[test]
fn a_slow_disk_is_not_blamed_on_the_reaping() {
    let report = hundred_direct_reads(Duration::from_millis(300), Duration::ZERO);
    report.assert_findings(&[]);
    assert!(report.kernel.totals.reads.latency.mean() >= Some(0.3e9));
}

fn reads_before_reaping(count: u64, entries: u32) -> Report {
    let file = Data::new().open();
    Tracer::over(|| {
        let mut ring = Ring::new(entries, 0);
        (0..count).for_each(|number| ring.submit([block(&file, number)]));
        ring.reap_all(count);
    })
}

#[test]
fn one_completion_too_many_overflows_the_queue() {
    let report = reads_before_reaping(9, 4);
    report.assert_findings(&["cq-overflow"]);
    assert!(report.findings[0].evidence.contains("8 entries"));
}

#[test]
fn reaping_in_time_or_a_larger_queue_ends_the_overflow() {
    reads_before_reaping(8, 4).assert_findings(&[]);
    reads_before_reaping(9, 8).assert_findings(&[]);
}

#[test]
fn a_target_without_io_uring_is_told_so() {
    let report = Tracer::over(|| drop(std::fs::read(Path::new("/proc/version"))));
    report.assert_findings(&["no-io-uring"]);
    assert!(report.limit().starts_with("No"), "{}", report.limit());
}
