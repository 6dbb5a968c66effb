//! What the samples come to: a row for each cell, and a verdict on each target.

use std::collections::BTreeMap;
use std::fmt;

use ringtune_model::{Policy, Ratio, Source, units};
use serde::Serialize;

use super::cell::{CELLS, Cell, PHASES, Pattern};
use super::geometric_mean;
use super::samples::{self, Samples};
use crate::output::columns;

pub const HEADING: &str =
    "The speed of auto over each rival's: the median of the pairs, and its 95% interval.";
/// Below this many pairs, no interval is worth a verdict.
const FEWEST_PAIRS: usize = 9;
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
}

#[derive(Serialize)]
struct Target {
    claim: String,
    /// `passed`, `failed`, `unresolved` or `not run`.
    verdict: &'static str,
    figure: String,
}

impl<'a> Report<'a> {
    pub fn new(samples: &'a Samples, notes: &'a [String]) -> Self {
        let row = |cell: &Cell| {
            let rounds = &samples
                .cells
                .get(cell.name)
                .filter(|cell| !cell.rounds.is_empty())?
                .rounds;
            let auto = Ratio::of(rounds.iter().filter_map(|round| round.get("auto").copied()));
            Some(Row {
                name: cell.name,
                auto_bytes_per_second: auto.map(|rate| rate.median),
                auto_over: samples::auto_over(rounds.iter()),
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
        let verdicts = phases
            .iter()
            .map(|(_, times)| match judge(times, limit_ns) {
                "passed" => "failed",
                "failed" => "passed",
                other => other,
            });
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

impl Target {
    /// Every one of `ratios` must reach `target`. The figure is that of the lowest.
    fn at_least(claim: String, target: f64, ratios: Vec<(&str, Ratio)>) -> Self {
        let verdicts: Vec<_> = ratios
            .iter()
            .map(|(_, ratio)| judge(ratio, target))
            .collect();
        let lowest = ratios
            .iter()
            .min_by(|(_, a), (_, b)| a.median.total_cmp(&b.median));
        let passed = verdicts
            .iter()
            .filter(|verdict| **verdict == "passed")
            .count();
        let figure = match lowest {
            Some(("", ratio)) => ratio.to_string(),
            Some((name, ratio)) => {
                format!("{passed} of {} passed; lowest {name} {ratio}", ratios.len())
            }
            None => String::new(),
        };
        Self {
            claim,
            verdict: worst(verdicts.into_iter()),
            figure,
        }
    }
}

fn judge(ratio: &Ratio, target: f64) -> &'static str {
    if ratio.pairs < FEWEST_PAIRS {
        "unresolved"
    } else {
        ratio.against(target)
    }
}

fn worst(verdicts: impl Iterator<Item = &'static str>) -> &'static str {
    let rank = |verdict: &&str| {
        ["failed", "unresolved", "passed"]
            .iter()
            .position(|known| known == verdict)
    };
    verdicts.min_by_key(rank).unwrap_or("not run")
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
        let tables = [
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

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(cells: &[&[f64]]) -> &'static str {
        let ratio = |values: &&[f64]| ("cell", Ratio::of(values.iter().copied()).unwrap());
        Target::at_least(String::new(), 1.0, cells.iter().map(ratio).collect()).verdict
    }

    #[test]
    fn a_target_is_only_as_good_as_its_worst_interval() {
        let (above, below) = ([1.1; 9], [0.9; 9]);
        let across = [0.9, 0.9, 1.1, 1.1, 1.1, 1.1, 1.1, 1.1, 1.1];
        assert_eq!(verdict(&[&above, &above]), "passed");
        assert_eq!(verdict(&[&above, &across]), "unresolved");
        assert_eq!(verdict(&[&across, &below]), "failed");
        assert_eq!(verdict(&[&above[..3]]), "unresolved");
        assert_eq!(verdict(&[]), "not run");
    }
}
