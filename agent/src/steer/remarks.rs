//! What the user should know of the processes that are not steered, or not fully.

use serde::Serialize;

use super::steered::Steered;

const MOST_UNTOUCHED: usize = 32;

#[derive(Clone, Serialize)]
pub struct Untouched {
    pub pid: u32,
    pub name: String,
    pub reason: &'static str,
}

pub struct Remarks {
    /// The first few processes that cannot be steered.
    pub untouched: Vec<Untouched>,
    /// Why reads that a policy picks are not handed over, oldest first.
    pub warnings: Vec<String>,
    /// How many of them have been taken as news.
    warned: usize,
}

impl Remarks {
    /// `late_lookup` is why a worker cannot be trusted to find the file of a read, if it cannot.
    pub(super) fn new(late_lookup: Option<&str>) -> Self {
        let late = |why| {
            format!(
                "{why}, so only PostgreSQL's reads are handed over: another program might close one first"
            )
        };
        Self {
            untouched: Vec::new(),
            warnings: late_lookup.map(late).into_iter().collect(),
            warned: 0,
        }
    }

    pub(super) fn note_untouched(&mut self, pid: u32, name: String, reason: &'static str) {
        let is_new = self.untouched.iter().all(|process| process.pid != pid);
        if is_new && self.untouched.len() < MOST_UNTOUCHED {
            self.untouched.push(Untouched { pid, name, reason });
        }
    }

    /// Each limit on tasks gets one warning.
    pub(super) fn note_steered(&mut self, process: &Steered) {
        self.untouched.retain(|other| other.pid != process.pid);
        if let Some(limit) = process.near_limit
            && !self.warnings.iter().any(|warning| warning.contains(limit))
        {
            self.warnings.push(format!(
                "process {} is near {limit}; until that is raised, no read is handed over but those that it hands over itself",
                process.pid
            ));
        }
    }

    pub(super) fn take_news(&mut self) -> Vec<String> {
        let told = std::mem::replace(&mut self.warned, self.warnings.len());
        self.warnings[told..].to_vec()
    }
}
