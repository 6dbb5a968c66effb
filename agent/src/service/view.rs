//! The agent's frames, which it stamps itself, since their readers may be in other processes.

use std::time::SystemTime;

use ringtune_model::frame::Frame;

use crate::collect::Frames;
use crate::control::Core;
use crate::tuning::View;

/// A frame carries this many of each tuner's latest changes; older ones are in the frames before.
const CHANGES_CARRIED: usize = 16;

pub struct TimedView {
    pub view: View,
    at_ns: u64,
}

impl TimedView {
    /// A view whose first frame has every notice so far.
    pub fn new(core: &Core) -> Self {
        Self {
            at_ns: core.uptime_ns(),
            view: View::new(Frames::from_now(&core.collector)),
        }
    }

    pub fn from_now(core: &Core) -> Self {
        Self {
            at_ns: core.uptime_ns(),
            view: View::from_now(Frames::from_now(&core.collector), &core.tuners),
        }
    }

    /// What has happened since the last frame.
    pub fn frame(&mut self, core: &Core) -> Frame {
        let (at_ns, now) = (core.uptime_ns(), SystemTime::UNIX_EPOCH.elapsed());
        let host = rustix::system::uname();
        let title = format!("agent on {}", host.nodename().to_string_lossy());
        let mut frame = self.view.frame(title, &core.tuners);
        (frame.unix_ms, frame.at_ns) = (now.unwrap_or_default().as_millis() as u64, at_ns);
        frame.interval_ns = at_ns - std::mem::replace(&mut self.at_ns, at_ns);
        for tuner in frame
            .subjects
            .iter_mut()
            .flat_map(|subject| &mut subject.tuner)
        {
            tuner
                .changes
                .drain(..tuner.changes.len().saturating_sub(CHANGES_CARRIED));
        }
        frame
    }
}
