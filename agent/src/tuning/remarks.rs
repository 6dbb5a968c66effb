//! What the operator should know of the profiles that the agent reads.

use std::collections::BTreeMap;
use std::path::Path;

use ringtune_model::profile::Machine;
use ringtune_model::{Profile, text};

#[derive(Default)]
pub struct Remarks {
    flaws: Vec<String>,
    /// The files that each warning is about. After a kernel upgrade, one is about them all.
    warnings: BTreeMap<String, Vec<String>>,
    here: Option<Machine>,
}

impl Remarks {
    /// Reads a profile. `otherwise` says what follows if that fails.
    pub fn load(&mut self, path: &Path, otherwise: &str) -> Option<Profile> {
        Profile::load(path)
            .inspect(|profile| self.compare(profile, text::path(path)))
            .inspect_err(|error| self.flaws.push(format!("{error}; {otherwise}")))
            .ok()
    }

    /// Warns if `profile`, which is called `name`, is another machine's.
    pub fn compare(&mut self, profile: &Profile, name: String) {
        let here = self.here.get_or_insert_with(|| Machine::detect(None));
        if let Some(warning) = profile.warning(here) {
            let names = self.warnings.entry(warning).or_default();
            names.extend((!names.contains(&name)).then_some(name));
        }
    }

    pub fn lines(self) -> Vec<String> {
        let line = |(warning, names): (String, Vec<String>)| match names.len() - 1 {
            0 => format!("{}: {warning}", names[0]),
            more => format!("{} and {more} more: {warning}", names[0]),
        };
        let warnings = self.warnings.into_iter().map(line);
        self.flaws.into_iter().chain(warnings).collect()
    }
}
