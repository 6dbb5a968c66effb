//! One trial of a search: the gain that its challenger must show, and what comes of it.

use std::cmp::Ordering;

use ringtune_model::profile::Evidence;
use ringtune_model::{Complete, Policy, Trial};

use super::{GRANT_NS, Search};
use crate::tune::knee::{self, QUEUEING};
use crate::tune::load::Load;
use crate::tune::pair::Slice;
use crate::tune::propose::Move;
use crate::tune::trial::{Test, Verdict};
use crate::tune::watch::SHIFT;
use crate::tune::{Config, MS};

/// The gain that a challenger must show, by round. It grows, so that a steady load settles.
const MARGINS: [f64; 6] = [0.01, 0.01, 0.02, 0.04, 0.07, 0.1];
/// What a challenger must gain besides if it needs more threads, or may lose if it needs fewer.
const THREAD_MARGIN: f64 = 0.02;
/// The same for a deeper queue on a device, which its other users pay for; and for one past the knee.
const DEPTH_MARGIN: f64 = 0.02;
const QUEUE_MARGIN: f64 = 0.07;
/// What other threads gain depends on where the host runs them, which no regime shows. So once a
/// policy has won by them, it and the one that it beat meet again this often, whichever is in force.
const REMATCH_NS: u64 = 1000 * MS;

#[derive(Clone, Debug)]
pub(super) struct Contest {
    pub(super) challenger: Policy,
    /// Absent when a provisional incumbent is being confirmed.
    pub(super) idea: Option<Move>,
    pub(super) reason: String,
    pub(super) test: Test,
}

impl Search {
    /// A trial of `policy`, which must gain more the more that it costs others.
    pub(super) fn contest(
        &self,
        config: &Config,
        load: &Load,
        idea: Move,
        policy: Policy,
        reason: String,
    ) -> Contest {
        let [incumbent, challenger] = [self.incumbent, policy].map(|each| config.allow(&each));
        // Where nothing may be adopted on a guess, the start wins every tie.
        let costlier = match config.predict {
            true => threads(&challenger) - threads(&incumbent),
            false => i32::from(incumbent == config.start) - i32::from(challenger == config.start),
        };
        // Among equal rates on a device, the least depth is taken.
        let is_queued = self.costs.lone_ns.is_some_and(|lone_ns| {
            self.regime.slow_device && load.latency_ns() > QUEUEING * lone_ns
        });
        let deeper = match challenger.depth.cmp(&incumbent.depth) {
            _ if self.costs.lone_ns.is_none() || challenger.combine != incumbent.combine => 0.0,
            Ordering::Less => -DEPTH_MARGIN,
            Ordering::Equal => 0.0,
            Ordering::Greater if is_queued => QUEUE_MARGIN,
            Ordering::Greater => DEPTH_MARGIN,
        };
        let margin = match costlier {
            ..0 if deeper <= 0.0 => -THREAD_MARGIN,
            0 if deeper < 0.0 => deeper,
            more => {
                MARGINS[(self.round as usize).min(MARGINS.len() - 1)]
                    + THREAD_MARGIN * f64::from(more.max(0))
                    + deeper.max(0.0)
            }
        };
        Contest {
            challenger,
            idea: Some(idea),
            reason,
            test: Test::new(margin),
        }
    }

    /// Weighs a pair, and says whether it ended the trial.
    pub(in crate::tune) fn weigh(&mut self, config: &Config, [held, rival]: &[Slice; 2]) -> bool {
        let is_current = |contest: &&mut Contest| config.allow(&contest.challenger) == rival.policy;
        let Some(contest) = self
            .contest
            .as_mut()
            .filter(is_current)
            .filter(|_| config.allow(&self.incumbent) == held.policy)
        else {
            return false;
        };
        let speed = (rival.load.rate() + 1.0) / (held.load.rate() + 1.0);
        // Past a bound, the better policy is the one that passes it by less.
        let excess = [held, rival].map(|slice| config.excess(&slice.load));
        let bounded = excess != [1.0; 2];
        let is_taken = |lone_ns| knee::takes_from_others(lone_ns, &held.load, &rival.load);
        let verdict = contest.test.add(match () {
            () if bounded => excess[0] / excess[1],
            () if self.regime.slow_device
                && rival.policy.combine == held.policy.combine
                && self.costs.lone_ns.is_some_and(is_taken) =>
            {
                speed.min(1.0)
            }
            () => speed,
        });

        self.earn(
            rival.spent_ns as f64
                * if excess[0] > excess[1] {
                    0.0
                } else {
                    speed.min(1.5) - 1.0
                },
        );
        self.costs.learn(&held.load);
        self.costs.learn(&rival.load);
        let Some(verdict) = verdict else {
            return false;
        };
        if let Some(contest) = self.contest.take() {
            self.conclude(contest, verdict, [held, rival], excess[0] > 1.0);
        }
        true
    }

    fn conclude(
        &mut self,
        contest: Contest,
        verdict: Verdict,
        [held, rival]: [&Slice; 2],
        bounded: bool,
    ) {
        let (Some(gain), Some(lead)) = (contest.test.ratio(), contest.test.inverse()) else {
            return;
        };
        (self.record).note_tried(held.policy.differences(&rival.policy).iter());
        // A ratio of excesses is no gain in throughput, and must not be saved as one.
        let evidence = |loser: &Slice, gain, winner: &Slice| {
            Evidence::proven(loser.policy, gain, winner.load.rate()).filter(|_| !bounded)
        };
        let Some(idea) = contest.idea else {
            (self.provisional, self.has_met_start) = (None, true);
            if threads(&held.policy) > threads(&rival.policy) && lead.median < SHIFT {
                let loser = if lead.median > 1.0 { rival } else { held };
                self.rematch = Some((loser.policy, self.clock_ns.saturating_add(REMATCH_NS)));
            }
            if lead.median > 1.0 {
                self.evidence = evidence(rival, lead, held).or(self.evidence);
            } else {
                let reason = format!(
                    "the provisional policy was not confirmed: it ran at {lead} over {} pairs",
                    lead.pairs
                );
                self.install(rival.policy, reason, None);
            }
            return;
        };
        self.tried.push(idea);
        let (winner, loser, edge) = match verdict {
            Verdict::Promoted => (rival, held, gain),
            Verdict::Rejected => (held, rival, lead),
        };
        let won_by_threads =
            verdict == Verdict::Promoted && threads(&winner.policy) > threads(&loser.policy);
        // The loss of a larger edge would show as a shift.
        if (won_by_threads || idea == Move::Rematch) && edge.median < SHIFT {
            self.rematch = Some((loser.policy, self.clock_ns.saturating_add(REMATCH_NS)));
        }
        if verdict == Verdict::Rejected {
            self.losers.push(rival.policy);
            return;
        }
        let result = match (bounded, gain.median >= 1.01) {
            (true, _) => format!("it came {gain} nearer to the bound"),
            (false, true) => format!("it ran {gain} as fast"),
            (false, false) => format!("it is the safer of the two, and ran {gain} as fast"),
        };
        self.install(
            rival.policy,
            format!(
                "{}; in {} pairs of slices {result}",
                contest.reason, gain.pairs
            ),
            evidence(held, gain, rival),
        );
        self.proven_ns = rival.load.queue_latency_ns();
        self.losers.push(held.policy);
        self.tried.retain(|idea| !idea.is_step());
        self.lead = Some(idea);
        self.earn(GRANT_NS);
    }

    pub(in crate::tune) fn trial(&self, config: &Config) -> Option<Trial> {
        let contest = self.contest.as_ref()?;
        let ratio = contest.test.ratio();
        let mut trial = Trial::default();
        trial.challenger = config.allow(&contest.challenger);
        trial.reason.clone_from(&contest.reason);
        trial.pairs = ratio.map_or(0, |ratio| ratio.pairs as u32);
        trial.ratio = ratio.map(|ratio| ratio.median);
        trial.evidence = contest.test.progress();
        Some(trial)
    }
}

/// How many kinds of thread a policy needs besides the consumer.
pub(super) fn threads(policy: &Policy) -> i32 {
    i32::from(policy.hands_over()) + i32::from(policy.complete == Complete::Pool)
}
