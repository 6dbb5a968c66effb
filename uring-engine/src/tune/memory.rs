//! What tuners have learned, by regime.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringtune_model::profile::Entry;
use ringtune_model::{Direction, Profile, Regime};

use super::study::Study;
use crate::fork::{Guard, Lock};

/// The best policy known for each regime of one direction, with any trial that is under way.
///
/// Clones share their contents, so tuners of short-lived processes finish each other's trials.
#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Lock<BTreeMap<Regime, Study>>>);

impl Memory {
    /// What `profile` holds for `direction`.
    pub fn from_profile(profile: &Profile, direction: Direction) -> Self {
        let study = |entry: &Entry| {
            let mut study = Study::new(entry.regime, entry.policy, "it is the profile's".into());
            study.evidence = entry.evidence;
            (entry.regime, study)
        };
        let entries = profile
            .entries
            .iter()
            .filter(|entry| entry.direction == direction);
        Self(Arc::new(Lock::new(entries.map(study).collect())))
    }

    /// The entries of a profile for `direction`. The regime that has run longest is first.
    pub fn entries(&self, direction: Direction) -> Vec<Entry> {
        let studies = self.studies();
        let mut studies: Vec<_> = studies.iter().collect();
        studies.sort_by_key(|(_, study)| std::cmp::Reverse(study.clock_ns));
        let entry = |(regime, study): (&Regime, &Study)| {
            let mut entry = Entry::new(direction, *regime, study.incumbent);
            entry.evidence = study.evidence;
            entry
        };
        studies.into_iter().map(entry).collect()
    }

    /// Whether no regime is known.
    pub fn is_empty(&self) -> bool {
        self.studies().is_empty()
    }

    pub(super) fn studies(&self) -> Guard<'_, BTreeMap<Regime, Study>> {
        self.0.lock()
    }
}
