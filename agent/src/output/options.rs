//! The options that every live command shares.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ringtune_model::units;

use super::recording::{Recorder, SMALLEST_LIMIT_BYTES};
use super::{Format, Live};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

/// How a live command shows its progress and gives its report.
#[derive(Clone, Debug, clap::Args)]
pub struct Output {
    /// Print a line per interval on standard error, even on a terminal
    #[arg(long, help_heading = "Output")]
    plain: bool,

    #[command(flatten)]
    format: Format,

    /// Time between frames [default: 250ms on the dashboard, else 1s]
    #[arg(long, value_name = "T", value_parser = parse_interval, help_heading = "Output")]
    interval: Option<Duration>,

    /// Keep every frame in FILE, for `ringtune replay`; a recording that is there is continued
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    record: Option<PathBuf>,

    /// The most that FILE and its older half, FILE.1, may take together
    #[arg(long, value_name = "SIZE", default_value = "1GiB", requires = "record", value_parser = parse_limit, help_heading = "Output")]
    record_limit: u64,
}

impl Output {
    /// Checks the destinations and starts to catch signals. Call it before any work.
    pub fn open(&self) -> Result<Live> {
        let printer = self.format.open()?;
        let record = |path: &PathBuf| Recorder::of_option(path, self.record_limit);
        let recorder = self.record.as_ref().map(record).transpose()?;
        let dashboard = !self.plain && super::screen::available();
        let usual = Duration::from_millis(if dashboard { 250 } else { 1000 });
        Live::new(printer, recorder, dashboard, self.interval.unwrap_or(usual))
    }
}

fn parse_interval(text: &str) -> Result<Duration> {
    let interval = units::parse_duration(text)?;
    anyhow::ensure!(
        (SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(&interval),
        "give a time from 50ms to 1h"
    );
    Ok(interval)
}

fn parse_limit(text: &str) -> Result<u64> {
    let limit = units::parse_size(text)?;
    anyhow::ensure!(limit >= SMALLEST_LIMIT_BYTES, "give at least 64KiB");
    Ok(limit)
}
