//! The kinds of output, and how to tell an earlier one from a file of the user's.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use ringtune_model::Profile;
use serde::de::IgnoredAny;

/// How every report starts, so that no other large file is read to its end.
const REPORT_OPENING: &[u8] = b"{\n  \"";

/// Keys that each command's report has always had, beside `schema`.
const OPEN_REPORTS: [&[&str]; 8] = [
    // run and demo
    &["method", "jobs", "bytes", "scans", "work_sum"],
    // write
    &["workload", "method", "jobs", "files", "passes"],
    // copy
    &["method", "bytes", "files", "folders", "direct_writes"],
    // sweep
    &["rows", "break_even", "comparisons"],
    // bench
    &["cells", "all_cells", "targets", "samples"],
    // profile import
    &["to_agent", "policies", "differences"],
    // profile show
    &["machine", "entries", "curves"],
    // profile diff, and profile show of a release without curves
    &["machine", "entries"],
];

/// The same for the reports that can name other users' processes, or tell of their queries.
const PRIVATE_REPORTS: [&[&str]; 6] = [
    // trace
    &["target", "kernel", "processes", "findings"],
    // steer
    &["target", "detached", "findings", "warnings"],
    // status, and the commands that give it
    &["role", "uptime_ns", "mode", "tuned"],
    // replay
    &["title", "frames", "damaged_frames", "changes"],
    // advise
    &["server", "recommended", "tried", "queries"],
    // check
    &["checks"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Any command's JSON report.
    Report,
    Profile,
    Recording,
    /// A text that always has these words near its start.
    Marked {
        name: &'static str,
        mark: &'static str,
    },
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Report => "report",
            Self::Profile => "profile",
            Self::Recording => "recording",
            Self::Marked { name, .. } => name,
        }
    }

    /// What a file must be to be replaced, in words.
    pub(super) fn earlier(self) -> String {
        match self {
            // One that was edited by hand may only have a mistake in it.
            Self::Profile => "a valid profile".into(),
            _ => format!("a ringtune {}", self.name()),
        }
    }

    /// Whether `file`, just opened from `path`, is an output of this kind.
    pub(super) fn recognises(self, file: &File, path: &Path) -> bool {
        let mut start = [0; 512];
        let length = file.read_at(&mut start, 0).unwrap_or(0);
        let start = &start[..length];
        match self {
            Self::Report => {
                start.starts_with(REPORT_OPENING)
                    && is_among(
                        OPEN_REPORTS.iter().chain(&PRIVATE_REPORTS),
                        BufReader::new(file),
                    )
            }
            Self::Profile => Profile::load(path).is_ok(),
            Self::Recording => start.starts_with(b"ringtune rec"),
            Self::Marked { mark, .. } => String::from_utf8_lossy(start).contains(mark),
        }
    }

    /// Whether a new file with these contents is for its owner alone.
    pub(super) fn is_private(self, contents: &[u8]) -> bool {
        self == Self::Report && !is_among(&OPEN_REPORTS, contents)
    }
}

fn is_among<'a>(reports: impl IntoIterator<Item = &'a &'a [&'a str]>, json: impl Read) -> bool {
    let object: BTreeMap<String, IgnoredAny> = serde_json::from_reader(json).unwrap_or_default();
    let has = |key: &&str| object.contains_key(*key);
    // A few common words could be anybody's, so they must be the only ones.
    let matches =
        |keys: &&[&str]| keys.iter().all(has) && (keys.len() > 2 || object.len() == keys.len() + 1);
    has(&"schema") && reports.into_iter().any(matches)
}
