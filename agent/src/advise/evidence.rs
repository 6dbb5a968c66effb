//! What the measured rounds show: each rival's gain, and which one to recommend.

use ringtune_model::Ratio;
use serde::Serialize;

use super::plan::Run;
use super::settings::{self, Settings};

/// Fewer than this give no 95% interval.
pub const FEWEST_PAIRS: usize = 6;
/// A smaller difference is not worth a change of configuration.
const MARGIN: f64 = 0.02;
/// The place of the present settings among the rivals.
pub const PRESENT: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Faster,
    Slower,
    NoDifference,
}

impl Verdict {
    pub fn of(gain: Option<Ratio>) -> Option<Self> {
        Some(match gain.filter(|gain| gain.pairs >= FEWEST_PAIRS)? {
            Ratio { low, .. } if low > 1.0 + MARGIN => Self::Faster,
            Ratio { high, .. } if high < 1.0 - MARGIN => Self::Slower,
            _ => Self::NoDifference,
        })
    }
}

/// What is known of one query.
#[derive(Clone, Debug, Default)]
pub struct Timings {
    /// Whether it takes part in the search.
    pub measured: bool,
    pub error: Option<String>,
    /// Each holds a run under every rival.
    pub rounds: Vec<Vec<Run>>,
}

impl Timings {
    pub fn gain(&self, rival: usize) -> Option<Ratio> {
        Ratio::of(self.rounds.iter().map(|runs| speed(runs, rival, PRESENT)))
    }
}

fn speed(runs: &[Run], rival: usize, against: usize) -> f64 {
    runs[against].time_ns as f64 / runs[rival].time_ns as f64
}

pub struct Evidence {
    /// The present settings, and then those that are measured against them.
    pub rivals: Vec<Settings>,
    pub queries: Vec<Timings>,
}

impl Evidence {
    /// The gain over all the queries: their geometric mean, round by round.
    pub fn gain(&self, rival: usize, against: usize) -> Option<Ratio> {
        let measured: Vec<_> = self.queries.iter().filter(|query| query.measured).collect();
        let rounds = measured.iter().map(|query| query.rounds.len()).min()?;
        Ratio::of((0..rounds).map(|round| {
            let gains = measured
                .iter()
                .map(|query| speed(&query.rounds[round], rival, against).ln());
            (gains.sum::<f64>() / measured.len() as f64).exp()
        }))
    }

    /// The rivals in which every change has earned its place, with those that take least first.
    pub fn helpful(&self) -> Vec<usize> {
        let changes = |rival: usize| self.rivals[rival].changes_from(self.rivals[PRESENT]);
        let is_part = |part: usize, whole: usize| {
            part != whole && changes(part).iter().all(|one| changes(whole).contains(one))
        };
        let mut order = Vec::from_iter(1..self.rivals.len());
        order.sort_by_key(|rival| (settings::takes(&changes(*rival)), changes(*rival).len()));
        let mut helpful = vec![PRESENT];
        for rival in order {
            let mut parts = helpful.iter().filter(|part| is_part(**part, rival));
            if parts.all(|part| self.beats(rival, *part)) {
                helpful.push(rival);
            }
        }
        helpful.split_off(1)
    }

    /// The fastest that makes no query slower. Of two that cannot be told apart, the one that takes less.
    pub fn recommended(&self) -> Option<usize> {
        let harmless = |rival: &usize| self.harmed_by(*rival).is_empty();
        let helpful = self.helpful().into_iter().filter(harmless);
        helpful.reduce(|best, rival| if self.beats(rival, best) { rival } else { best })
    }

    /// The recommended rival, or else the one that came nearest.
    pub fn challenger(&self) -> Option<usize> {
        let median = |rival: &usize| self.gain(*rival, PRESENT).map_or(0.0, |gain| gain.median);
        let rivals = 1..self.rivals.len();
        self.recommended()
            .or_else(|| rivals.max_by(|one, other| median(one).total_cmp(&median(other))))
    }

    /// The numbers of the queries that `rival` makes slower.
    pub fn harmed_by(&self, rival: usize) -> Vec<usize> {
        let queries = (1..).zip(&self.queries);
        queries
            .filter(|(_, query)| Verdict::of(query.gain(rival)) == Some(Verdict::Slower))
            .map(|(number, _)| number)
            .collect()
    }

    fn beats(&self, rival: usize, other: usize) -> bool {
        Verdict::of(self.gain(rival, other)) == Some(Verdict::Faster)
    }
}
