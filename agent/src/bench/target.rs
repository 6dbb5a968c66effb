//! The verdict on a target.

use ringtune_model::Ratio;
use serde::Serialize;

/// Below this many pairs, no interval is worth a verdict.
const FEWEST_PAIRS: usize = 9;

#[derive(Serialize)]
pub struct Target {
    pub claim: String,
    /// `passed`, `failed`, `unresolved` or `not run`.
    pub verdict: &'static str,
    pub figure: String,
}

impl Target {
    /// Every one of `ratios` must reach `target`. The figure is that of the lowest.
    pub fn at_least(claim: String, target: f64, ratios: Vec<(&str, Ratio)>) -> Self {
        let lowest = ("lowest", |ratio: &Ratio| -ratio.median);
        Self::of(claim, &ratios, |ratio| judge(ratio, target), lowest)
    }

    /// Every one of `ratios` must be within `tolerance` of 1. The figure is that of the furthest.
    pub fn near_one(claim: String, tolerance: f64, ratios: Vec<(&str, Ratio)>) -> Self {
        let verdict = |ratio: &Ratio| {
            let ends = [
                judge(ratio, 1.0 - tolerance),
                judge_most(ratio, 1.0 + tolerance),
            ];
            worst(ends.into_iter())
        };
        let furthest = ("furthest", |ratio: &Ratio| (ratio.median - 1.0).abs());
        Self::of(claim, &ratios, verdict, furthest)
    }

    /// The figure is that of the ratio with the highest `badness`, which is called `word`.
    fn of(
        claim: String,
        ratios: &[(&str, Ratio)],
        verdict: impl Fn(&Ratio) -> &'static str,
        (word, badness): (&str, impl Fn(&Ratio) -> f64),
    ) -> Self {
        let verdicts = || ratios.iter().map(|(_, ratio)| verdict(ratio));
        let passed = verdicts().filter(|verdict| *verdict == "passed").count();
        let shown = (ratios.iter()).max_by(|(_, a), (_, b)| badness(a).total_cmp(&badness(b)));
        let figure = match shown {
            Some(("", ratio)) => ratio.to_string(),
            Some((name, ratio)) => {
                format!("{passed} of {} passed; {word} {name} {ratio}", ratios.len())
            }
            None => String::new(),
        };
        Self {
            claim,
            verdict: worst(verdicts()),
            figure,
        }
    }
}

/// The verdict on a ratio that must stay under `limit`.
pub fn judge_most(ratio: &Ratio, limit: f64) -> &'static str {
    match judge(ratio, limit) {
        "passed" => "failed",
        "failed" => "passed",
        other => other,
    }
}

fn judge(ratio: &Ratio, target: f64) -> &'static str {
    if ratio.pairs < FEWEST_PAIRS {
        "unresolved"
    } else {
        ratio.against(target)
    }
}

pub fn worst(verdicts: impl Iterator<Item = &'static str>) -> &'static str {
    let rank = |verdict: &&str| {
        ["failed", "unresolved", "passed"]
            .iter()
            .position(|known| known == verdict)
    };
    verdicts.min_by_key(rank).unwrap_or("not run")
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

    #[test]
    fn a_claim_that_is_too_high_fails_as_one_too_low_does() {
        let verdict = |values: [f64; 9]| {
            Target::near_one(
                String::new(),
                0.2,
                vec![("cell", Ratio::of(values).unwrap())],
            )
            .verdict
        };
        assert_eq!(
            [0.7, 0.9, 1.1, 1.3].map(|value| verdict([value; 9])),
            ["failed", "passed", "passed", "failed"]
        );
        assert_eq!(
            verdict([1.3, 1.3, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]),
            "unresolved"
        );
    }
}
