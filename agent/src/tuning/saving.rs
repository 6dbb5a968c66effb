//! Saves what was learned, beside what the profile holds from other loads.

use std::path::PathBuf;

use anyhow::{Context, Result};
use ringtune_model::profile::{Entry, Machine};
use ringtune_model::{Profile, text};

use super::Plan;
use crate::os::saving::{Destination, Kind};

impl Plan {
    /// A profile of `learned`, and of what this plan's own has for any other load.
    pub fn profile_of(&self, machine: Machine, learned: Vec<Entry>) -> Profile {
        let mut profile = Profile::new(machine, learned);
        self.profile().inspect(|own| profile.keep_missing(own));
        profile
    }

    /// Saves to `--save-profile`, if that was given.
    pub fn save(&self, profile: &Profile) -> Result<()> {
        let destination = self.save_profile.as_ref();
        destination.map_or(Ok(()), |destination| self.merge_into(destination, profile))
    }

    /// Saves to `--save-profile`, or else under a name that is free, and says where.
    pub fn save_now(&self, profile: &Profile) -> Result<String> {
        if profile.entries.is_empty() {
            return Ok("nothing to save: no load has been tuned yet".into());
        }
        let destination = match &self.save_profile {
            Some(destination) => destination.clone(),
            None => Destination::new(free_name()?, Kind::Profile),
        };
        self.merge_into(&destination, profile)?;
        Ok(format!("saved {}", text::path(destination.path())))
    }

    fn merge_into(&self, destination: &Destination, profile: &Profile) -> Result<()> {
        let _turn = Profile::take_turn(destination.path());
        let mut merged = profile.clone();
        if destination.holds_earlier() {
            let saved = Profile::load(destination.path())?;
            // An entry that only passed through from the starting profile displaces nothing.
            let started_with = self.profile().map_or(&[][..], |start| &start.entries);
            for entry in &mut merged.entries {
                let is_idle =
                    started_with.contains(entry) && Some(&*entry) != profile.entries.first();
                let there = saved
                    .entries
                    .iter()
                    .find(|there| there.name() == entry.name());
                *entry = *there.filter(|_| is_idle).unwrap_or(entry);
            }
            merged.keep_missing(&saved);
        }
        destination.save(merged.to_text().map_err(anyhow::Error::msg)?.as_bytes())
    }
}

fn free_name() -> Result<PathBuf> {
    (1..=999)
        .map(|number| PathBuf::from(format!("ringtune-profile-{number}.toml")))
        .find(|path| path.symlink_metadata().is_err())
        .context("no name is free here; use --save-profile")
}
