//! The programs that have been steered, and which of them now run without the steering library.
//!
//! A server that is restarted without the two variables works as before, so nothing else would tell.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow};
use ringtune_model::text;
use serde::{Deserialize, Serialize};

use super::loaded::Loaded;
use crate::os::thread::lock;
use crate::tuning::Program;

const MOST_SERVERS: usize = 256;
const MOST_OF_A_USER: usize = 32;
const LARGEST_FILE_BYTES: u64 = 8 << 20;
/// A server's processes are alike, so only this many of them are looked at.
const SAMPLE: usize = 4;

/// A program in one working folder, which tells two PostgreSQL clusters apart.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Server {
    #[serde(flatten)]
    program: Program,
    folder: String,
}

impl Server {
    fn of(program: Program, pid: u32) -> Self {
        let folder = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        let folder = folder.to_string_lossy().into();
        Self { program, folder }
    }
}

/// A program that was steered, and now runs unsteered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gone {
    #[serde(flatten)]
    pub program: Program,
    /// One of its processes.
    pub pid: u32,
    /// The variables that it was started without.
    pub lacks: String,
}

impl Gone {
    pub fn remedy(&self) -> String {
        let name = text::safe(&self.program.name);
        format!(
            "Restart it with the variables of `ringtune agent --environment`, or if this is meant, run `ringtune dismiss {name}`."
        )
    }
}

impl fmt::Display for Gone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Program { uid, name, .. }, pid) = (&self.program, self.pid);
        write!(
            f,
            "{} (pid {pid}, user {uid}) is no longer steered: it was started without {}",
            text::safe(name),
            self.lacks
        )
    }
}

pub struct Expected {
    path: PathBuf,
    /// Those that were first steered longest ago are first.
    servers: Mutex<Vec<Server>>,
    /// What the file holds, once it has been read. Only a save waits for this, and for the disk.
    saved: Mutex<Option<Vec<Server>>>,
}

impl Expected {
    /// Those of the state folder `state`. It knows none until [`Self::load`] has read them.
    pub fn new(state: &Path) -> Self {
        Self {
            path: state.join("expected.json"),
            servers: Mutex::default(),
            saved: Mutex::default(),
        }
    }

    /// Reads the file, unless that has been done. One that is damaged is left as it is.
    pub fn load(&self) -> Result<()> {
        let mut saved = lock(&self.saved);
        if saved.is_none() {
            let found: Vec<Server> = match text::read(&self.path, LARGEST_FILE_BYTES) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                Err(error) => Err(error.into()),
                Ok(source) => serde_json::from_str(&source)
                    .map_err(|_| anyhow!("it is damaged; move it away")),
            }
            .with_context(|| format!("cannot read {}", text::path(&self.path)))?;
            found.iter().for_each(|server| self.add(server.clone()));
            *saved = Some(found);
        }
        Ok(())
    }

    /// Brings the file up to date.
    pub fn sync(&self) -> Result<()> {
        self.load()?;
        let mut saved = lock(&self.saved);
        let servers = lock(&self.servers).clone();
        if saved.as_ref() != Some(&servers) {
            text::save(&self.path, &serde_json::to_vec_pretty(&servers)?)
                .with_context(|| format!("cannot save {}", text::path(&self.path)))?;
            *saved = Some(servers);
        }
        Ok(())
    }

    /// Notes that this process of `program` is steered.
    pub fn note(&self, program: &Program, pid: u32) {
        let server = Server::of(program.clone(), pid);
        // It has none if it has ended already.
        if !server.folder.is_empty() {
            self.add(server);
        }
    }

    fn add(&self, server: Server) {
        let mut servers = lock(&self.servers);
        if servers.contains(&server) {
            return;
        }
        let is_own = |other: &Server| other.program.uid == server.program.uid;
        let is_full = servers.len() >= MOST_SERVERS;
        if is_full || servers.iter().filter(|other| is_own(other)).count() >= MOST_OF_A_USER {
            // No user crowds another out.
            match servers.iter().position(is_own) {
                Some(oldest) => drop(servers.remove(oldest)),
                None => return,
            }
        }
        servers.push(server);
    }

    /// Stops expecting the programs called `name`. Says whether any was expected.
    pub fn dismiss(&self, name: &str) -> bool {
        let mut servers = lock(&self.servers);
        let before = servers.len();
        servers.retain(|server| !server.program.is_called(name));
        servers.len() < before
    }

    /// Looks through /proc. A program that is not running at all is not gone.
    pub fn gone(&self) -> Vec<Gone> {
        let expected = lock(&self.servers).clone();
        let running = running(&expected);
        // A process whose title hides its variables has those of the others.
        let is_steered = |loaded: &[(u32, Loaded)]| {
            let is_alone = loaded.iter().any(|(_, it)| *it == Loaded::LibraryAlone);
            loaded.iter().any(|(_, it)| match it {
                Loaded::Library => !is_alone,
                _ => it.is_steerable(),
            })
        };
        let mut gone = Vec::<Gone>::new();
        for (server, loaded) in running.iter().filter(|(_, loaded)| !is_steered(loaded)) {
            let program = server.program.clone();
            // In a new folder it may be another server, which was never steered.
            let is_another = !expected.contains(server)
                && (running.iter()).any(|(other, its)| other.program == program && is_steered(its));
            let lacking = loaded
                .iter()
                .find_map(|(pid, it)| Some((*pid, it.lacks()?)));
            if let Some((pid, lacks)) = lacking.filter(|_| !is_another) {
                let lacks = lacks.into();
                gone.push(Gone {
                    program,
                    pid,
                    lacks,
                });
            }
        }
        gone.dedup_by(|a, b| a.program == b.program);
        gone
    }
}

/// What the first few processes of each server of the `expected` programs have loaded.
fn running(expected: &[Server]) -> BTreeMap<Server, Vec<(u32, Loaded)>> {
    let mut running = BTreeMap::<_, Vec<_>>::new();
    let processes = (!expected.is_empty()).then(|| fs::read_dir("/proc").ok());
    let processes = processes.flatten().into_iter().flatten().flatten();
    for pid in processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        // The name alone is cheap to read.
        let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or_default());
        let mut alike = expected
            .iter()
            .filter(|server| server.program.name == name)
            .peekable();
        let program = alike.peek().and_then(|_| Program::steered(pid));
        if let Some(program) = program.filter(|it| alike.any(|server| server.program == *it)) {
            let loaded = running.entry(Server::of(program, pid)).or_default();
            if loaded.len() < SAMPLE {
                loaded.extend(Loaded::by(pid).map(|it| (pid, it)));
            }
        }
    }
    running
}
