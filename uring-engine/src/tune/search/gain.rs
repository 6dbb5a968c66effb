//! The pairs of slices that measure a policy against the one at the start.
//!
//! A trial's ratio runs high, since the winner was chosen by it, and the steps from the start do not
//! multiply. So these pairs are run for no other purpose.

use std::collections::VecDeque;

use ringtune_model::{Policy, Ratio};

use super::INCOME;
use crate::tune::{Config, MS};

/// A gain comes from this many of the latest pairs.
const MOST_PAIRS: usize = 20;
/// Pairs of earlier policies are kept too, since a policy often comes back.
const KEPT_PAIRS: usize = 3 * MOST_PAIRS;
/// A pair that is this much older than a new one tells of another time.
const EXPIRED_NS: u64 = 600_000 * MS;
/// An interval is wide if its ends differ by this factor.
const WIDE: f64 = 1.1;
/// The time between the pairs that refresh a wide interval, and a narrow one.
const WIDE_REST_NS: u64 = 1000 * MS;
const NARROW_REST_NS: u64 = 5000 * MS;
/// Until a regime has lasted this long, its pairs lose no more than the budget has earned, so that
/// a short job does not pay for them.
const SHORT_JOB_NS: u64 = 2000 * MS;
/// After that they may be this far ahead of it, to reach a first figure; and to improve on one.
const FIRST_LOAN_NS: f64 = 100e6;
const LATER_LOAN_NS: f64 = 30e6;
/// The share of the budget's income that pays them back. Trials keep the rest.
const REPAID: f64 = 0.5;

/// The policy in force, and the one at the start.
pub(in crate::tune) type Rivals = [Policy; 2];

#[derive(Clone, Copy, Debug)]
struct Sample {
    rivals: Rivals,
    ratio: f64,
    /// When it ended, by the host's clock.
    host_ns: u64,
}

/// How much a further pair is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::tune) enum Need {
    /// Before any trial, since there is no figure yet.
    First,
    /// If no trial is due.
    Spare,
}

/// Times are those of the regime's own clock, unless they are called the host's.
#[derive(Clone, Debug, Default)]
pub(super) struct Pairs {
    samples: VecDeque<Sample>,
    /// What they have lost that is not yet paid back.
    debt_ns: f64,
    /// What the last one lost, and when it ended.
    last_lost_ns: f64,
    last_ns: u64,
    rest_until_ns: u64,
}

impl Pairs {
    fn latest(&self, rivals: Rivals) -> impl Iterator<Item = &Sample> {
        let samples = self.samples.iter().rev();
        samples
            .filter(move |sample| sample.rivals == rivals)
            .take(MOST_PAIRS)
    }

    /// The ratio between `rivals` once it has an interval, with the host's time of its last pair.
    pub(super) fn ratio(&self, rivals: Rivals) -> Option<(Ratio, u64)> {
        let ratio = Ratio::of(self.latest(rivals).map(|sample| sample.ratio))?;
        let host_ns = self.latest(rivals).next()?.host_ns;
        ratio.has_interval().then_some((ratio, host_ns))
    }

    /// Whether a pair is wanted and can be paid for. A first one may lose up to `most_lost_ns`.
    pub(super) fn need(
        &self,
        config: &Config,
        held: Policy,
        clock_ns: u64,
        most_lost_ns: u64,
    ) -> Option<Need> {
        let rivals = [held, config.start];
        let ratio = self.ratio(rivals).map(|(ratio, _)| ratio);
        let (rest_ns, loan_ns) = match ratio {
            None => (0, FIRST_LOAN_NS),
            Some(ratio) if ratio.high < WIDE * ratio.low => (NARROW_REST_NS, LATER_LOAN_NS),
            Some(ratio) if ratio.pairs < MOST_PAIRS => (0, LATER_LOAN_NS),
            Some(_) => (WIDE_REST_NS, LATER_LOAN_NS),
        };
        let lost_ns = match self.samples.is_empty() {
            true => most_lost_ns as f64,
            false => self.last_lost_ns,
        };
        let is_short = clock_ns < SHORT_JOB_NS && config.predict;
        let can_pay = match is_short {
            // A steered program's slices may be long and rare, and its start is no worse than stock.
            _ if ratio.is_none() && !config.predict => true,
            true => self.debt_ns + lost_ns <= INCOME * clock_ns as f64,
            false => self.debt_ns < loan_ns,
        };
        let is_due = clock_ns >= self.rest_until_ns.max(self.last_ns.saturating_add(rest_ns));
        (can_pay && is_due).then_some(match ratio {
            None if !is_short => Need::First,
            _ => Need::Spare,
        })
    }

    /// Takes in a pair that lost `lost_ns`.
    pub(super) fn add(
        &mut self,
        rivals: Rivals,
        ratio: f64,
        lost_ns: f64,
        [clock_ns, host_ns]: [u64; 2],
    ) {
        self.last_lost_ns = lost_ns;
        (self.debt_ns, self.last_ns) = (self.debt_ns + self.last_lost_ns, clock_ns);
        (self.samples).retain(|sample| host_ns.saturating_sub(sample.host_ns) < EXPIRED_NS);
        if self.samples.len() == KEPT_PAIRS {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample {
            rivals,
            ratio,
            host_ns,
        });
    }

    /// Wants no pair before `clock_ns`.
    pub(super) fn rest_until(&mut self, clock_ns: u64) {
        self.rest_until_ns = self.rest_until_ns.max(clock_ns);
    }

    /// Takes its part of `income_ns`, and gives the rest.
    pub(super) fn repay(&mut self, income_ns: f64, clock_ns: u64) -> f64 {
        let share = if clock_ns < SHORT_JOB_NS { 0.0 } else { REPAID };
        let repaid_ns = self.debt_ns.min(share * income_ns);
        self.debt_ns -= repaid_ns;
        income_ns - repaid_ns
    }
}
