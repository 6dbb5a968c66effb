//! `ringtune replay`: a recording on the dashboard, or as lines and a report.

use std::path::PathBuf;

use anyhow::Result;
use ringtune_tui::Clock;

use crate::os::usage;
use crate::output::replay::summary::Summary;
use crate::output::replay::{player, span};
use crate::output::{Format, Only, Printer, Recording, note, screen};

#[derive(Debug, clap::Args)]
pub struct Replay {
    /// A recording that --record or the agent made; its older half, FILE.1, is played first
    file: PathBuf,

    /// Start at this wall-clock time, such as 03:12 or "2026-03-01 03:12:45"
    #[arg(long, value_name = "TIME", conflicts_with_all = ["from", "to"])]
    at: Option<String>,

    /// Print a summary of what came after this time: who read what, the findings, and what the tuner did
    #[arg(long, value_name = "TIME")]
    from: Option<String>,

    /// Print a summary of what came up to this time
    #[arg(long, value_name = "TIME")]
    to: Option<String>,

    #[command(flatten)]
    only: Only,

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
        let at = self.at.as_deref();
        let at = at.map(|typed| span::locate(&recording, &clock, typed));
        let at = at.transpose().map_err(usage::error)?;
        let (from, to) = (self.from.as_deref(), self.to.as_deref());
        let span = from
            .or(to)
            .map(|_| span::between(&recording, &clock, from, to));
        let span = span.transpose().map_err(usage::error)?;
        recording
            .flaws()
            .iter()
            .for_each(|flaw| note(&format!("note: {flaw}")));
        let filter = self.only.filter.as_ref();
        let has_lines = self.plain || span.is_none();
        if span.is_none() && !self.plain && matches!(printer, Printer::Text) && screen::available()
        {
            return player::play(&recording, &clock, filter, at);
        }
        let span = span.unwrap_or(at.unwrap_or(0)..=recording.last());
        let summary = Summary::of(&recording, span, filter, has_lines.then_some(&clock));
        printer.report(&summary, &summary.text(&clock))
    }
}
