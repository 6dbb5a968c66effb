//! Each workload reads what it says, and shows in the stream's figures as it should.

use std::fs;
use std::time::Duration;

use ringtune_tests::slow_disk::SlowDisk;

use crate::data::{BLOCK, Data, MIB, figure, gzip_crc, report};

const WORKLOADS: [&str; 10] = [
    "seq",
    "random",
    "bitmap",
    "vacuum",
    "prewarm",
    "index",
    "index-backward",
    "index-random",
    "index-only",
    "recovery",
];

#[test]
fn a_workload_delivers_the_same_bytes_under_any_method_pool_and_jobs() {
    let data = Data::new(8 * MIB + 100);
    for workload in WORKLOADS {
        let delivered = |options: &str| {
            let report = data.report(&format!("--workload {workload} --verify crc32 {options}"));
            assert!(figure(&report, "bytes") > 0.0, "{workload} {options}");
            (report["bytes"].clone(), report["crc32"].clone())
        };
        let plainest = delivered("--method sync --policy inline --set depth=1 --set combine=1");
        for options in [
            "--policy async --jobs 2",
            "--direct --pool 256KiB",
            "--method worker",
        ] {
            assert_eq!(delivered(options), plainest, "{workload} {options}");
        }
    }
}

#[test]
fn whole_file_workloads_deliver_every_block_once() {
    let data = Data::new(2 * MIB + 100);
    let content = fs::read(&data.path).unwrap();
    let crc = |options: &str| data.report(&format!("--verify crc32 {options}"))["crc32"].clone();
    assert_eq!(crc("--workload index"), data.crc);
    let backward: Vec<_> = content.chunks(BLOCK as usize).rev().collect();
    assert_eq!(
        crc("--workload index-backward"),
        gzip_crc(&data, &backward.concat())
    );

    assert_ne!(
        crc("--workload random --seed 1"),
        crc("--workload random --seed 2")
    );
    let shuffled = data.report("--workload random --read-size 24KiB");
    assert_eq!(shuffled["work_sum"], data.report("")["work_sum"]);
    assert_eq!(shuffled["bytes"], data.bytes);
}

#[test]
fn read_size_sets_the_size_of_random_reads() {
    let data = Data::new(16 * MIB);
    let report = data.report("--workload random --read-size 32KiB --policy pg19 --set ramp=fixed");
    let size = figure(&report, "stream/avg_io_blocks");
    assert!((4.0..4.2).contains(&size), "{size}");
}

#[test]
fn the_pool_serves_a_second_pass_unless_it_is_evicted() {
    let data = Data::new(4 * MIB);
    let hits = |options| {
        figure(
            &data.report(&format!("--passes 2 {options}")),
            "stream/hits",
        )
    };
    assert_eq!(hits("--workload prewarm"), 512.0);
    assert_eq!(hits("--workload prewarm --evict"), 0.0);
    assert_eq!(
        hits("--workload random"),
        0.0,
        "a bulk scan leaves nothing in the pool"
    );
}

#[test]
fn limit_counts_blocks_or_the_rows_of_an_index_scan() {
    let data = Data::new(4 * MIB);
    let report = data.report("--limit 10 --verify crc32");
    let start = &fs::read(&data.path).unwrap()[..10 * BLOCK as usize];
    assert_eq!(report["crc32"], gzip_crc(&data, start));
    assert_eq!(
        data.report("--limit 10 --jobs 3 --passes 2")["bytes"],
        20 * BLOCK
    );

    let report = data.report("--workload index --limit 62");
    assert_eq!(
        (&report["index"]["rows"], &report["bytes"]),
        (&62.into(), &(2 * BLOCK).into())
    );
}

#[test]
fn an_index_only_scan_under_limit_loads_few_batches_unless_it_never_yields() {
    let data = Data::new(16 * MIB);
    let batches = |yielding| {
        let options = format!(
            "--workload index-only --limit 400 --policy pg19 --set ramp=fixed --yield {yielding}"
        );
        figure(&data.report(&options), "index/batches")
    };
    // The limit falls in the second batch, and one finished batch allows 3 x 1 + 1.
    assert!(batches("adaptive") <= 4.0);
    assert!(batches("never") > 100.0);
}

#[test]
fn a_limit_of_two_batches_gives_small_lone_reads_and_adaptive_yielding_cures_it() {
    let disk = SlowDisk::builder()
        .size(32 * MIB)
        .delay(Duration::from_millis(1))
        .start()
        .unwrap();
    let scan = |yielding| {
        let options = format!("--workload index --direct --policy pg19 --yield {yielding}");
        let report = report(&[disk.device()], &options);
        ["avg_io_blocks", "avg_ios_in_flight", "stalls"].map(|key| figure(&report["stream"], key))
    };
    let ([size, in_flight, stalls], cured) = (scan("2"), scan("adaptive"));
    assert!(
        size < 13.0 && in_flight < 1.5,
        "{size} blocks, {in_flight} in flight"
    );
    assert!(
        cured[0] > 15.0 && cured[1] > 3.0 && cured[2] < stalls / 10.0,
        "{cured:?}, {stalls} stalls"
    );
}
