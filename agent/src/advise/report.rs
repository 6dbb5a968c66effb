//! What `advise postgres` found, as JSON and as text.

use std::fmt;

use ringtune_model::{Ratio, text, units};
use serde::Serialize;

use super::FEWEST_BLOCKS;
use super::search::{Evidence, FEWEST_PAIRS, Run, Verdict};
use super::server::{Server, Settings};
use super::statements::Statement;
use crate::collect::Collected;

const BLOCK_BYTES: u64 = 8192;

#[derive(Serialize)]
pub struct Report {
    pub server: Server,
    /// Absent when nothing was shown to beat the present settings.
    pub recommended: Option<Settings>,
    /// The best of `tried`, which `gain` and each query's verdict are about.
    pub challenger: Option<Settings>,
    pub gain: Option<Ratio>,
    pub tried: Vec<Settings>,
    pub evicted: bool,
    pub queries: Vec<QueryReport>,
    pub notes: Vec<String>,
    /// What only a restart can change.
    pub restart: Vec<String>,
    #[serde(flatten)]
    pub collected: Collected,
    /// Why the work ended early.
    pub stopped: Option<String>,
}

/// Its figures are medians over the runs under the present settings.
#[derive(Serialize)]
pub struct QueryReport {
    number: usize,
    line: usize,
    /// Absent unless it ran: what the server has not taken may be any text at all.
    label: Option<String>,
    time_ns: Option<u64>,
    blocks_read: Option<u64>,
    device_bytes: Option<u64>,
    gain: Option<Ratio>,
    verdict: Option<Verdict>,
    no_verdict: Option<String>,
    pub error: Option<String>,
}

impl QueryReport {
    pub fn new(statement: &Statement, survey: Option<Run>, evidence: &Evidence) -> Self {
        let median = |figure: fn(&Run) -> Option<u64>| {
            let runs = evidence
                .pairs
                .iter()
                .map(|[present, _]| present)
                .chain(&survey);
            let figures = Ratio::of(runs.filter_map(figure).map(|figure| figure as f64));
            figures.map(|figures| figures.median as u64)
        };
        let gain = evidence.gain();
        let verdict = gain.as_ref().and_then(Verdict::of);
        let no_verdict = verdict.is_none().then(|| match survey {
            _ if evidence.error.is_some() => "it failed".into(),
            None => "it was not reached".into(),
            Some(run) if run.blocks_read == 0 => {
                "it read nothing from outside shared buffers".into()
            }
            Some(run) if run.blocks_read < FEWEST_BLOCKS => {
                "it read too little for these settings to matter".into()
            }
            Some(_) => format!(
                "{} pairs were measured, and a verdict takes {FEWEST_PAIRS}",
                evidence.pairs.len()
            ),
        });
        Self {
            number: statement.number,
            line: statement.line,
            label: (survey.is_some() && evidence.error.is_none()).then(|| statement.label()),
            time_ns: median(|run| Some(run.time_ns)),
            blocks_read: median(|run| Some(run.blocks_read)),
            device_bytes: median(|run| run.device_bytes),
            gain,
            verdict,
            no_verdict,
            error: evidence.error.clone(),
        }
    }
}

impl fmt::Display for QueryReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = self
            .label
            .as_deref()
            .map(|label| format!(" {}", text::safe(label)));
        writeln!(
            f,
            "query {}, line {}:{}",
            self.number,
            self.line,
            label.unwrap_or_default()
        )?;
        if let Some((time_ns, blocks)) = self.time_ns.zip(self.blocks_read) {
            let device = match self.device_bytes {
                Some(bytes) => format!("{} from the device", units::size(bytes as f64)),
                None => "device reads unknown".into(),
            };
            let read = units::size((blocks * BLOCK_BYTES) as f64);
            writeln!(
                f,
                "  a run takes {} and reads {read}; {device}",
                units::time(time_ns as f64)
            )?;
        }
        if let Some((verdict, gain)) = self.verdict.zip(self.gain) {
            let verdict = match verdict {
                Verdict::Faster => "faster",
                Verdict::Slower => "slower",
                Verdict::NoDifference => "no clear difference",
            };
            writeln!(f, "  {verdict}: {gain} over {} pairs", gain.pairs)?;
        }
        match (&self.error, &self.no_verdict) {
            (Some(error), _) => writeln!(f, "  failed: {error}"),
            (None, Some(why)) => writeln!(f, "  no verdict: {why}"),
            (None, None) => Ok(()),
        }
    }
}

impl Report {
    fn conclude(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gain = self.gain.filter(|gain| Verdict::of(gain).is_some());
        match (self.recommended, gain) {
            (Some(settings), Some(gain)) => {
                writeln!(f, "Recommended, for a gain of {gain}, with 95% confidence:")?;
                writeln!(
                    f,
                    "  effective_io_concurrency = {}",
                    settings.effective_io_concurrency
                )?;
                writeln!(f, "  io_combine_limit = {}", settings.io_combine_limit)?;
                writeln!(f, "Use SET, or put them in postgresql.conf and reload.")?;
            }
            (None, Some(gain)) if Verdict::of(&gain) == Some(Verdict::Faster) => {
                writeln!(
                    f,
                    "Nothing beat the present settings on every query; SET the best for those that it speeds up."
                )?;
            }
            (None, Some(gain)) => writeln!(
                f,
                "Nothing beat the present settings: the best gave {gain}."
            )?,
            (_, None) => writeln!(f, "No verdict: no query was measured enough.")?,
        }
        let cached = |query: &QueryReport| {
            let bytes = query.blocks_read.map(|blocks| blocks * BLOCK_BYTES);
            query
                .device_bytes
                .zip(bytes)
                .is_some_and(|(device, all)| device * 10 <= all)
        };
        if !self.evicted && self.queries.iter().any(cached) {
            writeln!(
                f,
                "Queries that found their data in memory say nothing about the device; --evict runs them cold."
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Server {
            version,
            io_method,
            present,
            ..
        } = &self.server;
        let method = io_method
            .as_ref()
            .map(|method| format!(", io_method = {method}"));
        writeln!(
            f,
            "PostgreSQL {}",
            text::safe(&format!("{version}{}", method.unwrap_or_default()))
        )?;
        writeln!(f, "present:    {present}")?;
        if let Some(challenger) = self.challenger {
            writeln!(f, "best of {:2}: {challenger}", self.tried.len())?;
        }
        for query in &self.queries {
            write!(f, "\n{query}")?;
        }
        writeln!(f)?;
        self.conclude(f)?;
        let unprobed = self
            .collected
            .unprobed
            .iter()
            .map(|why| format!("not probed: {why}"));
        let notes = self.notes.iter().cloned().chain(unprobed).collect();
        for (title, lines) in [
            ("Notes", &notes),
            ("What only a restart can change", &self.restart),
        ] {
            if !lines.is_empty() {
                writeln!(f, "\n{title}:\n  - {}", lines.join("\n  - "))?;
            }
        }
        Ok(())
    }
}
