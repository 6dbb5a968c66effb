//! A control that tunes itself, and keeps what it learns in a profile.

use std::{
    panic::AssertUnwindSafe,
    path::{self, Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use ringtune_model::{
    Direction, KeySet, Policy, Profile,
    profile::{Entry, Machine, ProfileError},
};

use super::autopilot::Autopilot;
use crate::{
    Control, Error,
    tune::{Config, Memory, Tuner},
};

/// A program may never drop its control, so what has been learned is also saved this often.
const SAVE_EVERY: Duration = Duration::from_secs(5);

/// Inline reads need no worker whether or not they hit, and a list of ranges is wanted all at once.
fn start() -> Policy {
    let mut policy = Policy::INLINE;
    policy.depth = 64;
    policy
}

impl Control {
    /// A control whose reads are tuned, by a thread of its own, until its last clone is dropped.
    pub fn tuned() -> Result<Self, Error> {
        Self::tune(&Profile::default(), |_, _| {})
    }

    /// Like [`tuned`](Self::tuned), but the first read already follows the profile at `path`, if
    /// there is one.
    ///
    /// What is learned is added to that file every few seconds, and when the last clone is dropped.
    /// A profile that this process may not replace is only read.
    pub fn tuned_with_profile(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let profile = load(path)?;
        if profile.entries.is_empty() {
            Profile::can_save(path)?;
        }
        let path: PathBuf = path::absolute(path).unwrap_or_else(|_| path.into());
        let (mut saved, mut saved_at) = (Vec::new(), Instant::now());
        Self::tune(&profile, move |memory, is_last| {
            if is_last || saved_at.elapsed() >= SAVE_EVERY {
                let learned = memory.entries(Direction::Read);
                let is_known = |entry: &Entry| saved.iter().any(|known| entry.is_like(known));
                if is_last && learned != saved || !learned.iter().all(is_known) {
                    // The reads go on all the same, and the older profile stays whole.
                    let _ = save(&path, &learned);
                    saved = learned;
                }
                saved_at = Instant::now();
            }
        })
    }

    fn tune(
        profile: &Profile,
        mut keep: impl FnMut(&Memory, bool) + Send + 'static,
    ) -> Result<Self, Error> {
        let memory = Memory::from_profile(profile, Direction::Read);
        let first = profile.first(Direction::Read);
        let start = first.map_or_else(start, |entry| entry.policy);
        let tuner = Tuner::new(Config::new(start, KeySet::all()), memory.clone());
        let mut control = Self::default();
        let after = move |is_last| keep(&memory, is_last);
        let autopilot = Autopilot::spawn(&control, Direction::Read, tuner, after);
        let autopilot = autopilot.map_err(|error| Error::Host {
            action: "tune".into(),
            error,
        })?;
        control.tuning = Some(Arc::new(AssertUnwindSafe(autopilot)));
        Ok(control)
    }
}

/// The profile at `path`. A missing or empty file is an empty one.
fn load(path: &Path) -> Result<Profile, ProfileError> {
    match path.metadata() {
        Ok(status) if status.is_file() && status.len() == 0 => Ok(Profile::default()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Profile::default()),
        _ => Profile::load(path),
    }
}

/// Keeps the entries of other loads, which another process may have added meanwhile.
fn save(path: &Path, learned: &[Entry]) -> Result<(), ProfileError> {
    let (mut profile, here) = (load(path)?, Machine::detect(None));
    // The file may also know the device and the filesystem.
    if profile.entries.is_empty() || !profile.machine.differences(&here).is_empty() {
        profile.machine = here;
    }
    (profile.entries).retain(|other| learned.iter().all(|entry| entry.name() != other.name()));
    profile.entries.splice(..0, learned.iter().copied());
    profile.save(path)
}
