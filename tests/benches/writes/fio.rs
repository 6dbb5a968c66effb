//! Direct writes on the 1 ms disk, against fio at the same size and depth.

use std::fs;
use std::path::Path;

use anyhow::Result;
use ringtune_tests::fio::Job;

use crate::measure::{Sample, header, race, write};

pub fn run() -> Result<()> {
    let disk = crate::slow_disk()?;
    let path = disk.dir().join("fio");
    let job = Job::new(&path)
        .set("direct", 1)
        .set("iodepth", 16)
        .set("end_fsync", 1);
    let ours = |options| write(disk.dir(), &format!("--policy inline --files 1 {options}"));
    header("Writes, 16 in flight");

    // Both fill a new file that they have allocated ahead.
    let load = job
        .clone()
        .set("rw", "write")
        .set("bs", "128k")
        .set("size", "256m");
    race(
        "128 KiB, in order",
        "bytes",
        &["fio", "ringtune"],
        1,
        |rival| match rival {
            0 => theirs(&load, &path),
            _ => ours("--workload bulk --size 256MiB"),
        },
    );

    // Both overwrite an eighth of a file that is written in full.
    let scatter = job
        .set("rw", "randwrite")
        .set("bs", "8k")
        .set("size", "256m")
        .set("io_size", "32m");
    let lay_out = load.set("iodepth", 64);
    race(
        "8 KiB, scattered",
        "bytes",
        &["fio", "ringtune"],
        1,
        |rival| match rival {
            0 => lay_out
                .run()
                .map(|_| theirs(&scatter, &path))
                .expect("fio runs"),
            _ => ours("--workload checkpoint-random --size 256MiB --pool 1MiB --set combine=1"),
        },
    );
    Ok(())
}

fn theirs(job: &Job, path: &Path) -> Sample {
    let report = job.run().expect("fio runs");
    fs::remove_file(path).expect("fio has made its file");
    let figure = |path| {
        report
            .json
            .pointer(path)
            .and_then(serde_json::Value::as_f64)
            .expect("a figure")
    };
    let busy = (figure("/jobs/0/usr_cpu") + figure("/jobs/0/sys_cpu")) / 100.0;
    let ios = report.write.ios as f64;
    Sample {
        rate: report.write.bytes_per_second,
        latency_ns: figure("/jobs/0/write/lat_ns/mean"),
        cpu_ns: busy * figure("/jobs/0/job_runtime") * 1e6 / ios,
        wakeups: figure("/jobs/0/ctx") / ios,
    }
}
