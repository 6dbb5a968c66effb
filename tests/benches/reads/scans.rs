//! Workloads, methods and depths, on a disk whose latency can be set.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ringtune_tests::pairs::{self, Rounds};
use ringtune_tests::product;
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};

use crate::{MIB, bytes_per_second, heading, report};

const FILE_BYTES: u64 = 512 << 20;
const METHODS: [&str; 3] = ["sync", "worker", "io_uring"];
const WORKLOADS: [&str; 10] = [
    "seq",
    "prewarm",
    "vacuum",
    "bitmap",
    "random",
    "index",
    "index-backward",
    "index-random",
    "index-only",
    "recovery",
];

/// A slow disk with a file on it, and `delay_ms` added to each request.
fn disk_with_file(delay_ms: u64) -> (SlowDisk, PathBuf) {
    let builder = SlowDisk::builder()
        .size(FILE_BYTES * 5 / 4)
        .filesystem(Filesystem::Ext4);
    let disk = builder.start().expect("a slow disk");
    let path = disk.dir().join("data");
    product::noise_file(&path, FILE_BYTES, 1);
    disk.set_delay(Duration::from_millis(delay_ms))
        .expect("a delay");
    (disk, path)
}

/// Races the `rivals`, each a set of options that is added to the `common` ones.
fn race(path: &Path, common: &str, rivals: &[impl AsRef<str>]) -> Rounds {
    pairs::interleave(rivals.len(), |rival| {
        let options = format!("--pool 32MiB {common} {}", rivals[rival].as_ref());
        bytes_per_second(&report(path, &options)) / MIB
    })
}

pub fn index() {
    let (_disk, path) = disk_with_file(1);
    heading("Scan | Reads | One at a time, MiB/s | `pg19` | `auto` | Target 10x, for `auto`");
    for workload in ["index-backward", "index-random"] {
        for (reads, storage) in [("buffered", "--evict"), ("direct", "--direct")] {
            let common = format!("--workload {workload} {storage} --duration 250ms");
            let rivals = [
                "--policy inline --set depth=1 --set combine=1",
                "--policy pg19",
                "--policy auto",
            ];
            let rounds = race(&path, &common, &rivals);
            let (base, stock, tuned) = (rounds.median(0), rounds.ratio(1, 0), rounds.ratio(2, 0));
            let verdict = tuned.against(10.0);
            println!("| {workload} | {reads} | {base:.1} | {stock} | {tuned} | {verdict} |");
        }
    }
}

pub fn yielding() {
    let (_disk, slow) = disk_with_file(1);
    let folder = product::scratch();
    let cached = folder.path().join("data");
    product::noise_file(&cached, FILE_BYTES, 1);
    heading("Storage | Never, MiB/s | Adaptive over never | Target 0.95x | Two batches over never");
    for (name, path, storage) in [("1 ms, direct", &slow, "--direct"), ("cached", &cached, "")] {
        let common = format!("--workload index {storage} --policy pg19 --duration 300ms");
        // A host may have reclaimed the cached file's pages by now.
        report(&cached, "--passes 2");
        let rounds = race(
            path,
            &common,
            &["--yield never", "--yield adaptive", "--yield 2"],
        );
        let (never, adaptive, fixed) = (rounds.median(0), rounds.ratio(1, 0), rounds.ratio(2, 0));
        println!(
            "| {name} | {never:.0} | {adaptive} | {} | {fixed} |",
            adaptive.against(0.95)
        );
    }
}

pub fn method_by_workload() {
    let rows = WORKLOADS.map(|name| (name.to_owned(), format!("--workload {name} --evict")));
    method_table("Workload", &rows);
}

pub fn method_by_depth() {
    let row = |depth: u32| {
        (
            depth.to_string(),
            format!("--workload random --direct --set depth={depth}"),
        )
    };
    method_table("Depth", &[1, 4, 16, 64].map(row));
}

/// One line for each row's label and options, at 0 ms and then at 1 ms.
fn method_table(subject: &str, rows: &[(String, String)]) {
    heading(&format!(
        "Delay | {subject} | sync, MiB/s | worker | io_uring | io_uring over worker"
    ));
    for delay_ms in [0, 1] {
        let (_disk, path) = disk_with_file(delay_ms);
        for (label, options) in rows {
            let methods = METHODS.map(|method| format!("--method {method}"));
            let rounds = race(
                &path,
                &format!("{options} --policy pg19 --duration 80ms"),
                &methods,
            );
            let [sync, worker, uring] = [0, 1, 2].map(|rival| rounds.median(rival));
            let ratio = rounds.ratio(2, 1);
            println!(
                "| {delay_ms} ms | {label} | {sync:.0} | {worker:.0} | {uring:.0} | {ratio} |"
            );
        }
    }
}
