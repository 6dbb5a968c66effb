//! Failed requests, by operation and error.

use serde::{Deserialize, Serialize};

use super::Row;

/// The requests of one operation that ended with one error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Failure {
    /// The opcode's name.
    pub operation: String,
    /// The error's name, such as `EINVAL`.
    pub errno: String,
    /// How many there were.
    pub count: u64,
    /// Whether they were file I/O.
    pub file: bool,
    /// Whether this is how such requests end in a sound program, as a timeout does with `ETIME`.
    pub routine: bool,
    /// The process of the latest.
    pub pid: u32,
    /// That process's name. It comes from outside: pass it through `text::safe` to print it.
    pub name: String,
    /// What the latest asked for, if it was direct I/O.
    pub direct: Option<DirectRequest>,
}

/// A direct read or write that failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectRequest {
    /// Where in the file it began.
    pub offset: u64,
    /// The bytes asked for, unless it was vectored.
    pub size_bytes: Option<u64>,
    /// What its device needs offsets and sizes to be multiples of, if that is known.
    pub alignment_bytes: Option<u64>,
}

impl Row for Failure {
    type Key = (String, String, bool);

    fn key(&self) -> Self::Key {
        (self.operation.clone(), self.errno.clone(), self.file)
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            count: self.count.saturating_sub(earlier.count),
            ..self.clone()
        }
    }

    fn is_idle(&self) -> bool {
        self.count == 0
    }
}
