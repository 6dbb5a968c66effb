//! Whether a process was started with the two variables, whichever agent or `steer` they name.

use std::fs;

/// What its memory map shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loaded {
    /// It has the steering library, and follows the policy file of this path.
    Policy(String),
    /// It has the library, which looks for the policy file at its next read.
    Library,
    /// It has the library, and was started without RINGTUNE_POLICY.
    LibraryAlone,
    /// It has the shared liburing and not the steering library.
    Liburing,
    /// It has neither.
    Nothing,
}

impl Loaded {
    /// `None` if the process has ended, or is closed to us.
    pub fn by(pid: u32) -> Option<Self> {
        let read = |file| fs::read(format!("/proc/{pid}/{file}")).ok();
        let maps = read("maps")?;
        let maps = String::from_utf8_lossy(&maps);
        // The map of a process that is ending may be cut short.
        (maps.contains("[stack]")).then(|| Self::from(&maps, || read("environ")))
    }

    fn from(maps: &str, environment: impl FnOnce() -> Option<Vec<u8>>) -> Self {
        let find = |is_it: fn(&str) -> bool| {
            let paths = maps
                .lines()
                .filter_map(|line| Some(&line[line.find('/')?..]));
            // An upgrade replaces the library under the programs that run it.
            let mut paths = paths.map(|path| path.trim_end_matches(" (deleted)"));
            paths.find(|path| path.rsplit('/').next().is_some_and(is_it))
        };
        let library = |name: &str| {
            name == "preload.so" || name.starts_with("preload-") && name.ends_with(".so")
        };
        let policy = |name: &str| name.ends_with(".policy") || name.starts_with("policy-");
        match (find(library), find(policy)) {
            (Some(_), Some(path)) => Self::Policy(path.into()),
            (Some(_), None) => {
                // A server may have written its title over the variables, and then has neither.
                let variables = environment().unwrap_or_default();
                let has = |name: &[u8]| {
                    (variables.split(|byte| *byte == 0)).any(|each| each.starts_with(name))
                };
                match has(b"LD_PRELOAD=") && !has(b"RINGTUNE_POLICY=") {
                    true => Self::LibraryAlone,
                    false => Self::Library,
                }
            }
            _ if find(|name| name.starts_with("liburing")).is_some() => Self::Liburing,
            _ => Self::Nothing,
        }
    }

    /// Whether it has opted in.
    pub fn is_steerable(&self) -> bool {
        matches!(self, Self::Policy(_) | Self::Library)
    }

    /// The variables that it lacks, if they would have made it steerable.
    pub fn lacks(&self) -> Option<&'static str> {
        match self {
            Self::LibraryAlone => Some("RINGTUNE_POLICY"),
            Self::Liburing => Some("LD_PRELOAD and RINGTUNE_POLICY"),
            _ => None,
        }
    }
}
