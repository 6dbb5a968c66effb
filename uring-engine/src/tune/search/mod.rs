//! The search for the best policy in one regime: what to try next, and when.

mod contest;
mod gain;
mod record;

use ringtune_model::profile::Evidence;
use ringtune_model::{Key, Policy, Regime, Source};

use super::costs::Costs;
use super::load::Load;
use super::propose::{Facts, Move, Proposal};
use super::trial::Test;
use super::{Config, MS};
use contest::{Contest, threads};
pub(super) use gain::Need;
use gain::Pairs;
use record::Record;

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
/// The trial of a provisional policy that is hardly in doubt waits this long.
const GRACE_NS: u64 = 2500 * MS;
/// A provisional policy's trial goes ahead after this long, whatever the budget.
const OVERDUE_NS: u64 = 6000 * MS;
/// One that was only predicted is given up after this long without a trial.
const EXPIRED_NS: u64 = 10_000 * MS;
/// The gain of a policy is measured once it has lasted this long, since many soon give way.
const LASTED_NS: u64 = 100 * MS;
/// A round ends here, even if challengers keep winning.
const MOST_TRIALS: usize = 64;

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
    evidence: Option<Evidence>,
    pub(super) record: Record,
    pairs: Pairs,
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
    /// Another host's policy, which is still to be tried.
    imported: Option<Policy>,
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
            record: Record::untried(),
            pairs: Pairs::default(),
            costs: Costs::default(),
            proven_ns: 0.0,
            clock_ns: 0,
            credit_ns: GRANT_NS,
            contest: None,
            provisional: None,
            has_met_start: false,
            rematch: None,
            imported: None,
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
        self.record.note_tried([Key::Depth].into_iter());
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
        let income_ns = self.pairs.repay(active_ns as f64 * INCOME, self.clock_ns);
        self.earn(income_ns);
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
        if let Some(policy) = self.imported.take()
            && config.allow(&policy) != incumbent
        {
            let reason = "it is the imported profile's".into();
            return Some(self.contest(config, load, Move::Import, policy, reason));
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

    fn end_round(&mut self) {
        let rest_ns = FIRST_REST_NS.saturating_mul(3_u64.saturating_pow(self.round));
        self.rest_until_ns = self.clock_ns.saturating_add(rest_ns.min(LONGEST_REST_NS));
        self.round = self.round.saturating_add(1);
        self.tried.clear();
        self.losers.clear();
        self.lead = None;
    }

    fn install(&mut self, policy: Policy, reason: String, evidence: Option<Evidence>) {
        self.pairs
            .rest_until(self.clock_ns.saturating_add(LASTED_NS));
        (self.incumbent, self.reason, self.evidence) = (policy, reason, evidence);
    }
}
