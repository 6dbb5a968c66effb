//! The benchmarks of writing, copying and uringlet. Each prints a Markdown table.

mod copy;
mod fio;
mod measure;
mod notice;
mod uringlet;
mod workloads;

use std::time::Duration;

use anyhow::Result;
use ringtune_tests::pairs::wanted;
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};

type Benchmark = fn() -> Result<()>;

const BENCHMARKS: [(&str, Benchmark); 6] = [
    ("workloads", workloads::run),
    ("fio", fio::run),
    ("copy", copy::run),
    ("uringlet-writes", uringlet::writes),
    ("uringlet-reads", uringlet::reads),
    ("notice", notice::run),
];

const SLOW: Duration = Duration::from_millis(1);

/// The disk is held in memory, whose first use is slow, so it is filled once beforehand.
fn slow_disk() -> Result<SlowDisk> {
    let disk = SlowDisk::builder().filesystem(Filesystem::Ext4).start()?;
    measure::write(disk.dir(), "--workload bulk --size 950MiB --policy inline");
    disk.set_delay(SLOW).map(|()| disk)
}

fn main() -> Result<()> {
    for (name, run) in BENCHMARKS.into_iter().filter(|(name, _)| wanted(name)) {
        println!("\n## {name}\n");
        run()?;
    }
    Ok(())
}
