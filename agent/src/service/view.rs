//! Makes frames. The recording and each dashboard have a view, and so a pace, of their own.

use std::time::SystemTime;

use ringtune_model::frame::{Frame, Subject};
use ringtune_model::kernel::Snapshot;

use super::agent::Agent;
use super::status::Tuned;
use crate::mode::Mode;
use crate::observe;

/// A frame carries this many of each tuner's latest changes; older ones are in the frames before.
const CHANGES_CARRIED: usize = 16;

/// Where one reader of frames has got to.
pub struct View {
    at_ns: u64,
    kernel: Snapshot,
    tuned: Vec<Tuned>,
    notices_seen: u64,
}

impl View {
    /// A view that starts now.
    pub fn new(agent: &Agent) -> Self {
        Self {
            at_ns: agent.uptime_ns(),
            kernel: agent.snapshot().unwrap_or_default(),
            tuned: agent.tuned(),
            notices_seen: agent.notices_since(0).1,
        }
    }

    /// A view whose first frame has every notice so far.
    pub fn from_the_start(agent: &Agent) -> Self {
        Self {
            notices_seen: 0,
            ..Self::new(agent)
        }
    }

    /// Who the subjects of the last frame are, in its order.
    pub fn shown(&self) -> &[Tuned] {
        &self.tuned
    }

    /// What has happened since the last frame.
    pub fn frame(&mut self, agent: &Agent) -> Frame {
        let (at_ns, mode) = (agent.uptime_ns(), agent.mode());
        let mut frame = Frame {
            unix_ms: SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_millis() as u64,
            at_ns,
            interval_ns: at_ns - std::mem::replace(&mut self.at_ns, at_ns),
            title: format!(
                "agent on {}",
                rustix::system::uname().nodename().to_string_lossy()
            ),
            phase: (mode != Mode::Tuning).then(|| mode.name().into()),
            ..Frame::default()
        };
        (frame.notices, self.notices_seen) = agent.notices_since(self.notices_seen);
        let tuned = agent.tuned();
        frame.subjects = tuned.iter().map(|now| self.interval_of(now)).collect();
        self.tuned = tuned;
        match agent.advance(&mut self.kernel) {
            Ok(interval) => {
                frame.bytes = interval.uring.bytes;
                frame.findings = observe::findings(&interval);
                frame.kernel = Some(interval);
            }
            Err(why) => {
                let streams = frame
                    .subjects
                    .iter()
                    .filter_map(|subject| subject.stream.as_ref());
                frame.bytes =
                    streams.fold(0, |sum, stream| sum.saturating_add(stream.counters.bytes));
                frame.unprobed = Some(why);
            }
        }
        frame
    }

    fn interval_of(&self, now: &Tuned) -> Subject {
        let mut subject = now.subject.clone();
        let before = self.tuned.iter().find(|before| before.link == now.link);
        if let Some((now, before)) = subject
            .stream
            .as_mut()
            .zip(before.and_then(|before| before.subject.stream.as_ref()))
        {
            *now = now.since(before);
        }
        if let Some(tuner) = &mut subject.tuner {
            tuner
                .changes
                .drain(..tuner.changes.len().saturating_sub(CHANGES_CARRIED));
        }
        subject
    }
}
