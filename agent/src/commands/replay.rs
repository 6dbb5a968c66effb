//! `ringtune replay`: a recording on the dashboard, or as lines and a report.

use std::path::PathBuf;

use anyhow::Result;
use ringtune_tui::Clock;

use crate::os::usage;
use crate::output::replay::{locate, player, summary};
use crate::output::{Format, Printer, Recording, note, screen};

#[derive(Debug, clap::Args)]
pub struct Replay {
    /// A recording that --record or the agent made; its older half, FILE.1, is played first
    file: PathBuf,

    /// Start at this wall-clock time, such as 03:12 or "2026-03-01 03:12:45"
    #[arg(long, value_name = "TIME")]
    at: Option<String>,

    /// Print a line per frame on standard error and a summary, even on a terminal
    #[arg(long, help_heading = "Output")]
    plain: bool,

    #[command(flatten)]
    format: Format,
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let printer = self.format.open()?;
        let recording = Recording::open(&self.file)?;
        let clock = Clock::local();
        let start = self
            .at
            .as_deref()
            .map_or(Ok(0), |typed| locate(&recording, &clock, typed))
            .map_err(usage::error)?;
        recording
            .flaws()
            .iter()
            .for_each(|flaw| note(&format!("note: {flaw}")));
        if !self.plain && matches!(printer, Printer::Text) && screen::available() {
            return player::play(&recording, &clock, start, self.at.is_some());
        }
        let summary = summary::Summary::print_lines(&recording, &clock, start);
        printer.report(&summary, &summary.text(&clock))
    }
}
