//! What `advise postgres` found of one query.

use std::fmt;

use ringtune_model::{Ratio, text, units};
use serde::Serialize;

use crate::advise::evidence::{FEWEST_PAIRS, PRESENT, Timings, Verdict};
use crate::advise::limit::Binds;
use crate::advise::plan::Run;
use crate::advise::queries::Query;
use crate::advise::{BLOCK_BYTES, FEWEST_BLOCKS};
use crate::output::kernel::wrap;

/// Its figures are medians over the runs under the present settings, but for the first.
#[derive(Serialize)]
pub struct QueryReport {
    number: usize,
    line: usize,
    /// Absent unless it ran: what the server has not taken may be any text at all.
    label: Option<String>,
    time_ns: Option<u64>,
    blocks_read: Option<u64>,
    device_bytes: Option<u64>,
    /// The first run's, if only that one waited for the device.
    cold_time_ns: Option<u64>,
    /// For one direct read at a time.
    device_latency_ns: Option<u64>,
    /// Absent unless it waited for the device.
    pub binds: Option<Binds>,
    gain: Option<Ratio>,
    verdict: Option<Verdict>,
    no_verdict: Option<String>,
    pub error: Option<String>,
}

impl QueryReport {
    pub fn new(
        query: &Query,
        binds: Option<Binds>,
        timings: &Timings,
        challenger: Option<usize>,
    ) -> Self {
        let survey = query.second.or(query.first);
        let median = |figure: fn(&Run) -> Option<u64>| {
            let runs = timings
                .rounds
                .iter()
                .map(|runs| &runs[PRESENT])
                .chain(&survey);
            let figures = Ratio::of(runs.filter_map(figure).map(|figure| figure as f64));
            figures.map(|figures| figures.median as u64)
        };
        let gain = challenger.and_then(|rival| timings.gain(rival));
        let verdict = Verdict::of(gain);
        let no_verdict = verdict.is_none().then(|| match query.second {
            _ if timings.error.is_some() => "it failed".into(),
            None => "it was not reached".into(),
            Some(run) if run.blocks_read == 0 => {
                "when repeated, it read nothing from outside shared buffers".into()
            }
            Some(run) if run.blocks_read < FEWEST_BLOCKS => {
                "it read too little for these settings to matter".into()
            }
            Some(_) if challenger.is_none() => "nothing that could speed it up was tried".into(),
            Some(_) => format!(
                "{} pairs were measured, and a verdict takes {FEWEST_PAIRS}",
                timings.rounds.len()
            ),
        });
        let device = query.waits.as_ref().and_then(|waits| waits.device.as_ref());
        Self {
            number: query.statement.number,
            line: query.statement.line,
            label: (survey.is_some() && timings.error.is_none()).then(|| query.statement.label()),
            time_ns: median(|run| Some(run.time_ns)),
            blocks_read: median(|run| Some(run.blocks_read)),
            device_bytes: median(|run| run.device_bytes),
            cold_time_ns: (query.first.filter(|_| query.was_cold_once())).map(|run| run.time_ns),
            device_latency_ns: device.map(|device| device.latency_ns as u64),
            binds,
            gain,
            verdict,
            no_verdict,
            error: timings.error.clone(),
        }
    }

    /// Whether its repeated runs found their data in memory.
    pub fn is_cached(&self) -> bool {
        let bytes = self.blocks_read.map(|blocks| blocks * BLOCK_BYTES);
        self.cold_time_ns.is_some()
            || (self.device_bytes.zip(bytes)).is_some_and(|(device, all)| device * 10 <= all)
    }
}

impl fmt::Display for QueryReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |nanoseconds: u64| units::time(nanoseconds as f64);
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
                time(time_ns)
            )?;
        }
        if let Some(cold_ns) = self.cold_time_ns {
            writeln!(
                f,
                "  only the first run waited for the device, and took {}",
                time(cold_ns)
            )?;
        }
        if let Some(latency_ns) = self.device_latency_ns {
            writeln!(f, "  the device answers a read in {}", time(latency_ns))?;
        }
        if let Some(binds) = &self.binds {
            f.write_str(&wrap(&format!("limit: {}", binds.why)))?;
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
            (None, Some(why)) => writeln!(f, "  not compared: {why}"),
            (None, None) => Ok(()),
        }
    }
}
