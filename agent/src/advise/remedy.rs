//! What would help: the changes that were measured, and those that can only be predicted.

use ringtune_model::Ratio;
use serde::{Serialize, Serializer};

use super::evidence::{Evidence, PRESENT};
use super::limit::Waits;
use super::plan::Reader;
use super::server::{self, Server};
use super::settings::{self, Change, Settings, Takes};
use super::setup::Extension;
use super::workers::MOST_WORKERS;

/// The reads that can wait for an I/O worker. A scan makes any more itself, one at a time.
const WORKER_QUEUE: u32 = 64;

#[derive(Serialize)]
pub struct Remedy {
    #[serde(serialize_with = "as_settings")]
    pub changes: Vec<Change>,
    pub takes: Takes,
    /// Absent for a prediction.
    pub gain: Option<Ratio>,
    /// Whether the statements to paste include it.
    pub advised: bool,
    pub note: Option<String>,
}

fn as_settings<S: Serializer>(changes: &[Change], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(changes.iter().map(|change| change.setting()))
}

impl Remedy {
    fn predicted(changes: Vec<Change>, advised: bool, note: String) -> Self {
        Self {
            takes: settings::takes(&changes),
            changes,
            gain: None,
            advised,
            note: Some(note),
        }
    }
}

/// Those that were shown to help, with the greatest gain first.
pub fn measured(evidence: &Evidence) -> Vec<Remedy> {
    let remedy = |rival: usize| {
        let changes = evidence.rivals[rival].changes_from(evidence.rivals[PRESENT]);
        let harmed = Vec::from_iter(evidence.harmed_by(rival).iter().map(usize::to_string));
        Remedy {
            takes: settings::takes(&changes),
            changes,
            gain: evidence.gain(rival, PRESENT),
            advised: evidence.recommended() == Some(rival),
            note: (!harmed.is_empty()).then(|| {
                format!(
                    "It slows query {}, so have it only in the sessions that it helps",
                    harmed.join(", ")
                )
            }),
        }
    };
    let mut remedies = Vec::from_iter(evidence.helpful().into_iter().map(remedy));
    let median = |remedy: &Remedy| remedy.gain.map_or(0.0, |gain| gain.median);
    remedies.sort_by(|one, other| median(other).total_cmp(&median(one)));
    remedies
}

/// A query that waits for its device.
pub struct Waiting<'a> {
    pub waits: &'a Waits,
    /// Whether it also waited in the runs that compared settings, and there were enough of those.
    pub was_compared: bool,
}

/// What could not be measured, and should add to the settings in `advised`.
pub struct Forecast<'a> {
    pub server: &'a Server,
    pub advised: Settings,
    pub were_workers_tried: bool,
    pub queries: Vec<Waiting<'a>>,
}

impl Forecast<'_> {
    pub fn remedies(&mut self) -> Vec<Remedy> {
        let extension = self.extension();
        self.adopt(extension.as_ref());
        let deeper = self.deeper();
        self.adopt(deeper.as_ref());
        [extension, deeper, self.hints()]
            .into_iter()
            .flatten()
            .collect()
    }

    /// A limit that still holds a bitmap scan back. More memory is never advised, since a server
    /// that cannot have it does not start.
    pub fn clamp(&self) -> Option<String> {
        let useful = self.scan(|_| true)?.waits.useful_depth();
        let clamp = self.server.clamp(self.queue(useful))?;
        Some(format!(
            "a bitmap scan's depth stops at {}",
            server::explain(&clamp)
        ))
    }

    fn adopt(&mut self, remedy: Option<&Remedy>) {
        let changes = remedy
            .iter()
            .filter(|remedy| remedy.advised)
            .flat_map(|remedy| &remedy.changes);
        self.advised = changes.fold(self.advised, |settings, change| settings.with(*change));
    }

    fn queue(&self, depth: u32) -> u32 {
        depth.min(self.advised.io_workers.map_or(u32::MAX, |_| WORKER_QUEUE))
    }

    /// The bitmap scan, among those that `counts`, whose device rewards the most depth. The
    /// extension's hints need no worker and hold no pin, so with it there is none.
    fn scan(&self, counts: impl Fn(&Waiting) -> bool) -> Option<&Waiting<'_>> {
        if self.advised.extension {
            return None;
        }
        let depth = self.server.depth(self.advised);
        (self.queries.iter())
            .filter(|query| counts(query) && query.waits.would_gain(Reader::Bitmap, depth))
            .max_by_key(|query| query.waits.useful_depth())
    }

    fn extension(&self) -> Option<Remedy> {
        let server = self.server;
        if self.advised.extension || !server.takes_hints() {
            return None;
        }
        let is_untried = |query: &Waiting| !(query.was_compared && server.has_extension());
        let mut queries = self.queries.iter();
        let index =
            queries.find(|query| is_untried(query) && query.waits.would_gain(Reader::Index, 1));
        let (query, depth) = match index {
            Some(query) => (query, 1),
            None => (self.scan(is_untried)?, self.server.depth(self.advised)),
        };
        let next = match server.extension {
            Extension::Preloaded | Extension::Installed => "",
            Extension::Missing => {
                ". It is not installed: run `sudo scripts/extension PG_BIN_DIR install` in ringtune's source, and then this again"
            }
            Extension::Forbidden => {
                ". This role may not load it: run this as a superuser, where it is installed"
            }
            Extension::Unloadable => {
                ". The server refused its library: `LOAD 'ringtune'` in psql says why"
            }
        };
        let device = query.waits.compare(depth, query.waits.useful_depth());
        let note = format!("It reads ahead of index and bitmap scans{device}{next}");
        let changes = vec![Change::Extension];
        Some(Remedy::predicted(changes, server.has_extension(), note))
    }

    fn deeper(&self) -> Option<Remedy> {
        let has_workers = self
            .advised
            .io_workers
            .is_some_and(|count| count < MOST_WORKERS);
        let are_workers_untried = has_workers && !self.were_workers_tried;
        let waits = self
            .scan(|query| !query.was_compared || are_workers_untried)?
            .waits;
        let useful = waits.useful_depth();
        let mut deeper = self.advised;
        deeper.io_workers = (deeper.io_workers).map(|count| count.max(useful.min(MOST_WORKERS)));
        // Reads are used in order, so a queue of just the right length keeps running dry.
        deeper.effective_io_concurrency =
            (deeper.effective_io_concurrency).max(self.server.held(self.queue(2 * useful)));
        let (from, to) = (self.server.depth(self.advised), self.server.depth(deeper));
        let next = match deeper.io_workers == self.advised.io_workers || self.were_workers_tried {
            true => "",
            false => ". --try-io-workers measures it",
        };
        let note = format!(
            "A bitmap scan then has a depth of {to}{}{next}",
            waits.compare(from, to)
        );
        (to > from).then(|| Remedy::predicted(deeper.changes_from(self.advised), true, note))
    }

    /// For a device that still rewards depth where I/O workers end. `sync` is the method that needs
    /// none and that no host can refuse.
    fn hints(&self) -> Option<Remedy> {
        let server = self.server;
        self.advised.io_workers.filter(|_| server.takes_hints())?;
        let is_deep = |query: &Waiting| {
            query.waits.device.is_some() && query.waits.would_gain(Reader::Bitmap, MOST_WORKERS / 2)
        };
        let asked = self.advised.effective_io_concurrency.max(WORKER_QUEUE);
        let clamp = server.limits(Some("sync"))?.clamp(asked, 1);
        let depth = clamp.map_or(asked, |clamp| clamp.depth);
        if self.advised.extension || depth <= MOST_WORKERS || !self.queries.iter().any(is_deep) {
            return None;
        }
        let mut changes = vec![Change::SyncMethod];
        if depth > self.advised.effective_io_concurrency {
            changes.push(Change::Concurrency(depth));
        }
        let note = format!(
            "The device still rewards depth at {MOST_WORKERS}, where I/O workers end, and a bitmap scan \
             would hint {depth} blocks ahead by itself. But no worker would copy and verify blocks for \
             other scans, so time those too"
        );
        Some(Remedy::predicted(changes, true, note))
    }
}
