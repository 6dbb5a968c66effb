//! What the samples come to: a row for each cell, and a verdict on each target.

use std::collections::BTreeMap;
use std::fmt;

use ringtune_model::{Policy, Ratio, Source, units};
use serde::Serialize;

use super::cell::{CELLS, Cell, PHASES, Pattern};
use super::geometric_mean;
use super::samples::{self, CellSamples, Samples};
use super::target::{Target, judge_most, worst};
use crate::output::columns;

pub const HEADING: &str =
    "The speed of auto over each rival's: the median of the pairs, and its 95% interval.";
/// Stands for "never" among recovery times, which must be finite to be ranked.
const NEVER_NS: f64 = 1e15;

#[derive(Serialize)]
pub struct Report<'a> {
    pub cells: Vec<Row>,
    /// `auto` over each rival, as the geometric mean of all the cells that ran, and of the cached ones.
    all_cells: BTreeMap<String, Ratio>,
    cached_cells: BTreeMap<String, Ratio>,
    /// The same on the load that changes phase.
    changing_load: BTreeMap<String, Ratio>,
    targets: Vec<Target>,
    notes: &'a [String],
    samples: &'a Samples,
}

#[derive(Serialize)]
pub struct Row {
    pub name: &'static str,
    auto_bytes_per_second: Option<f64>,
    pub auto_over: BTreeMap<String, Ratio>,
    /// The gain that `auto` claimed over the one measured from outside, if it claimed any.
    claimed_over_outside: Option<Ratio>,
}

impl<'a> Report<'a> {
    pub fn new(samples: &'a Samples, notes: &'a [String]) -> Self {
        let row = |cell: &Cell| {
            let CellSamples { rounds, claims, .. } =
                (samples.cells.get(cell.name)).filter(|cell| !cell.rounds.is_empty())?;
            let auto = Ratio::of(rounds.iter().filter_map(|round| round.get("auto").copied()));
            Some(Row {
                name: cell.name,
                auto_bytes_per_second: auto.map(|rate| rate.median),
                auto_over: samples::auto_over(rounds.iter()),
                claimed_over_outside: Ratio::of(
                    claims.iter().map(|claim| claim.claimed / claim.outside),
                ),
            })
        };
        let mut report = Self {
            cells: CELLS.iter().filter_map(row).collect(),
            all_cells: means(samples, |_| true),
            cached_cells: means(samples, |cell| cell.source == Source::Cached),
            changing_load: samples::auto_over(samples.changing.iter().map(|round| &round.rates)),
            targets: Vec::new(),
            notes,
            samples,
        };
        report.targets = report.targets();
        report
    }

    fn targets(&self) -> Vec<Target> {
        let ran = format!("{} of {} cells", self.cells.len(), CELLS.len());
        let mean =
            |rival: &str| Vec::from_iter(self.all_cells.get(rival).map(|ratio| ("", *ratio)));
        let among = |wanted: fn(&Cell) -> bool, rival: &str| {
            let rows = (self.cells.iter()).filter(|row| Cell::named(row.name).is_some_and(wanted));
            Vec::from_iter(rows.filter_map(|row| Some((row.name, *row.auto_over.get(rival)?))))
        };
        let each = |rival| among(|_| true, rival);
        let is_cached = |cell: &Cell| cell.source == Source::Cached;
        let is_long = |cell: &Cell| {
            cell.source == Source::Cached && cell.pattern == Pattern::Sequential && cell.cores > 1
        };
        let changing = self
            .changing_load
            .iter()
            .map(|(rival, ratio)| (rival.as_str(), *ratio))
            .collect();
        let claim = |row: &Row| Some((row.name, row.claimed_over_outside?));
        let claims = Vec::from_iter(self.cells.iter().filter_map(claim));
        vec![
            Target::at_least(
                format!("geometric mean at least 1.6x pg19 ({ran})"),
                1.6,
                mean("pg19"),
            ),
            Target::at_least("no cell under 0.98x pg19".into(), 0.98, each("pg19")),
            Target::at_least(
                "mean at least 0.97x the best fixed policy".into(),
                0.97,
                mean("best"),
            ),
            Target::at_least(
                "no cell under 0.92x its best fixed policy".into(),
                0.92,
                each("best"),
            ),
            Target::at_least(
                "ahead of every fixed policy on the changing load".into(),
                1.0,
                changing,
            ),
            self.recovery("at 90% of the best within 2 s of a new phase", 2e9, 0),
            self.recovery("within 0.3 s of a phase seen before", 0.3e9, PHASES.len()),
            Target::at_least(
                "mean at least 1.35x pg19-tuned".into(),
                1.35,
                mean("pg19-tuned"),
            ),
            Target::at_least(
                "cached scans on two cores at least 1.35x inline".into(),
                1.35,
                among(is_long, "inline"),
            ),
            Target::at_least(
                "no cached cell under 0.98x inline".into(),
                0.98,
                among(is_cached, "inline"),
            ),
            Target::near_one(
                format!(
                    "each claimed gain within 20% of that measured from outside ({} of {} cells claimed one)",
                    claims.len(),
                    self.cells.len()
                ),
                0.2,
                claims,
            ),
        ]
    }

    fn recovery(&self, claim: &str, limit_ns: f64, first: usize) -> Target {
        let times = |(phase, name): (usize, &'static str)| {
            let times = self
                .samples
                .changing
                .iter()
                .filter_map(|round| round.recovery_ns.get(phase));
            Some((
                name,
                Ratio::of(times.map(|time| time.map_or(NEVER_NS, |ns| ns as f64)))?,
            ))
        };
        let phases: Vec<_> = (first..).zip(PHASES).filter_map(times).collect();
        let time = |ns: f64| {
            if ns < NEVER_NS / 4.0 {
                units::time(ns)
            } else {
                "never".into()
            }
        };
        let shown = |(name, times): &(&str, Ratio)| {
            format!(
                "{name} {} ({} to {})",
                time(times.median),
                time(times.low),
                time(times.high)
            )
        };
        let verdicts = phases.iter().map(|(_, times)| judge_most(times, limit_ns));
        let slowest = phases
            .iter()
            .max_by(|(_, a), (_, b)| a.median.total_cmp(&b.median));
        Target {
            claim: claim.into(),
            verdict: worst(verdicts),
            figure: slowest.map(shown).unwrap_or_default(),
        }
    }
}

/// For each rival, the geometric mean over the `wanted` cells, round by round.
fn means(samples: &Samples, wanted: impl Fn(&Cell) -> bool) -> BTreeMap<String, Ratio> {
    let cells = CELLS
        .iter()
        .filter(|cell| wanted(cell))
        .filter_map(|cell| samples.cells.get(cell.name));
    let cells: Vec<_> = cells.filter(|cell| !cell.rounds.is_empty()).collect();
    let rounds = cells
        .iter()
        .map(|cell| cell.rounds.len())
        .min()
        .unwrap_or(0);
    let over = |rival: &String| {
        let mean = |round: usize| {
            geometric_mean(
                cells
                    .iter()
                    .filter_map(|cell| samples::ratio(&cell.rounds[round], "auto", rival)),
            )
        };
        Some((rival.clone(), Ratio::of((0..rounds).map(mean))?))
    };
    samples
        .method
        .rivals
        .iter()
        .filter(|rival| *rival != "auto")
        .filter_map(over)
        .collect()
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rivals: Vec<_> = self
            .samples
            .method
            .rivals
            .iter()
            .filter(|rival| *rival != "auto")
            .map(String::as_str)
            .collect();
        let row = |name: &str, rate: Option<f64>, over: &BTreeMap<String, Ratio>| {
            let figure = |rival: &&str| match over.get(*rival) {
                Some(Ratio {
                    median, low, high, ..
                }) if ["pg19", "best", "pg19-tuned"].contains(rival) => {
                    format!("{median:.2} ({low:.2}-{high:.2})")
                }
                ratio => ratio.map_or("-".into(), |ratio| format!("{:.2}", ratio.median)),
            };
            [name.into(), rate.map(units::rate).unwrap_or_default()]
                .into_iter()
                .chain(rivals.iter().map(figure))
                .collect()
        };
        let cells = self
            .cells
            .iter()
            .map(|cell| row(cell.name, cell.auto_bytes_per_second, &cell.auto_over));
        let means = [
            row("mean of all", None, &self.all_cells),
            row("mean of cached", None, &self.cached_cells),
        ];
        writeln!(f, "{HEADING}\n")?;
        writeln!(
            f,
            "{}",
            columns(
                &format!("cell|auto|{}", rivals.join("|")),
                1,
                cells.chain(means)
            )
        )?;

        let changing = self
            .changing_load
            .iter()
            .map(|(rival, ratio)| vec![rival.clone(), ratio.to_string()]);
        let best = |row: &Row| {
            let best = self.samples.cells.get(row.name)?.settings.get("best")?;
            let changes = Policy::INLINE
                .differences(best)
                .iter()
                .map(|key| format!("{key}={}", best.get(key)));
            Some(vec![row.name.into(), changes.collect::<Vec<_>>().join(" ")])
        };
        let targets = self.targets.iter().map(|target| {
            vec![
                target.verdict.into(),
                target.claim.clone(),
                target.figure.clone(),
            ]
        });
        let claims = |row: &Row| {
            let (ratio, claims) = (
                row.claimed_over_outside?,
                &self.samples.cells.get(row.name)?.claims,
            );
            let claimed = Ratio::of(claims.iter().map(|claim| claim.claimed))?.median;
            Some(vec![
                row.name.into(),
                ratio.pairs.to_string(),
                format!("{claimed:.2}x"),
                ratio.to_string(),
            ])
        };
        let tables = [
            columns(
                "cell|claims|gain claimed|over that from outside",
                1,
                self.cells.iter().filter_map(claims),
            ),
            columns("on the changing load|auto over it", 1, changing),
            columns(
                "cell|best fixed policy, where it differs from inline",
                2,
                self.cells.iter().filter_map(best),
            ),
            columns("verdict|target|figure", 3, targets),
        ];
        tables
            .iter()
            .filter(|table| !table.is_empty())
            .try_for_each(|table| writeln!(f, "{table}"))?;
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
