//! Turns the kernel's figures into findings. docs/tracing.md states each rule's thresholds.
//!
//! A rule about time holds only if its part of a request's life is the largest, so no two of them
//! give contrary advice.

mod device;
mod failures;
mod limit;
mod submitter;
mod workers;

use std::cmp::Reverse;

use ringtune_model::finding::{Finding, Severity};
use ringtune_model::kernel::{Flow, Part, Process, Snapshot};
use ringtune_model::text;

pub use device::STALLED_ADVICE;
pub use limit::limit;

/// Fewer requests than this show nothing.
pub const ENOUGH: u64 = 64;
/// Under this depth a program hardly overlaps its requests.
const SHALLOW: u64 = 4;

/// Gives a finding if it holds for a process. Its evidence goes on from the process's name.
type Rule = fn(&Subject) -> Option<Finding>;

const RULES: [Rule; 17] = [
    device::stalled,
    device::throttled,
    device::saturated,
    device::read_ahead_waste,
    submitter::cq_overflow,
    submitter::late_reaping,
    submitter::blocking_submit,
    submitter::sqpoll_spin,
    workers::small_reads_forced,
    workers::worker_cap,
    workers::serialized_writes,
    workers::filesystem_hand_overs,
    workers::operation_hand_overs,
    submitter::cpu_starved,
    submitter::copying,
    device::shallow_depth,
    submitter::call_per_request,
];

/// One process, with what several rules ask about it.
struct Subject<'a> {
    snapshot: &'a Snapshot,
    process: &'a Process,
    /// All of its file I/O.
    file: Flow,
    /// The largest part of its requests' lives.
    largest: Option<Part>,
    saturation: Option<device::Saturation<'a>>,
}

impl<'a> Subject<'a> {
    fn new(process: &'a Process, snapshot: &'a Snapshot) -> Self {
        let file = process.totals.file();
        let mut subject = Self {
            snapshot,
            process,
            file,
            largest: file.time_ns.largest(),
            saturation: None,
        };
        subject.saturation = device::saturation(&subject);
        subject
    }

    /// Whether a cgroup's limit sets its pace. What passes within the limit is not held back, and
    /// what is held back keeps other requests waiting for its worker.
    fn is_throttled(&self) -> bool {
        let held = self.file.time_ns.share(Part::Throttled);
        self.file.throttled >= 2
            && (held >= 0.25 || (held > 0.0 && self.largest == Some(Part::Worker)))
    }

    /// Whether the device or a limit on it sets its pace, so that nothing in the program can.
    fn is_held_by_device(&self) -> bool {
        self.is_throttled() || self.saturation.is_some()
    }
}

/// Whether its advice is to change what a policy sets.
pub fn is_about_settings(finding: &Finding) -> bool {
    [
        "late-reaping",
        "small-reads-forced-async",
        "worker-cap",
        "large-reads-inline",
        "shallow-depth",
        "device-saturated",
        "call-per-request",
        "copy-bound",
    ]
    .contains(&finding.id.as_str())
}

/// What holds in this snapshot, the gravest first. Each names the busiest process that it fits.
pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let processes = snapshot.processes();
    let subjects: Vec<_> = processes
        .iter()
        .map(|process| Subject::new(process, snapshot))
        .collect();
    let on_rings = RULES.iter().filter_map(|rule| {
        name_first(subjects.iter().filter_map(|subject| {
            Some((subject.process.pid, &*subject.process.name, rule(subject)?))
        }))
    });
    let outside = device::OUTSIDE_RULES.iter().filter_map(|rule| {
        name_first(
            snapshot
                .outside
                .iter()
                .filter_map(|user| Some((user.pid, &*user.name, rule(user, snapshot)?))),
        )
    });
    let mut found = Vec::from_iter(failures::failing_requests(snapshot));
    for finding in on_rings.chain(outside) {
        if found.iter().all(|known| known.id != finding.id) {
            found.push(finding);
        }
    }
    found.sort_by_key(|finding| Reverse(finding.severity));
    found
}

/// The first of these findings, with its process named and the others counted.
pub fn name_first<'a>(
    mut fitting: impl Iterator<Item = (u32, &'a str, Finding)>,
) -> Option<Finding> {
    let (pid, name, mut finding) = fitting.next()?;
    let others = match fitting.count() {
        0 => String::new(),
        1 => " The same holds for 1 other process.".to_owned(),
        more => format!(" The same holds for {more} other processes."),
    };
    finding.evidence = format!("{}: {}.{others}", who(name, pid), finding.evidence);
    Some(finding)
}

fn who(name: &str, pid: u32) -> String {
    format!("{} (pid {pid})", text::safe(name))
}

fn warning(id: &str, evidence: String, advice: impl Into<String>) -> Finding {
    Finding::new(id, Severity::Warning, evidence, advice)
}

fn info(id: &str, evidence: String, advice: impl Into<String>) -> Finding {
    Finding::new(id, Severity::Info, evidence, advice)
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share.min(1.0))
}

/// Whether `part` is most of `whole`, and enough to judge by.
fn most(part: u64, whole: u64) -> bool {
    part >= ENOUGH && part >= whole / 2
}
