//! What a tuner shows of itself, and what it saves.

use ringtune_model::profile::Entry;
use ringtune_model::{Activity, Direction, Gain, Key, KeySet, TunerStatus};

use super::{Phase, RESTING_NS, Tuner};

impl Tuner {
    /// What it is doing, and what it has done.
    pub fn status(&self) -> TunerStatus {
        let mut status = TunerStatus::new(self.incumbent);
        status.trial = self
            .search(|search, config| search.trial(config))
            .flatten()
            .filter(|_| self.explores());
        status.activity = match self.phase {
            _ if !self.explores() => Activity::Frozen,
            _ if self.idle_ns >= RESTING_NS => Activity::Idle,
            Phase::Trying(_) => Activity::Trying,
            Phase::Holding if self.watch.load.is_paced() => Activity::Paced,
            Phase::Holding if self.regime.is_some() => Activity::Settled,
            _ => Activity::Watching,
        };
        status.regime = self.watch.regime();
        status.pinned = Key::ALL
            .iter()
            .copied()
            .filter(|key| !self.config.movable.contains(*key))
            .collect();
        (status.trials, status.change_count) = (self.trials, self.change_count);
        status.changes = self.changes.iter().cloned().collect();
        status.gain = self.gain();
        status
    }

    /// The gain of the incumbent on the present kind of load.
    fn gain(&self) -> Option<Gain> {
        let searches = self.memory.searches();
        let regime = self.watch.regime()?;
        let rivals = [self.incumbent, self.config.start];
        let parts = searches.iter().map(|(known, search)| {
            let gain = (*known == regime).then(|| search.gain(Some(rivals), self.host_ns));
            (gain.flatten(), search.record.bytes as f64)
        });
        let mut gain = Gain::combine(parts)?;
        gain.at_ns = self.clock_ns.saturating_sub(gain.age_ns);
        Some(gain)
    }

    /// What it knows, as the entries of a profile for `direction`.
    pub fn entries(&self, direction: Direction) -> Vec<Entry> {
        let mut entries = self.memory.entries(direction);
        if let Some(regime) = self.watch.best_guess().filter(|_| entries.is_empty()) {
            let mut entry = Entry::new(direction, regime, self.incumbent);
            entry.tried = Some(KeySet::default());
            entries.push(entry);
        }
        for entry in &mut entries {
            entry.pin(&self.config.start, self.config.pinned);
            let policy = self.config.start.with(&entry.policy, self.config.movable);
            entry.evidence.take_if(|_| policy != entry.policy);
            entry.policy = policy;
        }
        entries
    }
}
