//! Whether tuning has helped, and by how much.

use serde::{Deserialize, Serialize};

use crate::{Policy, Ratio, units};

/// The throughput of the policy in force over that of the policy at the start, measured in pairs
/// of slices that played no part in choosing it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gain {
    /// The policy at the start, with any key that has been pinned since.
    pub against: Policy,
    /// The ratio of the two throughputs.
    pub ratio: f64,
    /// The low end of its 95% interval.
    pub low: f64,
    /// The high end.
    pub high: f64,
    /// How many pairs were measured.
    pub pairs: usize,
    /// When the last pair ended, from the start of tuning.
    pub at_ns: u64,
    /// How long ago that was.
    pub age_ns: u64,
    /// The share of the bytes, from 0 to 1, that belonged to the kind of load that was measured.
    pub share: f64,
}

impl Gain {
    /// A gain that has just been measured, and covers the whole load.
    pub fn new(against: Policy, ratio: Ratio, at_ns: u64) -> Self {
        Self {
            against,
            ratio: ratio.median,
            low: ratio.low,
            high: ratio.high,
            pairs: ratio.pairs,
            at_ns,
            age_ns: 0,
            share: 1.0,
        }
    }

    /// Whether its whole interval is a gain.
    pub fn is_proven(&self) -> bool {
        self.low > 1.0
    }

    /// The gain of several tuners, each given with its load in bytes or bytes a second.
    ///
    /// The ratio is their throughput over what it would have been, and the interval's ends are
    /// found likewise. A tuner with no gain lowers the share. The times are those of the oldest
    /// gain, and `against` is that of the busiest. If none has any load, all count the same.
    pub fn combine(tuners: impl IntoIterator<Item = (Option<Self>, f64)>) -> Option<Self> {
        let mut tuners = Vec::from_iter(tuners);
        let is_load = |load: f64| load.is_finite() && load > 0.0;
        match tuners.iter().any(|(_, load)| is_load(*load)) {
            true => tuners.retain(|(_, load)| is_load(*load)),
            false => tuners.iter_mut().for_each(|(_, load)| *load = 1.0),
        }
        let covered = |&(gain, load): &(Option<Self>, f64)| Some((gain?, gain?.share * load));
        let parts = Vec::from_iter(
            tuners
                .iter()
                .filter_map(covered)
                .filter(|part| part.1 > 0.0),
        );
        let (busiest, _) = parts.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let (oldest, _) = parts.iter().max_by_key(|(gain, _)| gain.age_ns)?;
        let covered: f64 = parts.iter().map(|(_, load)| load).sum();
        let mean = |figure: fn(&Self) -> f64| {
            let before = parts.iter().map(|(gain, load)| load / figure(gain));
            covered / before.sum::<f64>()
        };
        Some(Self {
            against: busiest.against,
            ratio: mean(|gain| gain.ratio),
            low: mean(|gain| gain.low),
            high: mean(|gain| gain.high),
            pairs: busiest.pairs,
            at_ns: oldest.at_ns,
            age_ns: oldest.age_ns,
            share: covered / tuners.iter().map(|(_, load)| load).sum::<f64>(),
        })
    }

    /// What is known, as a sentence without its capital and full stop.
    pub fn describe(gain: Option<Self>) -> String {
        let Some(gain) = gain else {
            return Self::brief(None);
        };
        format!(
            "{}{} as fast as the policy at the start, on {:.0}% of the load, measured {} ago",
            gain.doubt(),
            gain.figures(),
            100.0 * gain.share,
            gain.age()
        )
    }

    /// The same in a few words, such as `gain 1.42x (1.31 to 1.50) on 96%, 12 s ago`.
    pub fn brief(gain: Option<Self>) -> String {
        let Some(gain) = gain else {
            return "no measured gain yet".into();
        };
        format!(
            "{}{} on {:.0}%, {} ago",
            if gain.is_proven() {
                "gain "
            } else {
                gain.doubt()
            },
            gain.figures(),
            100.0 * gain.share,
            gain.age()
        )
    }

    fn doubt(&self) -> &'static str {
        match (self.is_proven(), self.high < 1.0) {
            (true, _) => "",
            (false, true) => "a loss: ",
            (false, false) => "no gain proven: ",
        }
    }

    fn figures(&self) -> Ratio {
        Ratio {
            median: self.ratio,
            low: self.low,
            high: self.high,
            pairs: self.pairs,
        }
    }

    fn age(&self) -> String {
        match self.age_ns / 1_000_000_000 {
            0 => units::time(self.age_ns as f64),
            seconds @ ..120 => format!("{seconds} s"),
            seconds @ ..7200 => format!("{} min", seconds / 60),
            seconds => format!("{} h", seconds / 3600),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TunerStatus;

    fn gain(values: [f64; 3], age_s: u64) -> Option<Gain> {
        let mut gain = Gain::new(Policy::INLINE, Ratio::of(values)?, 0);
        gain.age_ns = age_s * 1_000_000_000;
        Some(gain)
    }

    #[test]
    fn tuners_count_by_their_load() {
        let (double, same) = (gain([1.5, 2.0, 3.0], 5), gain([1.0; 3], 9));
        let idle = (gain([9.0; 3], 99), 0.0);
        let all = Gain::combine([(double, 200.0), (same, 100.0), (None, 100.0), idle]).unwrap();
        // 300 bytes move where 200 would have.
        assert_eq!((all.ratio, all.share), (1.5, 0.75));
        assert_eq!(all.age_ns, 9_000_000_000);
        assert!(all.low < 1.3 && all.high > 1.79, "{all:?}");
        assert_eq!(Gain::combine([(None, 1.0), idle]), None);
        assert_eq!(Gain::combine([(double, 0.0)]), double);
    }

    #[test]
    fn only_an_interval_above_one_is_called_a_gain() {
        assert_eq!(
            Gain::describe(gain([1.5, 2.0, 3.0], 300)),
            "2.00x (1.50 to 3.00) as fast as the policy at the start, on 100% of the load, measured 5 min ago"
        );
        let words = |values| Gain::brief(gain(values, 2));
        assert_eq!(
            words([0.9, 1.2, 1.3]),
            "no gain proven: 1.20x (0.90 to 1.30) on 100%, 2 s ago"
        );
        assert!(words([0.7, 0.8, 0.9]).starts_with("a loss: 0.80x"));
        assert_eq!(Gain::describe(None), "no measured gain yet");
    }

    #[test]
    fn a_status_with_no_gain_has_null_and_an_older_one_opens() {
        let status = TunerStatus::new(Policy::INLINE);
        let mut json = serde_json::to_value(&status).unwrap();
        let gain = json.as_object_mut().unwrap().remove("gain");
        assert_eq!(gain, Some(serde_json::Value::Null));
        assert_eq!(serde_json::from_value(json).ok(), Some(status));
    }
}
