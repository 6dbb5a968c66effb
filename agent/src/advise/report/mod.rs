//! What `advise postgres` found, as JSON and as text.

mod query;

use std::fmt;

use query::QueryReport;
use ringtune_model::{Ratio, text};
use serde::Serialize;

use super::evidence::{FEWEST_PAIRS, PRESENT, Verdict};
use super::limit::Limit;
use super::queries::Queries;
use super::remedy::{self, Forecast, Remedy, Waiting};
use super::restart;
use super::script::Script;
use super::search::Search;
use super::server::Server;
use super::settings::{self, Change, Settings};
use crate::collect::Collected;
use crate::output::kernel::wrap;

#[derive(Serialize)]
pub struct Report {
    server: Server,
    /// Absent when nothing was shown to beat the present settings.
    recommended: Option<Settings>,
    /// The best of `tried`, which `gain` and each query's verdict are about.
    challenger: Option<Settings>,
    gain: Option<Ratio>,
    tried: Vec<Settings>,
    /// Those that were measured, by their gain, and then the predictions.
    remedies: Vec<Remedy>,
    statements: Script,
    evicted: bool,
    queries: Vec<QueryReport>,
    pub notes: Vec<String>,
    /// What only a restart can change.
    restart: Vec<String>,
    #[serde(flatten)]
    collected: Collected,
    /// Why the work ended early.
    pub stopped: Option<String>,
}

impl Report {
    pub fn new(queries: &Queries, search: Search, collected: Collected) -> Self {
        let (server, evidence) = (&queries.session.server, &search.evidence);
        let challenger = evidence.challenger();
        let recommended = evidence.recommended().map(|rival| evidence.rivals[rival]);
        let each = || queries.list.iter().zip(&evidence.queries);
        let waiting = each()
            .filter(|(_, timings)| timings.error.is_none())
            .filter_map(|(query, timings)| {
                Some(Waiting {
                    waits: query.waits.as_ref()?,
                    was_compared: !query.was_cold_once() && timings.rounds.len() >= FEWEST_PAIRS,
                })
            });
        let mut forecast = Forecast {
            server,
            advised: recommended.unwrap_or(server.present),
            were_workers_tried: (evidence.rivals.iter())
                .any(|rival| rival.io_workers != server.present.io_workers),
            queries: waiting.collect(),
        };
        let mut remedies = remedy::measured(evidence);
        remedies.extend(forecast.remedies());
        let changes = advised(&remedies);
        let reports: Vec<_> = each()
            .map(|(query, timings)| {
                QueryReport::new(query, queries.binds(query), timings, challenger)
            })
            .collect();

        let mut restart = restart::explain(server, collected.kernel.as_ref());
        restart.extend(forecast.clamp());
        let mut limits = reports.iter().flat_map(|query| &query.binds);
        if limits.any(|binds| binds.limit == Limit::IoWorkers) {
            restart.push(restart::io_uring_warning(queries.session.local));
        }
        let mut notes = server.clamped(server.present);
        notes.extend(cautions(server, &changes));
        notes.extend(queries.notes());
        Self {
            server: server.clone(),
            recommended,
            challenger: challenger.map(|rival| evidence.rivals[rival]),
            gain: challenger.and_then(|rival| evidence.gain(rival, PRESENT)),
            tried: search.tried,
            remedies,
            statements: Script::new(&server.setup, server.extension, &changes),
            evicted: queries.evict,
            queries: reports,
            notes,
            restart,
            collected,
            stopped: None,
        }
    }

    pub fn failures(&self) -> usize {
        self.queries
            .iter()
            .filter(|query| query.error.is_some())
            .count()
    }

    fn conclude(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.recommended, self.gain.zip(Verdict::of(self.gain))) {
            (Some(settings), Some((gain, _))) => {
                writeln!(f, "Recommended, for a gain of {gain}, with 95% confidence:")?;
                for change in settings.changes_from(self.server.present) {
                    writeln!(f, "  {change}")?;
                }
            }
            (None, Some((_, Verdict::Faster))) => {
                writeln!(f, "Nothing beat the present settings on every query.")?
            }
            (None, Some((gain, _))) => {
                writeln!(
                    f,
                    "Nothing beat the present settings among those tried: the best gave {gain}."
                )?;
            }
            (_, None) if self.remedies.is_empty() => {
                writeln!(f, "Nothing was found that would help.")?
            }
            (_, None) => writeln!(
                f,
                "No gain could be measured, so what follows is predicted."
            )?,
        }
        if !self.evicted && self.queries.iter().any(QueryReport::is_cached) {
            writeln!(
                f,
                "Runs that found their data in memory say nothing about the device; --evict runs them cold."
            )?;
        }
        if !self.remedies.is_empty() {
            writeln!(f, "\nWhat would help (* is in the statements below):")?;
        }
        for remedy in &self.remedies {
            let mark = if remedy.advised { '*' } else { '-' };
            let gain = remedy
                .gain
                .map_or("predicted".into(), |gain| gain.to_string());
            let changes = settings::listed(&remedy.changes);
            writeln!(f, "{mark} {changes}: {gain}; takes {}", remedy.takes)?;
            if let Some(note) = &remedy.note {
                f.write_str(&wrap(&format!("{note}.")))?;
            }
        }
        Ok(())
    }
}

/// Each setting once, at its last value, and whether that was measured.
fn advised(remedies: &[Remedy]) -> Vec<(Change, bool)> {
    let mut changes: Vec<(Change, bool)> = Vec::new();
    for remedy in remedies.iter().filter(|remedy| remedy.advised) {
        for change in &remedy.changes {
            changes.retain(|(earlier, _)| earlier.setting().0 != change.setting().0);
            changes.push((*change, remedy.gain.is_some()));
        }
    }
    changes
}

/// Where pasting the statements will not do just what it seems to.
fn cautions(server: &Server, changes: &[(Change, bool)]) -> Vec<String> {
    let advised = (changes.iter()).fold(server.present, |settings, (change, _)| {
        settings.with(*change)
    });
    let mut notes = server.clamped(advised);
    notes.retain(|note| !server.clamped(server.present).contains(note));
    let names = changes.iter().map(|(change, _)| change.setting().0);
    notes.extend(names.filter(|name| server.setup.source(name) == "client").map(|name| {
        format!("this connection's own options set {name}, and will override the statements below")
    }));
    if server.setup.has_pending_edits && !changes.is_empty() {
        notes.push(
            "the configuration files have edits that a reload will apply too; look at them first"
                .into(),
        );
    }
    notes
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
        writeln!(f)?;
        self.conclude(f)?;
        write!(f, "{}", self.statements)
    }
}
