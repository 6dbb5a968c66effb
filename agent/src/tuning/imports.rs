//! The profiles that `profile import` has given to the agent. They stay as they came, beside what is
//! learned here: `imported.toml` for every program, and `imported-NAME.toml` for one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use ringtune_model::curve::Curve;
use ringtune_model::{Profile, text};

use super::Remarks;

const STEM: &str = "imported";
const MOST_IMPORTS: usize = 64;

#[derive(Clone)]
pub(super) struct Imports {
    folder: PathBuf,
    /// By the program's escaped name, each with the time of its import.
    profiles: BTreeMap<Option<String>, (Profile, SystemTime)>,
}

impl Imports {
    pub fn open(folder: &Path, remarks: &mut Remarks) -> Self {
        let read = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok()?;
            let name = match name.strip_prefix(STEM)?.strip_suffix(".toml")? {
                "" => None,
                rest => Some(rest.strip_prefix('-')?.to_owned()),
            };
            let at = file.metadata().ok()?.modified().ok()?;
            Some((name, (remarks.load(&file.path(), "import it again")?, at)))
        };
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        Self {
            folder: folder.into(),
            profiles: files.filter_map(read).take(MOST_IMPORTS).collect(),
        }
    }

    /// Saves `profile`. What an earlier import for that name has for other loads is kept.
    pub fn add(&mut self, profile: &Profile, name: Option<String>) -> Result<()> {
        ensure!(
            self.profiles.len() < MOST_IMPORTS || self.profiles.contains_key(&name),
            "{MOST_IMPORTS} profiles are imported, which is the limit; stop the agent, and remove some from {}",
            text::path(&self.folder)
        );
        let path = self.folder.join(match &name {
            Some(name) => format!("{STEM}-{name}.toml"),
            None => format!("{STEM}.toml"),
        });
        profile.save(&path)?;
        (self.profiles).insert(name, (Profile::load(&path)?, SystemTime::now()));
        Ok(())
    }

    /// Whether an import for `name` is for `program`.
    pub fn is_for(name: Option<&str>, program: &str) -> bool {
        name.is_none_or(|name| name.eq_ignore_ascii_case(program))
    }

    /// Those for `program` that are no older than `time`. The one that names it is last.
    pub fn since(&self, time: SystemTime, program: &str) -> impl Iterator<Item = &Profile> {
        (self.profiles.iter())
            .filter(move |(name, (_, at))| *at >= time && Self::is_for(name.as_deref(), program))
            .map(|(_, (profile, _))| profile)
    }

    pub fn curves(&self) -> Vec<Vec<Curve>> {
        let profiles = self.profiles.values();
        profiles
            .map(|(profile, _)| profile.curves.clone())
            .collect()
    }
}
