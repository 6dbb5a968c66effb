//! What the agent keeps across restarts: its mode, and a profile for each program.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use ringtune_model::curve::Curve;
use ringtune_model::profile::{Entry, Machine};
use ringtune_model::{Direction, Profile, text};
use rustix::fs::OFlags;
use uring_engine::tune::Memory;

use super::imports::Imports;
use super::{Kind, Mode, Program, Remarks};
use crate::os::thread::lock;

/// Past this, the user with the most programs forgets the one that was started longest ago.
const MOST_PROGRAMS: usize = 256;
const MODE_VERSION: &str = "version = 1";

/// The state folder. One agent has it at a time.
pub struct Store {
    mode_file: PathBuf,
    folder: PathBuf,
    _lock: File,
    imports: Mutex<Imports>,
    /// By user, and the name of the file.
    programs: Mutex<BTreeMap<(u32, String), Learned>>,
    /// What each file that we read or wrote holds. Only a save waits for this, and for the disk.
    on_disk: Mutex<BTreeMap<String, Vec<Entry>>>,
    /// The mode that was last asked for, until it is on the disk.
    unsaved_mode: Mutex<Option<Mode>>,
    saving_mode: Mutex<()>,
}

struct Learned {
    /// The name of its program, if that has run.
    name: Option<String>,
    read: Memory,
    write: Memory,
    started: SystemTime,
}

impl Store {
    /// Takes the folder `state`, and reads the profiles in it.
    pub fn open(state: &Path, remarks: &mut Remarks) -> Result<Self> {
        let folder = state.join("profiles");
        let opened = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            // Its files are named after other users' programs.
            .and_then(|()| fs::set_permissions(&folder, Permissions::from_mode(0o700)))
            // Not the folder of profiles, whose lock each save takes.
            .and_then(|()| File::open(state));
        let held = opened.with_context(|| format!("cannot keep state in {}", text::path(state)))?;
        if let Err(TryLockError::WouldBlock) = held.try_lock() {
            bail!(
                "another agent keeps its state in {}; stop it, or choose another folder with --state",
                text::path(state)
            );
        }
        let (mut programs, mut on_disk) = (BTreeMap::new(), BTreeMap::new());
        let imports = Imports::open(&folder, remarks);
        let ours = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok()?;
            Some((owner(&name)?, name, file.metadata().ok()?.modified().ok()?))
        };
        for (uid, name, started) in fs::read_dir(&folder)?
            .flatten()
            .filter_map(ours)
            .take(MOST_PROGRAMS)
        {
            let Some(profile) = remarks.load(&folder.join(&name), "that program starts afresh")
            else {
                continue;
            };
            let memory = |direction| Memory::from_profile(&profile, direction);
            let learned = Learned {
                name: None,
                read: memory(Direction::Read),
                write: memory(Direction::Write),
                started,
            };
            on_disk.insert(name.clone(), learned.entries());
            (imports.since(started, program_in(&name))).for_each(|later| learned.import(later));
            programs.insert((uid, name), learned);
        }
        let store = Self {
            mode_file: state.join("mode.toml"),
            folder,
            _lock: held,
            imports: Mutex::new(imports),
            programs: Mutex::new(programs),
            on_disk: Mutex::new(on_disk),
            unsaved_mode: Mutex::new(None),
            saving_mode: Mutex::new(()),
        };
        // A full disk may have no room for even an empty file, which `off` would then need.
        if !store.mode_file.exists() {
            let _ = store.write_mode(Mode::Tuning);
        }
        Ok(store)
    }

    /// Where the profiles are.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// What the processes of `program` have learned, for one that has just been found.
    pub fn memory(&self, program: &Program, direction: Direction) -> Memory {
        let mut programs = lock(&self.programs);
        let key = (program.uid, file_name(program));
        if programs.len() >= MOST_PROGRAMS && !programs.contains_key(&key) {
            let mut counts = BTreeMap::<u32, usize>::new();
            programs
                .keys()
                .for_each(|(uid, _)| *counts.entry(*uid).or_default() += 1);
            let stalest = programs
                .iter()
                .min_by_key(|((uid, _), learned)| (usize::MAX - counts[uid], learned.started));
            if let Some(stalest) = stalest.map(|(key, _)| key.clone()) {
                programs.remove(&stalest);
            }
        }
        let started = SystemTime::now();
        let fresh = |(_, file_name): &(u32, String)| {
            let learned = Learned {
                name: None,
                read: Memory::default(),
                write: Memory::default(),
                started,
            };
            let imports = lock(&self.imports);
            let imported = imports.since(SystemTime::UNIX_EPOCH, program_in(file_name));
            imported.for_each(|profile| learned.import(profile));
            learned
        };
        let learned = programs.entry(key).or_insert_with_key(fresh);
        (learned.name, learned.started) = (Some(program.name.clone()), started);
        match direction {
            Direction::Write => learned.write.clone(),
            _ => learned.read.clone(),
        }
    }

    /// Keeps `profile` for the programs called `name`, or for all, and tunes those that are known on
    /// from it. Gives the names of those among them that have run.
    pub fn import(&self, profile: &Profile, name: Option<&str>) -> Result<BTreeSet<String>> {
        let name = name.map(|name| escaped(&Program::plain_name(name)));
        let _turn = lock(&self.on_disk);
        // Tuning threads take this lock, and must not wait for the disk.
        let mut imports = lock(&self.imports).clone();
        imports.add(profile, name.clone())?;
        *lock(&self.imports) = imports;
        let mut names = BTreeSet::new();
        for ((_, file_name), learned) in &*lock(&self.programs) {
            if Imports::is_for(name.as_deref(), program_in(file_name)) {
                learned.import(profile);
                names.extend(learned.name.clone());
            }
        }
        Ok(names)
    }

    /// The curves of the devices that imported profiles know.
    pub fn imported_curves(&self) -> Vec<Vec<Curve>> {
        lock(&self.imports).curves()
    }

    /// Whether no program has a saved profile.
    pub fn is_empty(&self) -> bool {
        lock(&self.on_disk).is_empty()
    }

    /// Saves each profile that has changed, and removes those of forgotten programs. One failure
    /// stops no other, and what failed is tried again next time. Gives the folder.
    pub fn save(&self) -> Result<&Path> {
        let mut on_disk = lock(&self.on_disk);
        let now: BTreeMap<_, _> = lock(&self.programs)
            .iter()
            .map(|((_, name), learned)| (name.clone(), learned.entries()))
            .collect();
        on_disk.retain(|name, _| {
            now.contains_key(name)
                || fs::remove_file(self.folder.join(name))
                    .is_err_and(|error| error.kind() != ErrorKind::NotFound)
        });
        let mut outcome = Ok(self.folder.as_path());
        for (name, entries) in now {
            if entries.is_empty() || on_disk.get(&name) == Some(&entries) {
                continue;
            }
            match Profile::new(Machine::detect(None), entries.clone()).save(self.folder.join(&name))
            {
                Ok(()) => drop(on_disk.insert(name, entries)),
                Err(error) => outcome = Err(error.into()),
            }
        }
        outcome
    }

    /// The mode that was last asked for.
    pub fn mode(&self) -> Result<Mode> {
        let read = match text::read(&self.mode_file, 4096) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Mode::Tuning),
            Ok(source) if source.is_empty() => return Ok(Mode::Off),
            read => read.map_err(anyhow::Error::from),
        };
        read.and_then(|source| parse_mode(&source))
            .with_context(|| format!("cannot read {}", text::path(&self.mode_file)))
    }

    /// Gives the mode for the next [`Self::save_mode`]. It does not wait for the disk.
    pub fn note_mode(&self, mode: Mode) {
        *lock(&self.unsaved_mode) = Some(mode);
    }

    /// Saves the mode that was noted last, if it is not saved yet.
    pub fn save_mode(&self) -> Result<()> {
        let _turn = lock(&self.saving_mode);
        let Some(mode) = *lock(&self.unsaved_mode) else {
            return Ok(());
        };
        match self.write_mode(mode) {
            Err(error) if mode == Mode::Off => self.empty_mode_file().map_err(|_| error),
            written => written,
        }
        .with_context(|| format!("cannot save {}", text::path(&self.mode_file)))?;
        lock(&self.unsaved_mode).take_if(|noted| *noted == mode);
        Ok(())
    }

    fn write_mode(&self, mode: Mode) -> io::Result<()> {
        let source = format!("{MODE_VERSION}\nmode = \"{}\"\n", mode.name());
        text::save(&self.mode_file, source.as_bytes())
    }

    /// An empty file means off, and takes no room.
    fn empty_mode_file(&self) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        File::from(rustix::fs::open(&self.mode_file, flags, 0o644.into())?).sync_all()
    }
}

impl Learned {
    fn import(&self, profile: &Profile) {
        self.read.import(profile, Direction::Read);
        self.write.import(profile, Direction::Write);
    }

    fn entries(&self) -> Vec<Entry> {
        [
            self.read.entries(Direction::Read),
            self.write.entries(Direction::Write),
        ]
        .concat()
    }
}

pub fn parse_mode(source: &str) -> Result<Mode> {
    #[derive(serde::Deserialize)]
    struct Saved {
        version: u32,
        mode: Mode,
    }
    match toml::from_str(source) {
        Ok(Saved { version: 1, mode }) => Ok(mode),
        _ => bail!("it is not a mode of `{MODE_VERSION}`"),
    }
}

/// Such as `steered-105-postgres.toml`.
fn file_name(program: &Program) -> String {
    let name = escaped(&program.name);
    format!("{}-{}-{name}.toml", program.kind.name(), program.uid)
}

/// Whatever could mean something in a path is written as `%XX`.
pub(super) fn escaped(name: &str) -> String {
    let plain = |byte: u8| match byte.is_ascii_alphanumeric() || b"_-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    name.bytes().map(plain).collect()
}

/// The user in a name that [`file_name`] made.
fn owner(file_name: &str) -> Option<u32> {
    let (kind, rest) = file_name.strip_suffix(".toml")?.split_once('-')?;
    Kind::ALL.iter().find(|known| known.name() == kind)?;
    rest.split_once('-')?.0.parse().ok()
}

/// The program in such a name, still escaped.
fn program_in(file_name: &str) -> &str {
    let stem = file_name.strip_suffix(".toml").unwrap_or(file_name);
    stem.splitn(3, '-').last().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use ringtune_model::{Policy, Regime, Source};

    use super::*;

    fn program(uid: u32, name: &str) -> Program {
        Program {
            kind: Kind::Embedded,
            uid,
            name: name.into(),
        }
    }

    /// A state folder in which each of `programs` has learned something.
    fn state_of(programs: &[Program]) -> tempfile::TempDir {
        let state = tempfile::tempdir().unwrap();
        let folder = state.path().join("profiles");
        fs::create_dir(&folder).unwrap();
        let entry = Entry::new(
            Direction::Read,
            Regime::new(Source::Cached, 16),
            Policy::ASYNC,
        );
        for program in programs {
            Profile::new(Machine::default(), vec![entry])
                .save(folder.join(file_name(program)))
                .unwrap();
        }
        state
    }

    fn knows(store: &Store, program: &Program) -> bool {
        !store
            .memory(program, Direction::Read)
            .entries(Direction::Read)
            .is_empty()
    }

    #[test]
    fn a_name_cannot_leave_the_folder_or_pass_for_another_users() {
        let name = file_name(&program(7, "../0-x\n"));
        assert_eq!(
            (name.as_str(), owner(&name)),
            ("embedded-7-%2E%2E%2F0-x%0A.toml", Some(7))
        );
    }

    #[test]
    fn users_do_not_share_what_is_learned() {
        let state = state_of(&[program(1, "db")]);
        let store = Store::open(state.path(), &mut Remarks::default()).unwrap();
        assert!(knows(&store, &program(1, "db")));
        assert!(!knows(&store, &program(2, "db")));
    }

    #[test]
    fn a_user_with_endless_programs_forgets_only_their_own() {
        let state = state_of(&[program(1, "db"), program(2, "old")]);
        let store = Store::open(state.path(), &mut Remarks::default()).unwrap();
        for number in 0..2 * MOST_PROGRAMS {
            store.memory(&program(2, &number.to_string()), Direction::Read);
        }
        assert_eq!(lock(&store.programs).len(), MOST_PROGRAMS);
        let left: Vec<_> = fs::read_dir(store.save().unwrap())
            .unwrap()
            .map(|file| file.unwrap().file_name())
            .collect();
        assert_eq!(left, ["embedded-1-db.toml"]);
        assert!(knows(&store, &program(1, "db")));
    }

    #[test]
    fn a_damaged_profile_is_told_and_left_as_it_is() {
        let state = state_of(&[]);
        let path = state.path().join("profiles/embedded-1-db.toml");
        fs::write(&path, "mine").unwrap();
        let mut remarks = Remarks::default();
        let store = Store::open(state.path(), &mut remarks).unwrap();
        let flaws = remarks.lines();
        assert!(flaws[0].contains("embedded-1-db.toml"), "{flaws:?}");
        store.save().unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "mine");
    }

    #[test]
    fn the_profiles_of_the_first_release_are_taken_whole() {
        let (state, name) = (state_of(&[]), "profiles/embedded-65534-store.toml");
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data/state-v1");
        fs::copy(fixture.join(name), state.path().join(name)).unwrap();
        let store = Store::open(state.path(), &mut Remarks::default()).unwrap();
        let mut entries = store
            .memory(&program(65534, "store"), Direction::Read)
            .entries(Direction::Read);
        entries.sort_by_key(|entry| entry.policy.depth);
        let learned: Vec<_> = entries
            .iter()
            .map(|entry| (entry.name(), entry.policy.depth, entry.evidence.is_some()))
            .collect();
        assert_eq!(
            learned,
            [
                ("read.cached-seq-busy".into(), 2, true),
                ("read.cached-seq".into(), 16, false)
            ]
        );
    }

    #[test]
    fn the_first_version_of_the_mode_file_is_read() {
        assert_eq!(
            parse_mode("version = 1\nmode = \"frozen\"\n").unwrap(),
            Mode::Frozen
        );
        assert!(parse_mode("version = 2\nmode = \"frozen\"\n").is_err());
    }
}
