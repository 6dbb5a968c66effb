//! What a search has to show: its gain, and its entry in a profile.

use ringtune_model::profile::{Entry, Evidence};
use ringtune_model::{Direction, Gain, Key, KeySet, Policy};

use super::{LONGEST_REST_NS, Need, Provisional, Search};
use crate::tune::Config;
use crate::tune::pair::Slice;

/// What is known of a regime besides its policy.
#[derive(Clone, Debug, Default)]
pub(in crate::tune) struct Record {
    /// The bytes moved since it was opened, and those of them for which the demand was not paced.
    pub(in crate::tune) bytes: u64,
    wanted_bytes: u64,
    /// The bytes and the latency of a lone I/O that its profile gave.
    saved_bytes: u64,
    saved_latency_ns: Option<u64>,
    /// The keys of which another value has been measured, unless its profile does not say.
    tried: Option<KeySet>,
    pinned: KeySet,
    /// The policy at the start, with the pins, as the last tuner to run had it.
    start: Policy,
    /// The policy that this tuner held.
    held: Policy,
}

impl Record {
    pub(super) fn untried() -> Self {
        Self {
            tried: Some(KeySet::default()),
            ..Self::default()
        }
    }

    pub(super) fn note_tried(&mut self, keys: impl Iterator<Item = Key>) {
        self.tried = Some(self.tried.unwrap_or_default().iter().chain(keys).collect());
    }
}

impl Search {
    /// Goes on from an entry that was saved on this host.
    pub(in crate::tune) fn resume(entry: &Entry) -> Self {
        let mut search = Self::new(entry.regime, entry.policy, "it is the profile's".into());
        search.evidence = entry.evidence;
        search.record = Record {
            saved_bytes: entry.bytes,
            saved_latency_ns: entry.latency_ns,
            tried: entry.tried,
            pinned: entry.pinned,
            start: entry.policy,
            ..Record::default()
        };
        search
    }

    /// Takes another host's policy: as a challenger if its own is proven, and else until its trial.
    pub(in crate::tune) fn import(&mut self, policy: Policy) {
        if self.evidence.is_some_and(|evidence| evidence.is_proven()) {
            self.imported = Some(policy);
            return;
        }
        self.install(policy, "it is the imported profile's".into(), None);
        (self.contest, self.record.tried) = (None, None);
        self.recall();
    }

    /// Counts `bytes` that moved while a tuner held `held`.
    pub(in crate::tune) fn count(
        &mut self,
        config: &Config,
        held: Policy,
        bytes: u64,
        is_paced: bool,
    ) {
        let record = &mut self.record;
        record.bytes = record.bytes.saturating_add(bytes);
        if !is_paced {
            record.wanted_bytes = record.wanted_bytes.saturating_add(bytes);
        }
        if config.explore {
            (record.pinned, record.start, record.held) = (config.pinned, config.start, held);
        }
    }

    /// Whether a pair of `held` and the start is wanted now.
    pub(in crate::tune) fn gain_need(
        &self,
        config: &Config,
        held: Policy,
        most_lost_ns: u64,
    ) -> Option<Need> {
        (self.pairs).need(config, held, self.clock_ns, most_lost_ns)
    }

    /// Takes in such a pair.
    pub(in crate::tune) fn weigh_gain(
        &mut self,
        config: &Config,
        [held, start]: &[Slice; 2],
        host_ns: u64,
    ) {
        let rivals = [held.policy, start.policy];
        let ratio = (held.load.rate() + 1.0) / (start.load.rate() + 1.0);
        // What the two slices moved, transitions included, would have taken `held` less time.
        let lost_ns = |slice: &Slice| {
            slice.whole.active_ns as f64 * (1.0 - slice.whole.rate() / (held.load.rate() + 1.0))
        };
        let lost_ns = (lost_ns(held) + lost_ns(start)).max(0.0);
        (self.pairs).add(rivals, ratio, lost_ns, [self.clock_ns, host_ns]);
        // A bound is worth more than a figure.
        if config.excess(&start.load) > config.excess(&held.load) {
            self.pairs
                .rest_until(self.clock_ns.saturating_add(LONGEST_REST_NS));
        }
        let measured = self.pairs.ratio(rivals);
        let Some((gain, _)) = measured.filter(|_| held.policy == self.incumbent) else {
            return;
        };
        self.evidence = Evidence::proven(start.policy, gain, held.load.rate());
        if self.evidence.is_some() {
            (self.provisional, self.has_met_start) = (None, true);
            self.record
                .note_tried(held.policy.differences(&start.policy).iter());
        } else if gain.high < 1.0 && !config.has_bounds() && !self.is_cut(config) {
            self.provisional = Some(Provisional {
                since_ns: self.clock_ns,
                grace_ns: 0,
                is_predicted: false,
            });
        }
    }

    /// Whether the start has a deeper queue on a device, by which it may gain at others' cost.
    fn is_cut(&self, config: &Config) -> bool {
        self.costs.lone_ns.is_some() && self.incumbent.depth < config.start.depth
    }

    /// The gain of `rivals`, or else of those of the last tuner to run. Its share is of this regime.
    pub(in crate::tune) fn gain(&self, rivals: Option<[Policy; 2]>, host_ns: u64) -> Option<Gain> {
        let record = &self.record;
        let rivals = rivals.unwrap_or([record.held, record.start]);
        let (ratio, ended_ns) = self.pairs.ratio(rivals)?;
        let mut gain = Gain::new(rivals[1], ratio, 0);
        gain.age_ns = host_ns.saturating_sub(ended_ns);
        gain.share = record.wanted_bytes as f64 / record.bytes.max(1) as f64;
        Some(gain)
    }

    pub(in crate::tune) fn entry(&self, direction: Direction) -> Entry {
        let record = &self.record;
        let mut entry = Entry::new(direction, self.regime, self.incumbent);
        (entry.evidence, entry.tried) = (self.evidence, record.tried);
        entry.bytes = record.saved_bytes.saturating_add(record.bytes);
        let latency_ns = self.costs.lone_ns.map(|ns| ns as u64);
        entry.latency_ns = latency_ns.or(record.saved_latency_ns);
        entry.pin(&record.start, record.pinned);
        entry
    }
}
