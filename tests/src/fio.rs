//! Runs fio and reads its report.

use std::fmt::Display;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// An fio job, given as options. A later option overrides an earlier one.
#[derive(Clone, Debug)]
pub struct Job {
    arguments: Vec<String>,
}

impl Job {
    /// A job on `path` with the io_uring engine, as a fair rival: its buffers are page-aligned,
    /// and it leaves the page cache as it finds it.
    pub fn new(path: &Path) -> Self {
        let job = Self {
            arguments: vec!["--name=job".into()],
        };
        // A bare colon would separate two file names.
        job.set("filename", path.display().to_string().replace(':', "\\:"))
            .set("ioengine", "io_uring")
            .set("iomem", "mmap")
            .set("invalidate", 0)
    }

    /// The jobs of a job file, exactly as written.
    pub fn from_file(path: &Path) -> Self {
        Self {
            arguments: vec![path.display().to_string()],
        }
    }

    /// Sets one of fio's options, such as `bs` or `iodepth`.
    #[must_use]
    pub fn set(mut self, option: &str, value: impl Display) -> Self {
        self.arguments.push(format!("--{option}={value}"));
        self
    }

    /// Repeats the job until `duration` has passed.
    #[must_use]
    pub fn lasting(self, duration: Duration) -> Self {
        self.set("time_based", 1)
            .set("runtime", format_args!("{}ms", duration.as_millis()))
    }

    /// The command, for a caller that starts it itself. [`Report::parse`] reads what it prints.
    pub fn command(&self) -> Command {
        let mut command = Command::new("fio");
        command
            .args(["--output-format=json", "--eta=never"])
            .args(&self.arguments);
        command.stdin(Stdio::null());
        command
    }

    /// Runs the job to its end.
    pub fn run(&self) -> Result<Report> {
        let output = self
            .command()
            .output()
            .context("not run: fio is not installed")?;
        ensure!(
            output.status.success(),
            "fio {} failed: {}",
            self.arguments.join(" "),
            String::from_utf8_lossy(&output.stderr)
        );
        Report::parse(&output.stdout)
    }
}

/// What fio measured, summed over its jobs.
#[derive(Clone, Debug)]
pub struct Report {
    /// The reads.
    pub read: Totals,
    /// The writes.
    pub write: Totals,
    /// The whole report.
    pub json: Value,
}

/// The I/O of one direction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// Requests completed.
    pub ios: u64,
    /// Bytes moved.
    pub bytes: u64,
    /// Throughput while the jobs ran.
    pub bytes_per_second: f64,
}

impl Report {
    /// Reads fio's JSON output, skipping any notes that it printed first.
    pub fn parse(output: &[u8]) -> Result<Self> {
        let start = output
            .iter()
            .position(|&byte| byte == b'{')
            .context("fio gave no report")?;
        let json: Value = serde_json::from_slice(&output[start..]).context("fio's report")?;
        let jobs = json["jobs"]
            .as_array()
            .context("fio's report lists no jobs")?;
        let (mut read, mut write) = (Totals::default(), Totals::default());
        for job in jobs {
            ensure!(
                job["error"] == 0,
                "an fio job ended with error {}",
                job["error"]
            );
            read.add(&job["read"])?;
            write.add(&job["write"])?;
        }
        Ok(Self { read, write, json })
    }
}

impl Totals {
    fn add(&mut self, side: &Value) -> Result<()> {
        let figure = |key| {
            side[key]
                .as_u64()
                .with_context(|| format!("fio's report has no {key}"))
        };
        self.ios += figure("total_ios")?;
        self.bytes += figure("io_bytes")?;
        self.bytes_per_second += figure("bw_bytes")? as f64;
        Ok(())
    }
}
