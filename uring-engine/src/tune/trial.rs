//! The sequential test that decides between an incumbent and a challenger.
//!
//! The two run in pairs of slices, in an order drawn by lot. If the challenger is no better, a
//! pair's log ratio is then as likely to fall below zero as above, whatever the noise and drift.
//! So any bet on its sign is fair at best, and by Ville's inequality a stake of 1 ever grows to 100
//! in at most 1 trial in 100. The challenger is promoted when it does.

use ringtune_model::Ratio;

/// The stake at which the challenger is promoted: one over the error rate.
const PROMOTE_AT: f64 = 100.0;
/// The most that one pair may win or lose, so that one disturbed slice does not end a trial.
const MOST_STAKED: f64 = 0.9;
const MOST_PAIRS: usize = 30;
/// The gain and the spread on which the first bet is placed.
const EXPECTED: (f64, f64) = (0.1, 0.06);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Promoted,
    Rejected,
}

#[derive(Clone, Debug)]
pub(super) struct Test {
    /// The log of the ratio that the challenger has to beat.
    margin: f64,
    /// The challenger's score over the incumbent's, for each pair.
    ratios: Vec<f64>,
    stake: f64,
}

impl Test {
    /// Tests whether the challenger's score is more than `1 + margin` times the incumbent's.
    pub(super) fn new(margin: f64) -> Self {
        Self {
            margin: margin.ln_1p(),
            ratios: Vec::new(),
            stake: 1.0,
        }
    }

    pub(super) fn add(&mut self, ratio: f64) -> Option<Verdict> {
        let ratio = ratio.clamp(1e-3, 1e3);
        self.stake *= 1.0 + MOST_STAKED * (self.boldness() * (ratio.ln() - self.margin)).tanh();
        self.ratios.push(ratio);
        match self.stake >= PROMOTE_AT {
            true => Some(Verdict::Promoted),
            false => self.is_hopeless().then_some(Verdict::Rejected),
        }
    }

    /// The gain over its variance, which is the best bet under normal noise. It depends on past
    /// pairs alone, and uses medians because the noise is far from normal.
    fn boldness(&self) -> f64 {
        let (expected_gain, expected_spread) = EXPECTED;
        let gains = || self.ratios.iter().map(|ratio| ratio.ln() - self.margin);
        let gain = median(gains().chain([expected_gain]));
        let spread = 1.5
            * median(
                gains()
                    .map(|each| (each - gain).abs())
                    .chain([expected_spread]),
            );
        gain.max(0.0) / spread.max(0.01).powi(2)
    }

    /// Giving up needs no proof: the incumbent stays, and a later round tries again.
    fn is_hopeless(&self) -> bool {
        let best = self.ratios.iter().copied().fold(0.0, f64::max);
        let lead = median(self.ratios.iter().map(|ratio| ratio.ln())) - self.margin;
        match self.ratios.len() {
            // The first slice of a policy pays for page faults in buffers that are new.
            1 => false,
            2 => best < 0.92,
            3..6 => lead < -0.03 && best < 1.25,
            6..14 => lead < 0.0,
            // A challenger that need only tie costs nothing to run, and takes longest to prove.
            pairs if self.margin < 0.0 => pairs >= 4 * MOST_PAIRS || lead < 0.0,
            pairs => pairs >= MOST_PAIRS || self.stake < 1.0,
        }
    }

    pub(super) fn ratio(&self) -> Option<Ratio> {
        Ratio::of(self.ratios.iter().copied())
    }

    /// The incumbent's score over the challenger's.
    pub(super) fn inverse(&self) -> Option<Ratio> {
        Ratio::of(self.ratios.iter().map(|ratio| ratio.recip()))
    }

    /// From -1 to 1, where the challenger is promoted.
    pub(super) fn progress(&self) -> f64 {
        self.stake.log(PROMOTE_AT).clamp(-1.0, 1.0)
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    Ratio::of(values).map_or(0.0, |values| values.median)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of trials that promote a challenger which is `gain` times as fast, with no margin.
    fn promoted_share(gain: f64) -> f64 {
        let rows = include_str!("../../tests/data/noise.tsv")
            .lines()
            .filter(|line| !line.starts_with('#'));
        let series: Vec<Vec<f64>> = rows
            .map(|row| {
                row.split('\t')
                    .skip(1)
                    .map(|rate| rate.parse().unwrap())
                    .collect()
            })
            .collect();
        let mut lots = fastrand::Rng::with_seed(1);
        let trials = 6000;
        let promotes = |trial: &usize| {
            let rates = &series[trial % series.len()];
            let mut test = Test::new(0.0);
            let mut pairs = rates[lots.usize(..rates.len() - 2 * MOST_PAIRS)..].chunks(2);
            let verdict = pairs.find_map(|pair| {
                let rival = lots.usize(..2);
                test.add(gain * pair[rival] / pair[1 - rival])
            });
            verdict == Some(Verdict::Promoted)
        };
        (0..trials).filter(promotes).count() as f64 / trials as f64
    }

    #[test]
    fn under_recorded_noise_an_equal_challenger_wins_at_most_once_in_100() {
        let share = promoted_share(1.0);
        println!(
            "equal: {share:.4}, 5% faster: {:.3}, 10% faster: {:.3}",
            promoted_share(1.05),
            promoted_share(1.1)
        );
        assert!(share <= 0.01, "{share}");
    }

    #[test]
    fn under_recorded_noise_a_gain_of_a_tenth_is_nearly_always_found() {
        assert!(promoted_share(1.1) > 0.85);
    }
}
