//! What tuners have learned, by regime.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringtune_model::profile::Entry;
use ringtune_model::{Direction, Gain, Profile, Regime};

use super::search::Search;
use crate::io::fork::{Guard, Lock};

/// The best policy known for each regime of one direction, with any trial that is under way.
///
/// Clones share their contents, so tuners of short-lived processes finish each other's trials.
#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Lock<BTreeMap<Regime, Search>>>);

impl Memory {
    /// What `profile` holds for `direction`.
    pub fn from_profile(profile: &Profile, direction: Direction) -> Self {
        let search = |entry: &Entry| (entry.regime, Search::resume(entry));
        let entries = profile
            .entries
            .iter()
            .filter(|entry| entry.direction == direction);
        Self(Arc::new(Lock::new(entries.map(search).collect())))
    }

    /// Tunes on from another host's `profile`, whose figures it leaves behind. A policy that was
    /// proven here stays until the profile's has beaten it.
    #[doc(hidden)]
    pub fn import(&self, profile: &Profile, direction: Direction) {
        let mut searches = self.searches();
        for entry in (profile.entries.iter()).filter(|entry| entry.direction == direction) {
            let new = || Search::new(entry.regime, entry.policy, String::new());
            let search = searches.entry(entry.regime).or_insert_with(new);
            search.import(entry.policy);
        }
    }

    /// The gain over all its regimes, at this time of the host's monotonic clock, which `at_ns` is by too.
    #[doc(hidden)]
    pub fn gain(&self, host_ns: u64) -> Option<Gain> {
        let part = |search: &Search| (search.gain(None, host_ns), search.record.bytes as f64);
        let mut gain = Gain::combine(self.searches().values().map(part))?;
        gain.at_ns = host_ns.saturating_sub(gain.age_ns);
        Some(gain)
    }

    /// The entries of a profile for `direction`. The regime that has run longest is first.
    pub fn entries(&self, direction: Direction) -> Vec<Entry> {
        let searches = self.searches();
        let mut searches: Vec<_> = searches.values().collect();
        searches.sort_by_key(|search| std::cmp::Reverse(search.clock_ns));
        Vec::from_iter(searches.iter().map(|search| search.entry(direction)))
    }

    /// Whether no regime is known.
    pub fn is_empty(&self) -> bool {
        self.searches().is_empty()
    }

    pub(super) fn searches(&self) -> Guard<'_, BTreeMap<Regime, Search>> {
        self.0.lock()
    }
}
