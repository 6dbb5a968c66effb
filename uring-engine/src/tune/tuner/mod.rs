//! The tuner's state machine: which policy runs now, and what an observation leads to.

mod device;
mod status;

use std::collections::VecDeque;
use std::time::Duration;

use ringtune_model::{Change, Key, Observation, Policy, PolicyError, Regime, Source};

use super::knee::Knee;
use super::pair::{Pair, Purpose, Slice};
use super::search::{Need, Search};
use super::watch::{Sight, Watch};
use super::{Config, MS, Memory};
use device::Gauge;

/// The time between observations: of a load that is new, steady, or not being tuned.
const WATCHING_NS: u64 = 3 * MS;
const HOLDING_NS: u64 = 20 * MS;
const RESTING_NS: u64 = 100 * MS;
const GAUGE_IOS: u64 = 2;
/// The kernel's read-ahead comes in bursts, and a slice must span several.
const READ_AHEAD_SLICE_NS: u64 = 20 * MS;
const KEPT_CHANGES: usize = 256;

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a tuner holds one, in place")]
enum Phase {
    Holding,
    /// Timing lone I/Os. Behind a queue, every device looks slow.
    Gauging(Slice, Gauge),
    Trying(Pair),
}

/// Finds the best policy for a load that it knows only by its observations.
///
/// Apply [`policy`](Self::policy) for about [`patience`](Self::patience), pass what happened to
/// [`observe`](Self::observe), and repeat.
#[derive(Debug)]
pub struct Tuner {
    config: Config,
    /// The keys that were movable before any was pinned by hand.
    tunable: ringtune_model::KeySet,
    memory: Memory,
    lots: fastrand::Rng,
    watch: Watch,
    /// The regime whose search is followed.
    regime: Option<Regime>,
    knee: Knee,
    phase: Phase,
    incumbent: Policy,
    frozen: bool,
    clock_ns: u64,
    /// The host's clock at the last observation.
    host_ns: u64,
    /// The time since the last I/O.
    idle_ns: u64,
    trials: u64,
    change_count: u64,
    changes: VecDeque<Change>,
}

impl Tuner {
    /// A tuner that knows what `memory` holds, and adds to it.
    pub fn new(config: Config, memory: Memory) -> Self {
        Self {
            tunable: config.movable,
            memory,
            lots: fastrand::Rng::with_seed(config.seed),
            watch: Watch::default(),
            regime: None,
            knee: Knee::default(),
            phase: Phase::Holding,
            incumbent: config.start,
            frozen: false,
            clock_ns: 0,
            host_ns: 0,
            idle_ns: 0,
            trials: 0,
            change_count: 0,
            changes: VecDeque::new(),
            config,
        }
    }

    /// Starts from `policy`, unless it has run already or was given a start of its own.
    pub(super) fn inherit(&mut self, policy: Policy) {
        let movable = self.config.movable;
        let pinned = (self.tunable.iter()).filter(|key| !movable.contains(*key));
        let (pinned, start) = (pinned.collect(), self.config.start);
        let is_default = self.config.is_default && Policy::INLINE.with(&start, pinned) == start;
        if is_default && self.clock_ns == 0 {
            self.incumbent = policy.with(&start, pinned);
            self.config.start = self.incumbent;
        }
    }

    /// Takes note of the size that the engines' blocks really have.
    pub(super) fn set_block_bytes(&mut self, bytes: u64) {
        self.config.block_bytes = bytes;
    }

    /// The policy to apply until the next observation.
    #[doc(hidden)]
    pub fn policy(&self) -> Policy {
        self.slice().map_or(self.incumbent, |slice| slice.policy)
    }

    /// How long to wait before the next observation.
    #[doc(hidden)]
    pub fn patience(&self) -> Duration {
        let holding_ns = match self.regime {
            None if self.frozen && self.watch.is_current() => RESTING_NS,
            None => WATCHING_NS,
            Some(_) if !self.watch.is_current() => WATCHING_NS,
            Some(_) if self.frozen || !self.config.explore && self.memory.searches().len() < 2 => {
                RESTING_NS
            }
            Some(_) => HOLDING_NS,
        };
        let mut busy_ns = self.slice().map_or(holding_ns, Slice::patience_ns);
        if self.follows_knee() {
            let knee_ns = self.knee.patience_ns().filter(|_| self.slice().is_none());
            busy_ns = (busy_ns.min(knee_ns.unwrap_or(u64::MAX)))
                .min(self.knee.until_tick_ns(self.host_ns));
        }
        Duration::from_nanos(busy_ns.max((self.idle_ns / 8).min(RESTING_NS)))
    }

    fn slice(&self) -> Option<&Slice> {
        match &self.phase {
            Phase::Holding => None,
            Phase::Gauging(slice, _) => Some(slice),
            Phase::Trying(pair) => Some(&pair.running),
        }
    }

    fn explores(&self) -> bool {
        self.config.explore && !self.frozen && self.config.movable.iter().next().is_some()
    }

    /// Whether there is demand by which to compare policies.
    fn in_demand(&self) -> bool {
        let load = &self.watch.load;
        self.explores() && self.idle_ns == 0 && (!load.is_paced() || self.config.excess(load) > 1.0)
    }

    fn search<T>(&self, act: impl FnOnce(&mut Search, &Config) -> T) -> Option<T> {
        Some(act(
            self.memory.searches().get_mut(&self.regime?)?,
            &self.config,
        ))
    }

    /// Takes in what happened since the last observation.
    #[doc(hidden)]
    pub fn observe(&mut self, seen: &Observation) {
        self.clock_ns = self.clock_ns.saturating_add(seen.elapsed_ns);
        self.host_ns = seen.host_ns.unwrap_or(self.clock_ns);
        let on_device = self
            .watch
            .regime()
            .is_some_and(|regime| regime.source != Source::Cached);
        let most_depth = seen
            .probed
            .most_depth
            .filter(|_| on_device && self.config.explore);
        self.idle_ns = if seen.ios > 0 {
            0
        } else {
            self.idle_ns.saturating_add(seen.elapsed_ns)
        };
        let last = self.policy();
        if seen.ios > 0 {
            self.search(|search, config| {
                let is_paced = self.watch.load.is_paced();
                search.count(config, self.incumbent, seen.bytes, is_paced);
                if !self.frozen {
                    search.pass(config, seen.active_ns);
                }
            });
        }
        let is_usual = last == self.incumbent && !self.slice().is_some_and(Slice::is_settling);
        // A stream that is open and reads nothing is idle, not slow.
        let sight = if is_usual && self.idle_ns < RESTING_NS {
            self.watch.see(seen)
        } else {
            None
        };
        if self.frozen {
            return self.follow_held();
        }
        self.advance(seen);
        if std::mem::replace(&mut self.config.most_depth, most_depth) != most_depth {
            self.follow_limit();
        }
        if self.follows_knee() && self.idle_ns < RESTING_NS {
            if self.knee.is_tick(self.host_ns, seen.elapsed_ns) {
                self.gauge(Gauge::Tick);
            } else if is_usual
                && last == self.incumbent
                && !matches!(self.phase, Phase::Gauging(..))
            {
                self.follow_knee(seen);
            }
        }
        match sight {
            Some(Sight::Changed) => self.phase = Phase::Holding,
            Some(Sight::Shifted) => drop(self.search(|search, _| search.reopen())),
            _ => {}
        }
        if matches!(self.phase, Phase::Holding) {
            self.plan(&last);
        }
    }

    /// A tuner that was frozen before it had a regime has no policy of its own to hold, and takes
    /// the one that is held for its load.
    fn follow_held(&mut self) {
        let Some(regime) = self.watch.regime().filter(|_| self.regime.is_none()) else {
            return;
        };
        let (start, explore) = (self.config.start, self.config.explore);
        let nearest = |regime: Regime| {
            (self.memory.searches().iter())
                .filter(|(known, _)| !explore || known.distance(&regime) <= 1)
                .min_by_key(|(known, _)| known.distance(&regime))
                .map_or(start, |(_, search)| search.incumbent)
        };
        // The start's own workers may take the spare core, which a policy with none does not need.
        let mut twin = regime;
        twin.spare_core = !regime.spare_core;
        let held = match (nearest(regime), nearest(twin)) {
            (own, other) if explore && own == start && !other.hands_over() => other,
            (own, _) => own,
        };
        let reason = format!("the load is {regime}, for which this policy is held");
        self.adopt(self.config.allow(&held), reason);
    }

    /// Moves the gauge or the pair on, and goes back to holding when it is over.
    fn advance(&mut self, seen: &Observation) {
        match &mut self.phase {
            Phase::Holding => return,
            Phase::Gauging(slice, gauge) => {
                slice.see(seen);
                if slice.is_done() && slice.load.waited_ios() >= GAUGE_IOS {
                    let (load, gauge) = (slice.load, *gauge);
                    self.gauged(&load, gauge);
                }
            }
            Phase::Trying(pair) => {
                if let Some(slices) = pair.see(seen) {
                    let purpose = pair.purpose;
                    self.phase = Phase::Holding;
                    self.weigh(&slices, purpose);
                }
            }
        }
        if self.slice().is_some_and(Slice::is_stale) {
            self.phase = Phase::Holding;
        }
    }

    fn weigh(&mut self, slices: &[Slice; 2], purpose: Purpose) {
        let has_io = slices.map(|slice| slice.load.ios > 0);
        if purpose == Purpose::Trial && has_io.contains(&true) {
            let ended = self.search(|search, config| search.weigh(config, slices));
            self.trials += u64::from(ended == Some(true));
        } else if has_io == [true; 2] {
            self.search(|search, config| search.weigh_gain(config, slices, self.host_ns));
        }
    }

    /// Follows the regime and its search, and starts a gauge or a pair if one is due.
    fn plan(&mut self, last: &Policy) {
        let (Some(regime), load) = (self.watch.regime(), self.watch.load) else {
            return;
        };
        let in_demand = self.in_demand();
        let can_gauge = self.config.movable.contains(Key::Depth) && regime.source != Source::Cached;
        if in_demand && can_gauge && self.watch.lone_io_ns.is_none() && !self.awaits_tick() {
            return self.gauge(Gauge::Device);
        }
        if self.regime != Some(regime) {
            self.enter(regime, in_demand);
        }
        let news = self.search(|search, config| {
            let policy = config.allow(&search.incumbent);
            (policy != self.incumbent).then(|| (policy, search.reason.clone()))
        });
        if let Some((policy, reason)) = news.flatten() {
            self.adopt(policy, reason);
        }
        // The figures of the last incumbent would mislead a proposal.
        if in_demand && self.follows_knee() {
            if self.watch.is_current() && !self.knee.is_gauged_for(&load) {
                return self.gauge(Gauge::Size);
            }
            self.search(|search, _| {
                search.costs.lone_ns = self.knee.lone_ns();
                search.costs.is_capped = self.knee.is_capped;
            });
        }
        if in_demand && self.watch.is_current() && !self.is_busy_with_knee() {
            self.start_pair(regime, last);
        }
    }

    /// Starts a pair for a trial or for the gain, if either is due.
    fn start_pair(&mut self, regime: Regime, last: &Policy) {
        let (held, load) = (self.incumbent, self.watch.load);
        let (shortest_ns, settling_ns) = match regime.is_read_ahead() {
            true => (READ_AHEAD_SLICE_NS, READ_AHEAD_SLICE_NS / 2),
            false => (MS, MS),
        };
        let asked_ns = self.config.slice.as_nanos().min(u64::MAX.into()) as u64;
        let shortest_ns = shortest_ns.max(asked_ns);
        let length_ns = Pair::slice_ns(shortest_ns, &load);
        let gain = Purpose::Gain {
            settling_ns,
            shortest_ns,
        };
        let can_measure = held != self.config.start && !self.start_would_queue();
        let next = self.search(|search, config| {
            let most_lost_ns = length_ns.saturating_add(settling_ns);
            let need = can_measure.then(|| search.gain_need(config, held, most_lost_ns));
            let need = need.flatten();
            let challenger = (need != Some(Need::First)).then(|| search.challenger(config, &load));
            let trial = challenger.flatten().map(|rival| (rival, Purpose::Trial));
            trial.or(need.map(|_| (config.start, gain)))
        });
        if let Some((rival, purpose)) = next.flatten() {
            let lot = self.lots.bool();
            let pair = Pair::new([held, rival], purpose, lot, length_ns, last, &load);
            self.phase = Phase::Trying(pair);
        }
    }

    /// Takes up the search of `regime`, or opens one.
    fn enter(&mut self, regime: Regime, in_demand: bool) {
        let (config, load, memory) = (&self.config, &self.watch.load, self.memory.clone());
        let mut searches = memory.searches();
        self.regime = Some(regime);
        if !config.explore {
            self.regime = searches
                .keys()
                .copied()
                .min_by_key(|known| known.distance(&regime))
                .or(self.regime);
        }
        if let Some((known, search)) = self
            .regime
            .and_then(|known| Some((known, searches.get_mut(&known)?)))
        {
            if config.explore {
                search.recall();
            }
            let reason = format!(
                "the load is {regime}, at {}, and this policy is remembered for {known}",
                ringtune_model::units::rate(load.rate())
            );
            return self.adopt(config.allow(&search.incumbent), reason);
        }
        if config.explore {
            let mut search = Search::new(
                regime,
                config.start,
                format!("the load is {regime}, for which no better policy is known yet"),
            );
            search.costs.device_ns = self.watch.lone_io_ns;
            search.costs.lone_ns = self.knee.lone_ns().filter(|_| self.has_knee(regime));
            search.costs.learn(load);
            let twin = searches
                .iter()
                .find(|(known, _)| known.distance(&regime) == 1);
            if let Some((_, twin)) = twin {
                search.borrow_from(twin);
            } else if in_demand && config.predict && !config.has_bounds() {
                search.predict(config, load);
            }
            searches.insert(regime, search);
        }
    }

    fn adopt(&mut self, policy: Policy, reason: String) {
        if policy == self.incumbent {
            return;
        }
        if self.changes.len() == KEPT_CHANGES {
            self.changes.pop_front();
        }
        self.changes
            .push_back(Change::new(self.clock_ns, self.incumbent, policy, reason));
        self.change_count += 1;
        self.incumbent = policy;
        self.watch.forget_rate();
    }

    /// Holds the incumbent whatever happens, or goes on tuning.
    pub fn freeze(&mut self, frozen: bool) {
        (self.frozen, self.phase) = (frozen, Phase::Holding);
    }

    /// Sets `key` by hand, and keeps it so until it is released.
    pub fn pin(&mut self, key: Key, value: &str) -> Result<(), PolicyError> {
        let mut policy = self.incumbent;
        policy.set(key, value)?;
        self.config.pin(key, value)?;
        self.phase = Phase::Holding;
        self.adopt(policy, "it was set by hand".into());
        Ok(())
    }

    /// Lets a key that was pinned by hand move again.
    pub fn release(&mut self, key: Key) {
        if self.tunable.contains(key) {
            self.config.release(key);
        }
    }
}
