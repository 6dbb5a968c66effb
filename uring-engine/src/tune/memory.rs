//! What tuners have learned, by regime.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringtune_model::profile::Entry;
use ringtune_model::{Direction, Profile, Regime};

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
        let search = |entry: &Entry| {
            let mut search = Search::new(entry.regime, entry.policy, "it is the profile's".into());
            search.evidence = entry.evidence;
            (entry.regime, search)
        };
        let entries = profile
            .entries
            .iter()
            .filter(|entry| entry.direction == direction);
        Self(Arc::new(Lock::new(entries.map(search).collect())))
    }

    /// The entries of a profile for `direction`. The regime that has run longest is first.
    pub fn entries(&self, direction: Direction) -> Vec<Entry> {
        let searches = self.searches();
        let mut searches: Vec<_> = searches.iter().collect();
        searches.sort_by_key(|(_, search)| std::cmp::Reverse(search.clock_ns));
        let entry = |(regime, search): (&Regime, &Search)| {
            let mut entry = Entry::new(direction, *regime, search.incumbent);
            entry.evidence = search.evidence;
            entry
        };
        searches.into_iter().map(entry).collect()
    }

    /// Whether no regime is known.
    pub fn is_empty(&self) -> bool {
        self.searches().is_empty()
    }

    pub(super) fn searches(&self) -> Guard<'_, BTreeMap<Regime, Search>> {
        self.0.lock()
    }
}
