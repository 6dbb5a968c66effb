//! The result of comparing two rivals in pairs.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The median of paired measurements, with an interval that assumes nothing of their distribution.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ratio {
    /// The median.
    pub median: f64,
    /// The low end of the 95% interval for the median. Below six pairs, the lowest value.
    pub low: f64,
    /// The high end.
    pub high: f64,
    /// How many pairs were measured.
    pub pairs: usize,
}

impl Ratio {
    /// Summarises one value per pair, usually a ratio. `None` if none is finite.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values
            .into_iter()
            .filter(|value| value.is_finite())
            .collect();
        values.sort_by(f64::total_cmp);
        let pairs = values.len();
        let last = pairs.checked_sub(1)?;
        let dropped = droppable(pairs);
        Some(Self {
            median: values[last / 2].midpoint(values[pairs / 2]),
            low: values[dropped],
            high: values[last - dropped],
            pairs,
        })
    }

    /// Whether there are pairs enough for a 95% interval.
    pub fn has_interval(&self) -> bool {
        self.pairs >= 6
    }

    /// `passed` if the whole interval reaches `target`, `failed` if none of it does, and otherwise
    /// `unresolved`.
    pub fn against(&self, target: f64) -> &'static str {
        match (self.low >= target, self.high >= target) {
            (true, _) => "passed",
            (false, true) => "unresolved",
            (false, false) => "failed",
        }
    }
}

/// How many of `count` sorted values can go from each end, if the median is to lie between those
/// that are left 95 times in 100. This is the sign test, turned round.
fn droppable(count: usize) -> usize {
    let mut log_chance = -(count as f64) * std::f64::consts::LN_2;
    let mut tail = log_chance.exp();
    let within = |below: &usize| {
        log_chance += ((count - below + 1) as f64 / *below as f64).ln();
        tail += log_chance.exp();
        tail <= 0.025
    };
    (1..=count / 2).take_while(within).count()
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            median, low, high, ..
        } = self;
        f.pad(&format!("{median:.2}x ({low:.2} to {high:.2})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_match_the_sign_test_tables() {
        for (pairs, low, high) in [(1, 1, 1), (6, 1, 6), (9, 2, 8), (20, 6, 15), (100, 40, 61)] {
            let ratio = Ratio::of((1..=pairs).rev().map(f64::from)).unwrap();
            assert_eq!((ratio.low, ratio.high), (f64::from(low), f64::from(high)));
            assert_eq!(ratio.median, f64::from(pairs + 1) / 2.0);
        }
        assert_eq!(Ratio::of([f64::NAN]), None);
    }

    #[test]
    fn a_target_is_judged_by_the_interval() {
        let ratio = Ratio::of((1..=9).map(f64::from)).unwrap();
        assert_eq!(
            [2.0, 5.0, 8.5].map(|t| ratio.against(t)),
            ["passed", "unresolved", "failed"]
        );
    }
}
