//! Adds up from the frames what the probes do not keep: counts by process name, and by tuner.

use std::collections::BTreeMap;

use ringtune_model::finding::Finding;
use ringtune_model::frame::{Follower, Frame};
use ringtune_model::kernel::Flow;
use ringtune_model::text;

/// The most process names that are labels at one time. The rest count under [`OTHER`].
const MOST_NAMES: usize = 32;
pub const OTHER: &str = "(other)";
/// A name that has made no request for this long gives up its place.
const QUIET_NS: u64 = 3_600_000_000_000;

#[derive(Default)]
pub struct Tally {
    /// File I/O by process name, made safe, and when each name last had any.
    pub processes: BTreeMap<String, (Flow, u64)>,
    /// That of every process there has been.
    pub all: Flow,
    pub changes: u64,
    pub findings: Vec<Finding>,
    follower: Follower,
}

impl Tally {
    pub fn add(&mut self, frame: &Frame) {
        self.processes
            .retain(|_, (_, last_ns)| frame.at_ns.saturating_sub(*last_ns) < QUIET_NS);
        let mut flows = Vec::new();
        if let Some(kernel) = &frame.kernel {
            // Processes that come and go by the thousand leave their counts, and no rows.
            let mut nameless = kernel.totals.file();
            for ring in &kernel.rings {
                let flow = ring.totals.file();
                nameless = nameless.since(&flow);
                flows.push((flow, text::safe(&ring.name)));
            }
            flows.push((nameless, OTHER.into()));
        }
        for (flow, mut name) in flows {
            if flow.submitted | flow.completed == 0 {
                continue;
            }
            if self.processes.len() >= MOST_NAMES && !self.processes.contains_key(&name) {
                name = OTHER.into();
            }
            let (sum, last_ns) = self.processes.entry(name).or_default();
            *sum += flow;
            self.all += flow;
            *last_ns = frame.at_ns;
        }
        self.changes += self.follower.changes(frame).len() as u64;
        self.findings.clone_from(&frame.findings);
    }
}

#[cfg(test)]
mod tests {
    use ringtune_model::kernel::{Ring, Snapshot};

    use super::*;

    fn frame(at_ns: u64, name: String) -> Frame {
        let (mut ring, mut kernel) = (Ring::default(), Snapshot::default());
        (ring.name, ring.totals.reads.submitted) = (name, 1);
        kernel.rings.push(ring);
        Frame {
            at_ns,
            kernel: Some(kernel),
            ..Frame::default()
        }
    }

    #[test]
    fn endless_names_make_few_labels_and_lose_no_request() {
        let mut tally = Tally::default();
        (0..1000).for_each(|number| tally.add(&frame(number, number.to_string())));
        assert_eq!(tally.processes.len(), MOST_NAMES + 1);
        assert_eq!(
            tally
                .processes
                .values()
                .map(|(flow, _)| flow.submitted)
                .sum::<u64>(),
            1000
        );
        tally.add(&frame(2 * QUIET_NS, "late".into()));
        assert_eq!(tally.processes.keys().collect::<Vec<_>>(), ["late"]);
    }
}
