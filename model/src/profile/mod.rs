//! Profiles: the policy for each direction and regime, the evidence for it, and the machine.

mod entry;
mod machine;
mod parse;
mod render;

use std::fs::{File, TryLockError};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;

pub use entry::{Entry, Evidence};
pub use machine::Machine;

use crate::curve::Curve;
use crate::{Direction, text};

/// The version of the format that is written. Every version up to it is read.
pub const VERSION: i64 = 2;
/// The largest profile that is read. One with every regime is a quarter of this.
const MAX_BYTES: u64 = 1 << 20;
/// How long to wait for another save in the same folder. Any program can hold its lock.
const LOCK_WAIT: Duration = Duration::from_secs(5);

/// What a tuner has learned, as it is saved.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// Where it was measured.
    pub machine: Machine,
    /// The policies. The first of a direction applies until the regime is known.
    pub entries: Vec<Entry>,
    /// What was learned of its devices.
    pub curves: Vec<Curve>,
}

/// Why a profile could not be read or saved.
#[derive(Debug, thiserror::Error)]
#[error("profile {path}: {cause}")]
pub struct ProfileError {
    path: String,
    cause: String,
}

impl Profile {
    /// A profile of these entries, measured on `machine`.
    pub fn new(machine: Machine, entries: Vec<Entry>) -> Self {
        Self {
            machine,
            entries,
            curves: Vec::new(),
        }
    }

    /// Reads the profile at `path`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ProfileError> {
        let path = path.as_ref();
        let source = text::read(path, MAX_BYTES).map_err(|error| error.to_string());
        let profile = source.and_then(|source| Self::from_text(&source));
        profile.map_err(|cause| ProfileError {
            path: text::path(path),
            cause,
        })
    }

    /// Reads the contents of a profile's file, or says what is wrong with them.
    #[doc(hidden)]
    pub fn from_text(source: &str) -> Result<Self, String> {
        // Text that is copied from a web page has no-break spaces, which TOML does not take.
        parse::profile(&source.replace('\u{a0}', " "))
    }

    /// How the machine `here` differs from the one that it was measured on, if it does.
    #[doc(hidden)]
    pub fn warning(&self, here: &Machine) -> Option<String> {
        let differences = self.machine.differences(here).join(", ");
        (!differences.is_empty()).then(|| {
            format!("the profile is from a different machine ({differences}); its policies may not suit this one")
        })
    }

    /// Saves it as `path`, which may hold an older profile but nothing else. That one's entries for
    /// other directions and regimes are kept, and if saving fails it is left whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), ProfileError> {
        let path = path.as_ref();
        let _turn = Self::take_turn(path);
        Self::can_save(path)?;
        let mut merged = self.clone();
        if is_filled(path) {
            merged.keep_missing(&Self::load(path)?);
        }
        let source = merged.to_text().map_err(|cause| not_saved(path, cause))?;
        text::save(path, source.as_bytes()).map_err(|error| not_saved(path, error))
    }

    /// Adds what `older` has and this lacks.
    #[doc(hidden)]
    pub fn keep_missing(&mut self, older: &Self) {
        let known: Vec<_> = self.entries.iter().map(Entry::name).collect();
        let is_missing = |curve: &&Curve| self.curves.iter().all(|own| own.device != curve.device);
        let curves: Vec<_> = older.curves.iter().filter(is_missing).cloned().collect();
        self.curves.extend(curves);
        let older = older.entries.iter();
        (self.entries).extend(older.filter(|entry| !known.contains(&entry.name())));
    }

    /// Locks the folder of `path`, so that two saves at once do not drop each other's entries.
    #[doc(hidden)]
    pub fn take_turn(path: &Path) -> Option<File> {
        let (folder, asked) = (File::open(text::folder(path)).ok()?, Instant::now());
        while matches!(folder.try_lock(), Err(TryLockError::WouldBlock))
            && asked.elapsed() < LOCK_WAIT
        {
            thread::sleep(Duration::from_millis(5));
        }
        Some(folder)
    }

    /// The contents of its file, or why they could not be read again and so must not be saved.
    #[doc(hidden)]
    pub fn to_text(&self) -> Result<String, String> {
        let source = render::profile(self);
        parse::profile(&source).map(|_| source)
    }

    /// Tells, before long work starts, whether [`save`](Self::save) will be allowed.
    pub fn can_save(path: impl AsRef<Path>) -> Result<(), ProfileError> {
        let path = path.as_ref();
        text::can_save(path).map_err(|error| not_saved(path, error))?;
        if is_filled(path) && Self::load(path).is_err() {
            let cause = "the file there is not a valid profile; remove it, or choose another name";
            return Err(not_saved(path, cause));
        }
        Ok(())
    }

    /// The entry that applies to `direction` until the regime is known.
    pub fn first(&self, direction: Direction) -> Option<&Entry> {
        self.entries
            .iter()
            .find(|entry| entry.direction == direction)
    }
}

fn is_filled(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.len() > 0)
}

fn not_saved(path: &Path, cause: impl std::fmt::Display) -> ProfileError {
    ProfileError {
        path: text::path(path),
        cause: format!("cannot be saved: {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use ringtune_fuzz::{as_file, taken, target};

    use super::*;
    use crate::{Key, KeySet, Policy, Ratio, Regime};

    const VERSION_1: &str = include_str!("../../tests/profile-v1.toml");
    const VERSION_2: &str = include_str!("../../tests/profile-v2.toml");

    fn refusal(from: &str, to: &str) -> String {
        assert!(VERSION_1.contains(from), "{from}");
        parse::profile(&VERSION_1.replacen(from, to, 1)).unwrap_err()
    }

    #[test]
    fn version_1_opens_whole() {
        let profile = parse::profile(VERSION_1).unwrap();
        let names: Vec<_> = profile.entries.iter().map(Entry::name).collect();
        assert_eq!(
            names,
            [
                "read.direct-run1-slow",
                "read.cached-seq-heavy",
                "write.cold-seq"
            ]
        );
        let Entry {
            policy, evidence, ..
        } = profile.entries[1];
        assert_eq!(
            policy.to_string(),
            "async_blocks=4 async_depth=off async_share=0.75 depth=8 combine=32 workers=1 ramp=fixed complete=caller"
        );
        let evidence = evidence.unwrap();
        assert_eq!(
            evidence.gain,
            Ratio {
                median: 1.5,
                low: 1.25,
                high: 1.75,
                pairs: 9
            }
        );
        assert_eq!(
            (evidence.against, evidence.bytes_per_second),
            (Policy::INLINE, 8_000_000_000)
        );
        assert_eq!(
            (profile.machine.cpus, profile.machine.filesystem.as_deref()),
            (Some(8), Some("xfs"))
        );
    }

    #[test]
    fn version_2_opens_whole_and_reads_back() {
        let profile = parse::profile(VERSION_2).unwrap();
        assert_eq!(
            profile.entries[0].policy.to_string(),
            "async_blocks=off async_depth=1 async_share=auto depth=16 combine=16 workers=1 ramp=fixed complete=caller"
        );
        let [first, second] = [profile.entries[0], profile.entries[1]];
        assert_eq!((first.tried, first.bytes), (None, 0));
        assert_eq!(second.tried, Some(KeySet::default().with(Key::Depth)));
        assert_eq!(
            (second.pinned.to_string(), second.bytes),
            ("combine ramp".into(), 1 << 33)
        );
        assert!(profile.entries[1].evidence.unwrap().against.async_balanced);
        assert_eq!(parse::profile(&render::profile(&profile)), Ok(profile));
    }

    #[test]
    fn saves_keep_the_entries_that_they_lack_even_when_they_come_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("profile.toml");
        std::fs::write(&path, VERSION_1).unwrap();
        let older = parse::profile(VERSION_1).unwrap().entries;
        let regimes = Regime::all().take(7).chain([older[0].regime]);
        let newer =
            Vec::from_iter(regimes.map(|each| Entry::new(Direction::Read, each, Policy::ASYNC)));
        thread::scope(|scope| {
            for entry in &newer {
                scope.spawn(|| {
                    Profile::new(Machine::default(), vec![*entry])
                        .save(&path)
                        .unwrap()
                });
            }
        });
        let saved = Profile::load(&path).unwrap().entries;
        assert_eq!(saved.len(), 10);
        assert!(
            newer
                .iter()
                .chain(&older[1..])
                .all(|each| saved.contains(each))
        );
    }

    #[test]
    fn what_is_saved_reads_back_even_with_hostile_names() {
        let mut profile = parse::profile(VERSION_1).unwrap();
        profile.machine.device = Some("a\"\n[end]\u{1b}\\'".into());
        assert_eq!(parse::profile(&render::profile(&profile)), Ok(profile));
    }

    #[test]
    fn letter_case_spaces_and_blank_lines_change_nothing() {
        let untidy = VERSION_1.to_uppercase().replace('\n', " \t\n\n  ");
        assert_eq!(
            parse::profile(&untidy).unwrap().entries,
            parse::profile(VERSION_1).unwrap().entries
        );
    }

    #[test]
    fn a_cut_at_any_byte_is_refused_as_one() {
        for length in 0..VERSION_1.trim_end().len() {
            let cause = parse::profile(&VERSION_1[..length]).unwrap_err();
            assert!(cause.contains("cut off"), "at {length}: {cause}");
        }
    }

    #[test]
    fn each_mistake_is_named_with_its_line() {
        let line = VERSION_1
            .lines()
            .position(|line| line.starts_with("depth"))
            .unwrap()
            + 1;
        let misspelt = refusal("\ndepth = 128", "\ndpeth = 128");
        assert_eq!(
            misspelt,
            format!("line {line}: unknown key `dpeth`; the nearest valid one is `depth`")
        );
        assert!(
            refusal("\ndepth = 128", "\ndepth = 0")
                .starts_with(&format!("line {line}: depth cannot be `0`"))
        );
        assert!(refusal("\ndepth = 128", "\n").contains("has no `depth`"));
        assert!(refusal("\ndepth = 128", "\ndepth = 128\nDepth = 2").contains("twice"));
        assert!(refusal("version = 1", "version = 3").contains("newer ringtune"));
        assert!(refusal("[write.cold-seq]", "[write.cold-sq]").contains("`cold-seq`"));
        assert!(refusal("pairs = 9", "pairs = -9").contains("pairs"));
    }

    #[test]
    fn fuzz_profiles() {
        let parse = |path: &Path| {
            taken(Profile::load(path))
                .inspect(|profile| {
                    profile
                        .entries
                        .iter()
                        .for_each(|entry| entry.policy.validate().unwrap())
                })
                .is_some()
        };
        target!("profiles", 500, [VERSION_1, VERSION_2], as_file(parse),);
    }
}
