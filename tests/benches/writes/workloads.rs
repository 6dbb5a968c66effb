//! Each workload on the 1 ms disk, against the same work one synchronous write at a time.

use anyhow::Result;

use crate::measure::{header, race, write};

const ONE_AT_A_TIME: &str = "--method sync --policy inline --set depth=1 --set combine=1";

/// Each cell's name, unit and options.
const CELLS: [(&str, &str, &str); 7] = [
    ("checkpoint", "bytes", "--workload checkpoint --size 8MiB"),
    (
        "checkpoint-random",
        "bytes",
        "--workload checkpoint-random --size 64MiB",
    ),
    ("bulk", "bytes", "--workload bulk --size 8MiB"),
    ("vacuum", "bytes", "--workload vacuum --size 16MiB"),
    (
        "wal, 16 clients",
        "commits",
        "--workload wal --duration 400ms --clients 16",
    ),
    (
        "wal, 1 client",
        "commits",
        "--workload wal --duration 400ms --clients 1",
    ),
    ("unlink", "files", "--workload unlink --files 200"),
];

pub fn run() -> Result<()> {
    let disk = crate::slow_disk()?;
    header("Workload");
    for (cell, unit, options) in CELLS {
        // With one client, every commit is a write and a sync of its own.
        let baseline = format!(
            "{} {ONE_AT_A_TIME}",
            options.replace("--clients 16", "--clients 1")
        );
        let rivals = [&baseline, options, &format!("{options} --method uringlet")];
        let names = ["one at a time", "io_uring", "uringlet"];
        race(cell, unit, &names, 1, |rival| {
            write(disk.dir(), rivals[rival])
        });
    }
    Ok(())
}
