//! The search for the best policy in one regime: what to try next, and when.

use std::cmp::Ordering;

use ringtune_model::profile::Evidence;
use ringtune_model::{Complete, Key, Policy, Regime, Source, Trial};

use super::costs::Costs;
use super::knee::{self, QUEUEING};
use super::load::Load;
use super::pair::Slice;
use super::propose::{Facts, Move, Proposal};
use super::trial::{Test, Verdict};
use super::watch::SHIFT;
use super::{Config, MS};

/// The time that trials may lose: this much at first and after each promotion, then 1% of all time.
const GRANT_NS: f64 = 25e6;
const INCOME: f64 = 0.01;
const MOST_CREDIT_NS: f64 = 75e6;
/// The first figures of a load are those of its page faults, so the first trial waits this long.
const WARM_UP_NS: u64 = 15 * MS;
/// The rest after the first round. Each later one is three times as long, up to the longest.
const FIRST_REST_NS: u64 = 150 * MS;
const LONGEST_REST_NS: u64 = 60_000 * MS;
/// A search that starts over does so within this time.
const REOPEN_NS: u64 = 500 * MS;
/// The gain that a challenger must show, by round. It grows, so that a steady load settles.
const MARGINS: [f64; 6] = [0.01, 0.01, 0.02, 0.04, 0.07, 0.1];
/// What a challenger must gain besides if it needs more threads, or may lose if it needs fewer.
const THREAD_MARGIN: f64 = 0.02;
/// The same for a deeper queue on a device, which its other users pay for; and for one past the knee.
const DEPTH_MARGIN: f64 = 0.02;
const QUEUE_MARGIN: f64 = 0.07;
/// The trial of a provisional policy that is hardly in doubt waits this long.
const GRACE_NS: u64 = 2500 * MS;
/// A provisional policy's trial goes ahead after this long, whatever the budget.
const OVERDUE_NS: u64 = 6000 * MS;
/// One that was only predicted is given up after this long without a trial.
const EXPIRED_NS: u64 = 10_000 * MS;
/// What other threads gain depends on where the host runs them, which no regime shows. So once a
/// policy has won by them, it and the one that it beat meet again this often, whichever is in force.
const REMATCH_NS: u64 = 1000 * MS;
/// A round ends here, even if challengers keep winning.
const MOST_TRIALS: usize = 64;

#[derive(Clone, Debug)]
struct Contest {
    challenger: Policy,
    /// Absent when a provisional incumbent is being confirmed.
    idea: Option<Move>,
    reason: String,
    test: Test,
}

#[derive(Clone, Copy, Debug)]
struct Provisional {
    since_ns: u64,
    /// How long its trial may wait for more promising ones.
    grace_ns: u64,
    is_predicted: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Search {
    regime: Regime,
    pub(super) incumbent: Policy,
    /// Why the incumbent became so.
    pub(super) reason: String,
    pub(super) evidence: Option<Evidence>,
    pub(super) costs: Costs,
    /// The latency of the last policy to be promoted, which the knee then allows.
    pub(super) proven_ns: f64,
    /// The time spent in this regime.
    pub(super) clock_ns: u64,
    credit_ns: f64,
    contest: Option<Contest>,
    provisional: Option<Provisional>,
    /// Whether a provisional policy has had its trial.
    has_met_start: bool,
    /// The loser of the last such meeting, and when the next is due.
    rematch: Option<(Policy, u64)>,
    round: u32,
    rest_until_ns: u64,
    /// The ideas and the policies that have lost in this round.
    tried: Vec<Move>,
    losers: Vec<Policy>,
    /// The idea that won last, which is tried again first.
    lead: Option<Move>,
}

impl Search {
    pub(super) fn new(regime: Regime, incumbent: Policy, reason: String) -> Self {
        Self {
            regime,
            incumbent,
            reason,
            evidence: None,
            costs: Costs::default(),
            proven_ns: 0.0,
            clock_ns: 0,
            credit_ns: GRANT_NS,
            contest: None,
            provisional: None,
            has_met_start: false,
            rematch: None,
            round: 0,
            rest_until_ns: WARM_UP_NS,
            tried: Vec::new(),
            losers: Vec::new(),
            lead: None,
        }
    }

    fn facts<'a>(&'a self, config: &Config, load: &'a Load) -> Facts<'a> {
        let incumbent = config.allow(&self.incumbent);
        Facts {
            incumbent,
            regime: self.regime,
            load,
            costs: &self.costs,
            block_bytes: config.block_bytes,
            may_combine: config.movable.contains(Key::Combine),
            may_balance: load.can_balance && config.movable.contains(Key::AsyncShare),
        }
    }

    /// Adopts what the figures predict, until its trial.
    pub(super) fn predict(&mut self, config: &Config, load: &Load) {
        let Some(Proposal {
            idea,
            policy,
            reason,
        }) = self.facts(config, load).prediction()
        else {
            return;
        };
        self.tried.push(idea);
        self.incumbent = config.start.with(&policy, config.movable);
        self.reason = format!(
            "the load is {}: {reason} (predicted, until its trial)",
            self.regime
        );
        // A fast device is the likeliest to prove a prediction wrong, and a slow one the least.
        let grace_ns = match self.regime.source {
            Source::Cached => 500 * MS,
            _ if self.regime.is_read_ahead() => GRACE_NS,
            _ if self.regime.slow_device => GRACE_NS,
            _ => 0,
        };
        self.provisional = Some(Provisional {
            since_ns: self.clock_ns,
            grace_ns,
            is_predicted: true,
        });
    }

    /// Adopts the depth that the device's knee calls for.
    pub(super) fn follow_knee(&mut self, config: &Config, depth: u32, reason: String) {
        if depth < config.start.depth.min(self.incumbent.depth) {
            // A trial against the start would bring the queue back.
            self.provisional = None;
        } else if depth > self.incumbent.depth.max(config.start.depth) && !self.has_met_start {
            self.provisional.get_or_insert(Provisional {
                since_ns: self.clock_ns,
                grace_ns: GRACE_NS,
                is_predicted: true,
            });
        }
        let mut policy = self.incumbent;
        policy.depth = depth;
        self.install(policy, reason, None);
        self.contest = None;
        self.reopen();
    }

    /// Adopts the policy of a regime that is much like this one, until its trial.
    pub(super) fn borrow_from(&mut self, other: &Self) {
        self.incumbent = other.incumbent;
        self.reason = format!(
            "the load is {}, much like {}, for which this policy is remembered",
            self.regime, other.regime
        );
        self.recall();
    }

    /// The regime has come back, so the incumbent has to prove itself again.
    pub(super) fn recall(&mut self) {
        self.provisional.get_or_insert(Provisional {
            since_ns: self.clock_ns,
            grace_ns: GRACE_NS,
            is_predicted: false,
        });
    }

    /// Something has changed that the regime does not show, so the search starts over.
    pub(super) fn reopen(&mut self) {
        if self.contest.is_none() {
            self.round = self.round.min(2);
            self.rest_until_ns = self
                .rest_until_ns
                .min(self.clock_ns.saturating_add(REOPEN_NS));
        }
    }

    pub(super) fn pass(&mut self, config: &Config, active_ns: u64) {
        self.clock_ns = self.clock_ns.saturating_add(active_ns);
        self.earn(active_ns as f64 * INCOME);
        if self.has_waited(EXPIRED_NS)
            && self
                .provisional
                .is_some_and(|provisional| provisional.is_predicted)
        {
            (self.provisional, self.contest) = (None, None);
            self.install(
                config.start,
                "demand was too low for a trial to confirm the prediction within 10 s".into(),
                None,
            );
        }
    }

    fn earn(&mut self, credit_ns: f64) {
        self.credit_ns = (self.credit_ns + credit_ns).min(MOST_CREDIT_NS);
    }

    fn has_waited(&self, wait_ns: u64) -> bool {
        self.provisional
            .is_some_and(|provisional| self.clock_ns - provisional.since_ns >= wait_ns)
    }

    /// The challenger for the next pair, unless it is time to rest.
    pub(super) fn challenger(&mut self, config: &Config, load: &Load) -> Option<Policy> {
        self.costs.learn(load);
        let incumbent = config.allow(&self.incumbent);
        self.contest
            .take_if(|contest| self.costs.is_capped && contest.idea == Some(Move::Deeper));
        // A key that was pinned meanwhile can leave the two the same.
        self.contest
            .take_if(|contest| config.allow(&contest.challenger) == incumbent);
        self.provisional
            .take_if(|_| incumbent == config.allow(&config.start));
        let over_bound = config.excess(load) > 1.0;
        if over_bound {
            self.reopen();
        }
        let overdue = self.has_waited(OVERDUE_NS);
        self.contest
            .take_if(|contest| overdue && contest.idea.is_some());
        if self.credit_ns <= 0.0 && !overdue {
            return None;
        }
        if self.contest.is_none() {
            self.contest = self.next_contest(config, load, over_bound);
        }
        self.contest
            .as_ref()
            .map(|contest| config.allow(&contest.challenger))
    }

    fn next_contest(&mut self, config: &Config, load: &Load, over_bound: bool) -> Option<Contest> {
        if self
            .provisional
            .is_some_and(|provisional| self.has_waited(provisional.grace_ns))
        {
            let reason = "the policy in force is provisional, and must beat the one that tuning started from".into();
            return Some(Contest {
                challenger: config.start,
                idea: None,
                reason,
                test: Test::new(0.0),
            });
        }
        let incumbent = config.allow(&self.incumbent);
        if let Some((challenger, _)) = self.rematch.take_if(|(_, due_ns)| *due_ns <= self.clock_ns)
            && threads(&config.allow(&challenger)) != threads(&incumbent)
        {
            let reason = "what other threads gain may have changed since this policy last ran";
            return Some(self.contest(config, load, Move::Rematch, challenger, reason.into()));
        }
        if self.clock_ns < self.rest_until_ns {
            return None;
        }
        let facts = self.facts(config, load);
        let mut proposals = facts.proposals(self.round > 0);
        proposals.sort_by_key(|proposal| Some(proposal.idea) != self.lead);
        let retreats = if over_bound {
            facts.retreats()
        } else {
            Vec::new()
        };
        let is_new = |proposal: &Proposal| {
            let policy = config.allow(&proposal.policy);
            policy != incumbent
                && !self.tried.contains(&proposal.idea)
                && !self.losers.contains(&policy)
        };
        let home = Proposal {
            idea: Move::Return,
            policy: config.start,
            reason: "the policy that tuning started from may be as good by now".into(),
        };
        let home = (!config.predict && self.round > 0).then_some(home);
        // The score cannot see the neighbours whose cores more workers would take.
        let is_greedy = |proposal: &Proposal| {
            !config.predict && !self.regime.spare_core && proposal.idea.needs_cores()
        };
        proposals.retain(|proposal| !is_greedy(proposal));
        let next = retreats
            .into_iter()
            .chain(home)
            .chain(proposals)
            .find(is_new);
        let Some(Proposal {
            idea,
            policy,
            reason,
        }) = next.filter(|_| self.losers.len() < MOST_TRIALS)
        else {
            self.end_round();
            return None;
        };
        Some(self.contest(config, load, idea, policy, reason))
    }

    fn contest(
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

    fn end_round(&mut self) {
        let rest_ns = FIRST_REST_NS.saturating_mul(3_u64.saturating_pow(self.round));
        self.rest_until_ns = self.clock_ns.saturating_add(rest_ns.min(LONGEST_REST_NS));
        self.round = self.round.saturating_add(1);
        self.tried.clear();
        self.losers.clear();
        self.lead = None;
    }

    /// Weighs a pair, and says whether it ended the trial.
    pub(super) fn weigh(&mut self, config: &Config, [held, rival]: &[Slice; 2]) -> bool {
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
        // A ratio of excesses is no gain in throughput, and must not be saved as one.
        let evidence = |loser: &Slice, gain, winner: &Slice| {
            (!bounded).then(|| Evidence::new(loser.policy, gain, winner.load.rate()))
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

    fn install(&mut self, policy: Policy, reason: String, evidence: Option<Evidence>) {
        (self.incumbent, self.reason, self.evidence) = (policy, reason, evidence);
    }

    pub(super) fn trial(&self, config: &Config) -> Option<Trial> {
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
fn threads(policy: &Policy) -> i32 {
    i32::from(policy.hands_over()) + i32::from(policy.complete == Complete::Pool)
}
